"""Reading what an execution has missed, and storing what it asks for next."""

from typing import Any

from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Journal, Row, Transaction, query, transaction
from ripstop.journal.lifecycle import (
    child_budgets,
    children,
    earlier_calls,
    entries,
    group_commit,
    key_releases,
    limits,
    new_steps,
    outbox,
    runs,
    signals,
    steps,
    withdrawals,
)
from ripstop.journal.lifecycle.new_steps import HandOver, NewStep
from ripstop.journal.records import Bulletin, Position, Stored
from ripstop.kernel import codec
from ripstop.kernel.current import Recorded
from ripstop.kernel.records import Advance, Issued, Settlement
from ripstop.kernel.states import RunStatus
from ripstop.kernel.values.fingerprints import has_drawn

_INPUTS = "coalesce(next_inputs, inputs)"
_HEAD = f"""
    SELECT {runs.HEAD_COLUMNS}, CASE WHEN applied < start_seq THEN {_INPUTS} END AS first_inputs
    FROM ripstop_runs WHERE id = :id"""
_ISSUED = """
    SELECT key, kind, digest FROM ripstop_steps
    WHERE run_id = :id AND position > :after AND position <= :last ORDER BY position"""
_GIVEN = "SELECT key, input FROM ripstop_steps WHERE run_id = :id AND position BETWEEN :first AND :last"
_SETTLED = """
    SELECT seq, key, kind, status, settled_at AS at, result, error, decision FROM ripstop_steps
    WHERE run_id = :id AND seq > :after AND seq <= :last ORDER BY seq"""
# The compare-and-set that makes two workers advancing one run harmless.
# A cancellation must be seen first, so that nothing starts after it.
_APPLY = f"""
    UPDATE ripstop_runs
    SET applied = :applied, issued = issued + :count, version = :version, error = NULL, stuck_at = NULL,
        status = CASE WHEN status IN ('paused', 'in_doubt') THEN status ELSE :status END,
        due_at = CASE WHEN settled > :applied THEN {{now}} + :grace END
    WHERE id = :id AND seed = :seed AND applied = :expected AND ended_at IS NULL
      AND coalesce(cancel_seq, 0) <= :seen
    RETURNING {runs.COLUMNS}"""
_SET_DEADLINE = "UPDATE ripstop_runs SET deadline_at = coalesce(deadline_at, {now} + :deadline) WHERE id = :id"


@query
def read_head(tx: Transaction, id: str) -> Row | None:
    """It has `first_inputs` if the run has yet to start, which saves its first advance a trip."""
    return tx.first(_HEAD, id=id)


@query
def read_inputs(tx: Transaction, id: str) -> str:
    if (run := tx.first(f"SELECT {_INPUTS} AS inputs FROM ripstop_runs WHERE id = :id", id=id)) is None:
        raise NotFound(f"Run {id} has just been pruned.")
    return str(run.inputs)


@query
def read_history(tx: Transaction, head: Row, issued: int, fed: int) -> tuple[list[Issued], list[Settlement]]:
    """The steps after position `issued` and the settlements after seq `fed`. The counters in `head` bound both."""
    asked = tx.all(_ISSUED, id=head.id, after=issued, last=head.issued) if head.issued > issued else []
    fed = max(fed, head.start_seq)
    settled = tx.all(_SETTLED, id=head.id, after=fed, last=head.settled) if head.settled > fed else []
    if drew := [place for place, row in enumerate(asked, start=issued + 1) if has_drawn(row.digest)]:
        inputs = {row.key: row.input for row in tx.all(_GIVEN, id=head.id, first=drew[0], last=drew[-1])}
        for row in asked:
            row.input = inputs.get(row.key) if has_drawn(row.digest) else None
    return [Issued(**vars(row)) for row in asked], [Settlement(**vars(row)) for row in settled]


@query
def read_input(tx: Transaction, id: str, key: str) -> str | None:
    row = tx.first("SELECT input FROM ripstop_steps WHERE run_id = :id AND key = :key", id=id, key=key)
    return row.input if row else None


@query
def read_recorded(tx: Transaction, id: str, prefix: str) -> dict[str, Recorded]:
    # With seq in the WHERE or an ORDER BY, a planner may take the index on seq, and read the whole run.
    rows = tx.all(
        "SELECT seq, key, input, result FROM ripstop_steps WHERE run_id = :id AND key >= :prefix AND key < :beyond",
        id=id,
        prefix=prefix,
        beyond=prefix + "\U0010ffff",
    )
    settled = sorted((row for row in rows if row.seq is not None), key=lambda row: row.seq)
    return {row.key: Recorded(codec.loads(row.input), codec.loads(row.result)) for row in settled}


def store(journal: Journal, at: Position, advance: Advance, hand_over: HandOver | None) -> Stored | None:
    """Store an advance. None if the run has moved on from `at`."""
    special = advance.deadline is not None or advance.status == RunStatus.QUEUED
    special = special or bool(advance.withdrawals or advance.declined)
    if special or _may_be_unstuck(at, advance) or not all(map(new_steps.is_plain, advance.commands)):
        return _store(journal, at, advance, hand_over)
    return group_commit.store(journal, (at, advance, hand_over)) or _store(journal, at, advance, hand_over)


@transaction
def _store(tx: Transaction, at: Position, advance: Advance, hand_over: HandOver | None) -> Stored | None:
    if (run := tx.first(_APPLY, **_applying(tx, at, advance))) is None:
        return None
    new = new_steps.new_steps(tx, at, earlier_calls.applied(tx, run.id, advance.commands), hand_over)
    withdrawn = set(advance.withdrawals)
    for step in new:
        if step["key"] in withdrawn:
            step.pop("child_id", None)  # it is never started
        elif by := _advance_approver(tx, run, step):
            step |= {"status": "waiting", "waits_for": "approver", "approver": by, "due_in": None, "expires_in": None}
    new_steps.insert(tx, run.id, run.now, new)
    if advance.deadline is not None:
        tx.run(_SET_DEADLINE, id=run.id, deadline=advance.deadline)
    live = [step for step in new if step["key"] not in withdrawn]
    withdrawals.withdraw(tx, run, advance.withdrawals, other_lanes=[step.get("seat_lane") for step in live])
    signals.apply(tx, run, advance)
    # In the order of their keys, so that two runs that want the same two do not each get one.
    for step in sorted(live, key=lambda step: step.get("business_key") or step.get("releases", "")):
        _end_wait_if_possible(tx, run, step)
    for lane, policy in {step["seat_lane"]: step["policy"] for step in live if step["waits_for"] == "seat"}.items():
        tx.news.hints += map(steps.hint, limits.fill_seats(tx, lane, steps.policy_of(policy)))
    child_budgets.pass_on(tx, run, new)
    held = [step for step in live if step["status"] == "held"]
    for step in held:
        outbox.notify_of_need(tx, run, Row(**step))
    if advance.ending and advance.status == RunStatus.QUEUED:
        if run.format == 1:  # its receives give nothing back by themselves
            signals.put_back(tx, run, advance.ending.at)
        runs.continue_as_new(tx, run, advance.ending)
    elif advance.ending:
        runs.end(tx, run, advance.ending)
    elif _may_be_unstuck(at, advance) or held:
        runs.refresh_status(tx, run, advance.status)
    elif run.status != at.status:
        tx.news.bulletins.append(Bulletin(run.id, run.workflow, run.status))
    return Stored(run.status, run.settled, new_steps.send_off(tx, run.id, live, restored=run.restored_at is not None))


def _advance_approver(tx: Transaction, run: Row, step: NewStep) -> str | None:
    if step["status"] != "held" or step["insist"]:
        return None
    return entries.advance_approver(tx, run.id, step["kind"], step["role"])


def _applying(tx: Transaction, at: Position, advance: Advance) -> dict[str, Any]:
    return {
        "id": at.id,
        "seed": at.seed,
        "version": at.version,
        "expected": at.applied,
        "applied": advance.applied,
        # A workflow that is over asks for nothing more, so it need not see one that came too late.
        "seen": 2**30 if advance.ending and advance.status != RunStatus.QUEUED else advance.applied,
        "count": len(advance.commands),
        "status": RunStatus.RUNNING.value if advance.ending else advance.status.value,
        "grace": tx.grace,
    }


def _may_be_unstuck(at: Position, advance: Advance) -> bool:
    """Being stuck, or resumed, hides whether the run also waits for a person."""
    return at.status == RunStatus.STUCK or advance.applied == at.applied


def _end_wait_if_possible(tx: Transaction, run: Row, new: NewStep) -> None:
    """Let a new step go on, if what it waits for is already there."""
    match new["waits_for"]:
        case "key":
            steps.admit(tx, run, steps.lock(tx, run, new["key"]))
        case "approver":
            steps.approve_in_advance(tx, run, steps.lock(tx, run, new["key"]), new["approver"])
        case "release":
            key_releases.release_for(tx, run, steps.lock(tx, run, new["key"]))
        case "child":
            children.start(tx, run, new)
        case "share":  # its digest is the key of the child's step
            children.look_at(tx, run, steps.lock(tx, run, new["digest"]))
