"""Renewing all of one worker's leases at once, without waiting for any lock."""

from collections.abc import Sequence
from functools import cache

from ripstop.journal.db.transactions import Transaction, statement
from ripstop.journal.records import Claim
from ripstop.kernel import codec

_FIELDS = {"n": "int", "run": "text", "step": "text", "identity": "text", "tried": "int", "ask": "int", "died": "int"}
_SAME_ATTEMPT = "run_id = run AND key = step AND idempotency_key = identity AND attempt = tried AND seq IS NULL"
_HELD = """CASE WHEN ask IS NULL THEN status IN ('running', 'in_doubt') AND ask_at IS NULL
                ELSE asks = ask AND ask_at IS NOT NULL END AND due_at IS NOT NULL"""
# The worker was taken for dead, and its call is in fact going on. Until that ends, an empty lookup proves nothing.
_REAPED = "ask IS NULL AND crashes > died AND called_until IS NOT NULL AND status IN ('waiting', 'in_doubt')"


@statement
def renew(tx: Transaction, claims: Sequence[Claim]) -> list[bool | None]:
    """For each claim: True if it was renewed, False if it is lost, and None if its step is locked just now."""
    rows = {n: _row(n, claim) for n, claim in enumerate(claims)}
    renewed = _push(tx, rows, _HELD, "due_at")
    locked = _find(tx, {n: row for n, row in rows.items() if n not in renewed}, _HELD)
    _push(tx, {n: row for n, row in rows.items() if n not in renewed and n not in locked}, _REAPED, "called_until")
    return [None if n in locked else n in renewed for n in rows]


def _row(n: int, claim: Claim) -> dict[str, object]:
    ask = claim.inquiry and claim.inquiry.number
    values = n, claim.run, claim.key, claim.idempotency_key, claim.attempt, ask, claim.crashes
    return dict(zip(_FIELDS, values, strict=True))


def _find(tx: Transaction, rows: dict[int, dict[str, object]], condition: str) -> set[int]:
    sql = f"SELECT n FROM ({_matching(tx.journal.database.is_sqlite, condition, '')}) AS found"
    return {row.n for row in tx.all(sql, rows=codec.dumps(list(rows.values())))} if rows else set()


def _push(tx: Transaction, rows: dict[int, dict[str, object]], condition: str, column: str) -> set[int]:
    """Move a time of the steps that meet the condition to one lease from now."""
    if not rows:
        return set()
    values = {"rows": codec.dumps(list(rows.values())), "lease": tx.settings.lease}
    update = f"UPDATE ripstop_steps SET {column} = {{now}} + :lease"
    matching = _matching(is_sqlite := tx.journal.database.is_sqlite, condition, "{unless_locked}")
    if is_sqlite:  # its RETURNING cannot name another table, and it has no locked rows to skip
        tx.run(f"{update} WHERE (run_id, key) IN (SELECT run, step FROM ({matching}))", **values)
        return _find(tx, rows, condition)
    sql = f"{update} FROM ({matching}) AS found WHERE run_id = ANY(ARRAY[run]) AND key = step RETURNING n"
    return {row.n for row in tx.all(sql, **values)}


@cache
def _matching(is_sqlite: bool, condition: str, lock: str) -> str:
    if is_sqlite:
        fields = ", ".join(f"json_extract(value, '$.{name}') AS {name}" for name in _FIELDS)
        mine = f"(SELECT {fields} FROM json_each(:rows)) AS mine"
        return f"SELECT n, run, step FROM {mine} CROSS JOIN ripstop_steps WHERE {_SAME_ATTEMPT} AND {condition}"
    mine = f"json_to_recordset(:rows) AS mine({', '.join(map(' '.join, _FIELDS.items()))})"
    step = f"SELECT FROM ripstop_steps WHERE {_SAME_ATTEMPT} AND {condition} {lock}"
    return f"SELECT n, run, step FROM {mine}, LATERAL ({step}) AS held"
