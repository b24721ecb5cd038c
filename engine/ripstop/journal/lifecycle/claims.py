"""The claim: a worker takes ready steps, each with its next attempt number and a lease."""

from collections.abc import Sequence
from typing import Any

from ripstop.journal.db.dialect import SetStatement, lookup, record_set
from ripstop.journal.db.transactions import Journal, Transaction, statement
from ripstop.journal.encryption.required_keys import HAS_EVERY_KEY
from ripstop.journal.lifecycle import limits, moves, steps
from ripstop.journal.records import Claim, Hint, Inquiry
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.columns import row_of
from ripstop.kernel.states import StepStatus, Wait

_FIELDS = {"n": "int", "run": "text", "step": "text", "taker": "text", "most_crashes": "int", "has_turn": "boolean"}
# A holder is unique to one claim, so repeating the claim after a lost reply gives the same attempt.
_CAN_BE_TAKEN = f"""
    run_id = run AND key = step
    AND (status = 'ready' AND crashes <= most_crashes AND (rate_lane IS NULL OR has_turn) AND {HAS_EVERY_KEY}
         OR status = 'running' AND holder = taker)"""
_CLAIMED = """
    run_id, key, kind, name, queue, handler, status, attempt, input, policy, idempotency_key, decision, business_key,
    seq, seat_lane, seated, holder, failures, crashes, unsure, called_until, ask_at, asks,
    (SELECT restored_at FROM ripstop_runs WHERE id = run_id) AS restored_at"""
# Only the steps are locked, and not their runs. A batch skips a locked step, so it never waits and needs no order.
_CLAIM, _CLAIM_IN_BATCH = (
    SetStatement(f"""
        UPDATE ripstop_steps
        SET attempt = CASE WHEN status = 'ready' THEN attempt + 1 ELSE attempt END,
            status = 'running', holder = taker, started_at = {{now}}, due_at = {{now}} + :lease
        FROM (SELECT n, run, step, taker
              FROM {record_set("rows", "given", _FIELDS)} {lookup("steps", _CAN_BE_TAKEN, lock=lock)}) AS new
        WHERE run_id = ANY(ARRAY[run]) AND key = step RETURNING new.n, {_CLAIMED}""")
    for lock in ("{locked}", "{unless_locked}")
)
_NEEDS_TURN = """
    SELECT key FROM ripstop_steps WHERE run_id = :run AND key = :key AND status = 'ready' AND rate_lane IS NOT NULL"""
_INQUIRE = f"""
    UPDATE ripstop_steps SET asks = asks + 1, due_at = {{now}} + :lease
    WHERE run_id = :run AND key = :key AND ask_at IS NOT NULL AND due_at IS NULL AND {HAS_EVERY_KEY}
    RETURNING {_CLAIMED}, {{now}} AS now"""


def claim(journal: Journal, hint: Hint, holder: str) -> Claim | None:
    """The next attempt at a step, or None if the hint is stale or the step must wait for its rate limit."""
    return _inquire(journal, hint) if hint.inquiry else journal.transition(claim_all, (hint, holder))


def claim_all(tx: Transaction, wanted: list[tuple[Hint, str]]) -> dict[int, Claim]:
    turns = set() if tx.is_batch else _take_turns(tx, [hint for hint, _ in wanted])
    rows = [
        {
            "n": n,
            "run": hint.run,
            "step": hint.step,
            "taker": holder,
            "most_crashes": 2**30 if hint.suspect else steps.SUSPECT_AFTER - 1,
            "has_turn": (hint.run, hint.step) in turns,
        }
        for n, (hint, holder) in enumerate(wanted)
    ]
    sql = _CLAIM_IN_BATCH if tx.is_batch else _CLAIM
    taken = tx.run_set(dict, sql, rows=rows, lease=tx.settings.lease, key_ids=tx.keyring.ids)
    return {row.pop("n"): _claim_of(row) for row in taken}


def _take_turns(tx: Transaction, hints: list[Hint]) -> set[tuple[str, str]]:
    """Count a start for each step that has a rate limit and may start now, and give those. The others wait."""
    limited = [(hint.run, hint.step or "") for hint in hints if tx.exists(_NEEDS_TURN, run=hint.run, key=hint.step)]
    locked = steps.lock_all(tx, limited, steps.PAYLOADS_IF_KEYED).values()
    ready = [step for step in locked if step.status == StepStatus.READY]
    turns = [(step, limits.take_turn(tx, step)) for step in sorted(ready, key=lambda step: step.rate_lane or "")]
    moves.apply(tx, [moves.to(step, Wait.RATE, later) for step, later in turns if later is not None])
    return {(step.run_id, step.key) for step, later in turns if later is None}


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
                "UPDATE ripstop_runs SET due_at = {now} WHERE id = :run AND due_at BETWEEN {now} AND {now} + :grace",
                run=hint.run,
                grace=tx.grace,
            )
        else:
            tx.run(
                """UPDATE ripstop_steps SET due_at = {now}
                   WHERE run_id = :run AND key = :key AND status = 'ready' AND coalesce(due_at, 0) > {now}""",
                run=hint.run,
                key=hint.step,
            )
