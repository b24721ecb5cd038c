"""Renews all of one worker's leases at once, without waiting for any lock."""

from collections.abc import Sequence
from functools import cache

from ripstop.journal.db.dialect import SetStatement, lookup, record_set
from ripstop.journal.db.transactions import Transaction, statement
from ripstop.journal.records import Claim

_FIELDS = {"n": "int", "run": "text", "step": "text", "identity": "text", "tried": "int", "ask": "int", "died": "int"}
_SAME_ATTEMPT = "run_id = run AND key = step AND idempotency_key = identity AND attempt = tried AND seq IS NULL"
_LEASED = """CASE WHEN ask IS NULL THEN status IN ('running', 'in_doubt') AND ask_at IS NULL
                  ELSE asks = ask AND ask_at IS NOT NULL END AND due_at IS NOT NULL"""
# The worker was taken for dead, and its call is in fact going on. Until that ends, an empty lookup proves nothing.
_REAPED = "ask IS NULL AND crashes > died AND called_until IS NOT NULL AND status IN ('waiting', 'in_doubt')"


@statement
def renew(tx: Transaction, claims: Sequence[Claim]) -> list[bool | None]:
    """For each claim: True if it was renewed, False if it is lost, and None if its step is locked just now."""
    left = {n: _row(n, claim) for n, claim in enumerate(claims)}

    def take(statement: SetStatement) -> set[int]:
        found = {row["n"] for row in tx.run_set(dict, statement, rows=list(left.values()), lease=tx.settings.lease)}
        for n in found:
            del left[n]
        return found

    renewed, locked = take(_statement(_LEASED, "due_at")), take(_statement(_LEASED))
    take(_statement(_REAPED, "called_until"))
    return [None if n in locked else n in renewed for n in range(len(claims))]


@statement
def wait_until_renewable(tx: Transaction) -> None:
    """A lock on the whole table, as while an index is built, stops every renewal and shows on no row."""
    tx.run("UPDATE ripstop_steps SET due_at = due_at WHERE FALSE")


def _row(n: int, claim: Claim) -> dict[str, object]:
    step, ask = claim.step, claim.inquiry and claim.inquiry.number
    values = n, step.run_id, step.key, step.idempotency_key, step.attempt, ask, step.crashes
    return dict(zip(_FIELDS, values, strict=True))


@cache
def _statement(condition: str, extended: str | None = None) -> SetStatement:
    """Finds the steps that meet the condition. It sets the time `extended` of those not locked to a lease from now."""
    steps = lookup("steps", f"{_SAME_ATTEMPT} AND {condition}", lock="{unless_locked}" if extended else "")
    update = f"""UPDATE ripstop_steps SET {extended} = {{now}} + :lease
                 FROM found WHERE run_id = ANY(ARRAY[run]) AND key = step"""
    find = f"SELECT n, run, step FROM {record_set('rows', 'new', _FIELDS)} {steps}"
    return SetStatement(find, update, "SELECT n FROM found") if extended else SetStatement(find)
