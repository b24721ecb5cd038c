"""The advance: stores the steps that workflows ask for next, or the ends of their runs."""

import secrets
from functools import cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from ripstop.journal.db.dialect import SetStatement, record_set
from ripstop.journal.db.transactions import Journal, Transaction
from ripstop.journal.lifecycle import (
    admission,
    children,
    earlier_calls,
    key_releases,
    limits,
    moves,
    new_steps,
    outbox,
    runs,
    signals,
    steps,
    withdrawals,
)
from ripstop.journal.lifecycle.new_steps import HandOver, NewStep
from ripstop.journal.records import Bulletin, Claim, Position, Stored
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Advance, Ending
from ripstop.kernel.states import RunStatus, StepStatus, Wait

_STEPS_A_STATEMENT = 64 * 1024 * 1024  # characters of input. PostgreSQL refuses a parameter of 1 GB
_FIELDS = {
    **dict.fromkeys(("n", "version", "expected", "applied", "seen", "count"), "int"),
    **dict.fromkeys(("run", "seed", "status", "result", "error", "notice"), "text"),
    "ends": "boolean",
    "deadline": "float8",
}
# The compare-and-set that makes it harmless for two workers to advance one run.
# A cancellation must be seen first, so that nothing starts after it.
_APPLY = f"""
    UPDATE ripstop_runs
    SET applied = new.applied, issued = issued + count, version = new.version, result = new.result, error = new.error,
        status = CASE WHEN ripstop_runs.status IN ('paused', 'in_doubt') AND NOT ends THEN ripstop_runs.status
                      ELSE new.status END,
        stuck_at = NULL, ended_at = CASE WHEN ends THEN {{now}} END,
        deadline_at = CASE WHEN NOT ends THEN coalesce(deadline_at, {{now}} + deadline) END,
        due_at = CASE WHEN settled > new.applied AND NOT ends THEN {{now}} + :grace END
    FROM (SELECT * FROM {record_set("rows", "given", _FIELDS)} ORDER BY run) AS new
    WHERE id = ANY(ARRAY[run]) AND ripstop_runs.seed = new.seed AND ripstop_runs.applied = expected
      AND ended_at IS NULL AND coalesce(cancel_seq, 0) <= seen
    RETURNING new.n, new.notice, id AS run, workflow, tenant, ripstop_runs.status, settled, restored_at,
              {{now}} AS now"""
_NOTIFY = outbox.leave("SELECT notice, status AS event, run, workflow, tenant FROM found WHERE notice IS NOT NULL")
_ONE_RUN = f"SELECT n, {{now}} AS now FROM {record_set('rows', 'new', {'n': 'int'})}"


@cache
def _statement(columns: frozenset[str], ends: bool) -> SetStatement:
    """Locks runs in the order of their ids. It has only the writes that are needed, since each takes time to set up."""
    writes = [new_steps.insert(sorted(columns))] * bool(columns) + [_NOTIFY] * ends
    return SetStatement(_APPLY, *writes, "SELECT n, workflow, status, settled, restored_at, now FROM found")


class Advancing:
    """An advance of the run that stood `at` a position."""

    def __init__(self, at: Position, advance: Advance, hand_over: HandOver | None = None) -> None:
        self.at, self.advance, self.hand_over, self.withdrawn = at, advance, hand_over, set(advance.withdrawals)
        self.continues = advance.status == RunStatus.QUEUED  # as new
        self.ending = None if self.continues else advance.ending
        # Being stuck, or resumed, hides whether the run also waits for a person.
        self.may_be_unstuck = at.status == RunStatus.STUCK or advance.applied == at.applied
        self.has_follow_up = bool(
            self.continues
            or self.may_be_unstuck
            or advance.withdrawals
            or advance.declined
            or (self.ending and at.is_child)
            or not all(map(new_steps.needs_only_its_row, advance.commands))
            or sum(len(command.input) for command in advance.commands) > _STEPS_A_STATEMENT
        )


class _Applied(NamedTuple):
    n: int
    workflow: str
    status: str
    settled: int
    restored_at: float | None
    now: float


def store(journal: Journal, at: Position, advance: Advance, hand_over: HandOver | None) -> Stored | None:
    """None if the run has moved on from `at`."""
    item = Advancing(at, advance, hand_over)
    return journal.transition(store_all, item, in_batch=not item.has_follow_up)


def end_now(tx: Transaction, run: RunRow, open_steps: list[str], ending: Ending) -> None:
    """End a locked run without its workflow's code, as an advance that asks for nothing."""
    at = Position(run.id, run.seed, run.workflow, run.version, run.queue, run.parent_id is not None, run.status)
    at.applied = run.applied
    store_all(tx, [Advancing(at, Advance(run.applied, ending.status, withdrawals=open_steps, ending=ending))])


def store_all(tx: Transaction, items: list[Advancing]) -> dict[int, Stored]:
    if not tx.is_batch:
        runs.lock_all(tx, [item.at.id for item in items])
    new = [_new_steps(tx, item) for item in items]
    records = [step.parameters(n) for n, its_steps in enumerate(new) for step in its_steps]
    first, *rest = [records] if tx.is_batch else _in_slices(records)
    columns, rows = frozenset().union(*records), [_parameters(n, item) for n, item in enumerate(items)]
    sql = _statement(columns, any(item.ending for item in items))
    applied = tx.run_set(_Applied, sql, rows, steps=first, grace=tx.grace)
    for more in rest:
        insert = SetStatement(_ONE_RUN, new_steps.insert(sorted(columns)), "SELECT n FROM found")
        tx.run_set(dict, insert, [{"n": row.n} for row in applied], steps=more)
    return {row.n: _stored(tx, items[row.n], new[row.n], row) for row in applied}


def _stored(tx: Transaction, item: Advancing, new: list[NewStep], row: _Applied) -> Stored:
    """Tell of what has been stored, and follow it up."""
    live = [step for step in new if step.row.key not in item.withdrawn]
    status, settled, claim, told = row.status, row.settled, None, len(tx.news.bulletins)
    for step, _, command in live:
        if step.status == StepStatus.READY:
            tx.news.hints.append(steps.hint(step))
        elif step.status == StepStatus.RUNNING and command.policy:  # it is handed over
            claim = Claim(step, command.policy, row.restored_at is not None)
    if item.has_follow_up:
        run, tx.now = tx.runs[item.at.id], row.now
        run.status, run.applied, run.ended_at = status, item.advance.applied, tx.now if item.ending else None
        _follow_up(tx, run, item, live)
        status, settled = run.status, run.settled
    if status != item.at.status and len(tx.news.bulletins) == told:
        tx.news.bulletins.append(Bulletin(item.at.id, row.workflow, status))
    return Stored(status, settled, claim)


def _new_steps(tx: Transaction, item: Advancing) -> list[NewStep]:
    commands = item.advance.commands
    if item.has_follow_up:
        commands = earlier_calls.applied(tx, item.at.id, commands)
    new = new_steps.of(tx, item.at, commands, item.hand_over)
    for step in new:
        if step.row.key in item.withdrawn:
            step.row.child_id = None  # it is never started
    return new


def _in_slices(records: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    sizes = accumulate(len(record["input"]) for record in records)
    return [list(part) for _, part in groupby(records, lambda _: next(sizes) // _STEPS_A_STATEMENT)] or [[]]


def _parameters(n: int, item: Advancing) -> dict[str, Any]:
    at, advance, ending = item.at, item.advance, item.ending
    row = {"n": n, "run": at.id, "seed": at.seed, "version": at.version, "expected": at.applied}
    row |= {"applied": advance.applied, "count": len(advance.commands), "deadline": advance.deadline}
    if ending is None:
        status = RunStatus.RUNNING if item.continues else advance.status
        return row | {"ends": False, "status": status, "seen": advance.applied}
    # A child's end is news for its parent alone.
    notice = None if at.is_child else outbox.notice_id(secrets.token_hex(16))
    # A workflow that is over asks for nothing more, so it need not see a cancellation that came too late.
    row |= {"ends": True, "status": ending.status, "seen": 2**30}
    return row | {"result": ending.result, "error": ending.error, "notice": notice}


def _follow_up(tx: Transaction, run: RunRow, item: Advancing, live: list[NewStep]) -> None:
    """All that an advance does beyond its one statement. `live` are the new steps that it does not withdraw."""
    advance, rows = item.advance, [step.row for step in live]
    withdrawals.withdraw(tx, run, advance.withdrawals, other_lanes=[step.seat_lane for step in rows])
    signals.apply(tx, run, advance)
    limits.fill_seats(tx, {it.seat_lane or "": steps.policy_of(it.policy) for it in rows if it.waits_for == Wait.SEAT})
    held = [step for step in rows if step.status == StepStatus.HELD]
    # Keys are locked in the order of their names, so that two runs that want the same two do not each get one.
    first_moves = [_first_move(tx, run, step) for step in sorted(live, key=lambda step: _key_of(step.row))]
    moves.apply(tx, [move for move in first_moves if move], wake=False)
    children.pass_on_budgets(tx, run, rows)
    held = [step for step in held if step.status == StepStatus.HELD]
    for step in held:
        outbox.notify_of_need(tx, run, step)
    if item.continues and advance.ending:
        if run.format == 1:  # its receives give nothing back by themselves
            signals.put_back(tx, run, advance.ending.at)
        runs.continue_as_new(tx, run, advance.ending)
    elif item.ending:
        # Last, since it locks a step of the parent, and the parent locks lanes before its steps.
        children.wake_step(tx, run, run.parent_id, run.parent_step)
    elif item.may_be_unstuck or held:
        runs.refresh_status(tx, run, advance.status)


def _key_of(step: StepRow) -> str:
    return codec.loads(step.input)["key"] if step.waits_for == Wait.RELEASE else step.business_key or ""


def _first_move(tx: Transaction, run: RunRow, new: NewStep) -> moves.Move | None:
    """Let a new step go on, if what it waits for is already there."""
    step = new.row
    match step.waits_for or step.status:
        case Wait.KEY:
            return admission.admit(tx, step)
        case StepStatus.HELD:
            return admission.approved_in_advance(tx, step)
        case Wait.RELEASE:
            return key_releases.release_for(tx, run, step)
        case Wait.CHILD:
            children.start(tx, run, step, new.command.budgets)
        case Wait.SHARE:  # its digest is the key of the child's step
            return children.look_at(tx, steps.lock(tx, run, step.digest))
    return None
