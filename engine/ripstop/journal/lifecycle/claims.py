"""The claim: a worker takes ready steps, each with its next attempt number and a lease."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ripstop.journal.db.dialect import Clause, SetStatement, lookup, record_set, with_clauses
from ripstop.journal.db.transactions import HOLD, Journal, Transaction, statement
from ripstop.journal.encryption.required_keys import HAS_EVERY_KEY
from ripstop.journal.lifecycle import lanes, moves, rates, steps
from ripstop.journal.records import Claim, Hint, Inquiry
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.columns import row_of
from ripstop.kernel.states import StepStatus, Wait

_FIELDS = {"n": "int", "run": "text", "step": "text", "taker": "text", "most_crashes": "int"}
# A holder is unique to one claim, so repeating the claim after a lost reply gives the same attempt.
_CAN_BE_TAKEN = f"""
    run_id = run AND key = step
    AND (status = 'ready' AND crashes <= most_crashes AND {HAS_EVERY_KEY} OR status = 'running' AND holder = taker)"""
_CLAIMED = """
    run_id, key, kind, name, queue, handler, status, attempt, input, policy, idempotency_key, decision, business_key,
    role, seq, seat_lane, seated, holder, failures, crashes, unsure, called_until, ask_at, asks,
    (SELECT restored_at FROM ripstop_runs WHERE id = run_id) AS restored_at"""
_TAKE = f"""
    UPDATE ripstop_steps
    SET attempt = CASE WHEN status = 'ready' THEN attempt + 1 ELSE attempt END,
        status = 'running', holder = taker, started_at = {{now}}, due_at = {{now}} + :lease
    FROM (SELECT run, step, taker FROM <rows>) AS new WHERE run_id = ANY(ARRAY[run]) AND key = step
    RETURNING {_CLAIMED}"""
_NEEDS_TURN = """
    SELECT key FROM ripstop_steps WHERE run_id = :run AND key = :key AND status = 'ready' AND rate_lane IS NOT NULL"""
_INQUIRE = f"""
    UPDATE ripstop_steps SET asks = asks + 1, due_at = {{now}} + :lease
    WHERE run_id = :run AND key = :key AND ask_at IS NOT NULL AND due_at IS NULL AND {HAS_EVERY_KEY}
    RETURNING {_CLAIMED}, {{now}} AS now"""


@cache
def _statement(is_batch: bool, takes_turns: bool) -> SetStatement:
    """It locks steps, and not their runs. A batch skips a locked step, so only one that takes turns ever waits."""
    lock = "{unless_locked}" if is_batch else "{locked}"
    if not takes_turns:
        unlimited = lookup("steps", f"{_CAN_BE_TAKEN} AND (rate_lane IS NULL OR status = 'running')", lock=lock)
        return SetStatement(_TAKE.replace("<rows>", f"{record_set('rows', 'given', _FIELDS)} {unlimited}"))
    limits = lookup("steps", _CAN_BE_TAKEN, "status, rate_lane, policy", lock="")
    lock_steps = Clause(stage=f"SELECT new.* FROM (<rows>) AS new {lookup('steps', _CAN_BE_TAKEN, lock=lock)}")
    clauses = rates.LOCK_LANE, lock_steps, rates.TAKE_TURN
    find, writes = with_clauses(f"SELECT given.*, {rates.OF_STEP} FROM <given> {limits}", _FIELDS, clauses)
    return SetStatement(find, *writes, _TAKE.replace("<rows>", "found"))


def claim(journal: Journal, hint: Hint, holder: str) -> Claim | None:
    """The next attempt at a step, or None if the hint is stale or the step must wait for its rate limit."""
    if hint.inquiry:
        return _inquire(journal, hint)
    return journal.transition(claim_all, (hint, holder), in_lane=hint.limited)


def claim_all(tx: Transaction, wanted: list[tuple[Hint, str]]) -> dict[int, Claim]:
    """A batch leaves out a step whose rate forbids a start. A transaction books it a later turn."""
    hints, places = [hint for hint, _ in wanted], {holder: n for n, (_, holder) in enumerate(wanted)}
    once_each = {(hint.run, hint.step): (n, hint, holder) for n, (hint, holder) in enumerate(wanted)}
    limited = {} if tx.is_batch else _lock_limited(tx, hints)
    rows = [
        {
            "n": n,
            "run": hint.run,
            "step": hint.step,
            "taker": holder,
            "most_crashes": 2**30 if hint.suspect else steps.SUSPECT_AFTER - 1,
        }
        for n, hint, holder in once_each.values()  # a doubled hint must not take two turns
    ]
    sql = _statement(tx.is_batch, bool(limited) or (tx.is_batch and any(hint.limited for hint in hints)))
    taken = tx.run_set(dict, sql, rows=rows, lease=tx.settings.lease, key_ids=tx.keyring.ids)
    if limited:
        left = [limited[name] for name in sorted(limited.keys() - {(row["run_id"], row["key"]) for row in taken})]
        moves.apply(tx, [moves.to(step, Wait.RATE, turn) for step in left if (turn := rates.book_turn(tx, step))])
    return {places[row["holder"]]: _claim_of(row) for row in taken}


def _lock_limited(tx: Transaction, hints: list[Hint]) -> dict[tuple[str, str], StepRow]:
    """The ready steps that have rate limits. Their runs and lanes are locked too."""
    names = [(hint.run, hint.step or "") for hint in hints if tx.exists(_NEEDS_TURN, run=hint.run, key=hint.step)]
    locked = steps.lock_all(tx, names, steps.PAYLOADS_IF_KEYED)
    ready = {name: step for name, step in locked.items() if step.status == StepStatus.READY}
    lanes.lock(tx, [lane for step in ready.values() for lane in (step.rate_lane, step.seat_lane)])
    return ready


@statement
def _inquire(tx: Transaction, hint: Hint) -> Claim | None:
    """An inquiry takes a lease but no attempt, and leaves the step's state as it is."""
    row = tx.first(dict, _INQUIRE, run=hint.run, key=hint.step, lease=tx.settings.lease, key_ids=tx.keyring.ids)
    return None if row is None else _claim_of(row, Inquiry(row["asks"], row.pop("now")))


def _claim_of(row: dict[str, Any], inquiry: Inquiry | None = None) -> Claim:
    restored = (row.pop("restored_at") or 0) > (row["called_until"] or 0)
    return Claim(row_of(StepRow, row), steps.policy_of(row["policy"]), restored, inquiry)


@statement
def leave_to_sweepers(tx: Transaction, hints: Sequence[Hint]) -> None:
    """No message will bring this work to a worker that can do it, so sweepers need not wait for one."""
    for hint in hints:
        if hint.step is None:
            tx.run(
                "UPDATE ripstop_runs SET due_at = {now} WHERE id = :run AND due_at BETWEEN {now} AND {now} + :hold",
                run=hint.run,
                hold=HOLD,
            )
        else:
            tx.run(
                """UPDATE ripstop_steps SET due_at = {now}
                   WHERE run_id = :run AND key = :key AND status = 'ready' AND coalesce(due_at, 0) > {now}""",
                run=hint.run,
                key=hint.step,
            )
