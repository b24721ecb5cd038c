"""Taking a ready step."""

from collections.abc import Sequence

from ripstop.journal.db.transactions import Journal, Transaction, query, statement, transaction
from ripstop.journal.encryption.required_keys import HAS_EVERY_KEY
from ripstop.journal.lifecycle import group_commit, limits, runs, steps, unknown_outcomes
from ripstop.journal.records import Claim, Hint

# A holder is unique to one claim, so repeating the claim after a lost reply gives the same attempt.
_CLAIM = f"""
    UPDATE ripstop_steps
    SET attempt = CASE WHEN status = 'ready' THEN attempt + 1 ELSE attempt END,
        status = 'running', holder = :holder, started_at = {{now}}, due_at = {{now}} + :lease
    WHERE run_id = :run AND key = :key
      AND (status = 'ready' AND crashes <= :crashes AND (rate_lane IS NULL OR :in_turn) AND {HAS_EVERY_KEY}
           OR status = 'running' AND holder = :holder)
    RETURNING {steps.CLAIM_COLUMNS}"""


def claim(journal: Journal, hint: Hint, holder: str) -> Claim | None:
    """The next attempt at a step, or None if the hint is stale or the step must wait for its rate limit."""
    if hint.inquiry:
        return unknown_outcomes.claim(journal, hint)
    if claimed := group_commit.claim(journal, (hint, holder)) or _claim_at_once(journal, hint, holder):
        return claimed
    return _claim_in_turn(journal, hint, holder) if _awaits_turn(journal, hint) else None


@statement
def _claim_at_once(tx: Transaction, hint: Hint, holder: str) -> Claim | None:
    return _claim(tx, hint, holder, in_turn=False)


@query
def _awaits_turn(tx: Transaction, hint: Hint) -> bool:
    step = tx.first(
        "SELECT status, rate_lane FROM ripstop_steps WHERE run_id = :run AND key = :key", run=hint.run, key=hint.step
    )
    return step is not None and step.status == "ready" and step.rate_lane is not None


@transaction
def _claim_in_turn(tx: Transaction, hint: Hint, holder: str) -> Claim | None:
    run = runs.lock(tx, hint.run)
    step = steps.lock(tx, run, hint.step or "")
    if step.status == "ready" and (later := limits.take_turn(tx, step, steps.policy_of(step.policy))) is not None:
        steps.wait(tx, run, step, "rate", later)
        return None
    return _claim(tx, hint, holder, in_turn=True)


def _claim(tx: Transaction, hint: Hint, holder: str, in_turn: bool) -> Claim | None:
    allowed = {"crashes": 2**30 if hint.suspect else steps.SUSPECT_AFTER - 1, "in_turn": in_turn}
    mine = {"holder": holder, "lease": tx.settings.lease, "key_ids": tx.journal.keyring.ids}
    row = tx.first(_CLAIM, run=hint.run, key=hint.step, **mine, **allowed)
    return steps.claim_of(row) if row else None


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
