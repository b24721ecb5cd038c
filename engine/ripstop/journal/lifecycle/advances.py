"""The advance: stores the steps that workflows ask for next, or the ends of their runs."""

import secrets
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from ripstop.journal.db.dialect import Clause, SetStatement, lookup, with_clauses
from ripstop.journal.db.transactions import HOLD, Journal, Transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import (
    admission,
    business_keys,
    children,
    earlier_calls,
    key_releases,
    moves,
    new_steps,
    outbox,
    run_seats,
    runs,
    seats,
    signals,
    steps,
    take_ups,
    withdrawals,
)
from ripstop.journal.lifecycle.new_steps import HandOver, NewStep
from ripstop.journal.records import Bulletin, Claim, Hint, Position, Stored
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel.records import Advance, Ending
from ripstop.kernel.states import RunStatus, StepStatus, Wait

_STEPS_A_STATEMENT = 64 * 1024 * 1024  # characters of input. PostgreSQL refuses a parameter of 1 GB
_FIELDS = {
    **dict.fromkeys(("n", "version", "expected", "applied", "seen", "count"), "int"),
    **dict.fromkeys(("run", "seed", "status", "result", "error"), "text"),
    "ends": "boolean",
    "deadline": "float8",
}
_RUN = "workflow, tenant, priority, depth, trace, parent_id, parent_step, forked_from, settled, restored_at"
# The compare-and-set that makes it harmless for two workers to advance one run.
# A cancellation must be seen first, so that nothing starts after it.
# A run that waits for a seat can only end, and it takes a transaction to pass a seat on.
_IS_CURRENT = """id = run AND runs.seed = new.seed AND runs.applied = expected
                 AND ended_at IS NULL AND coalesce(cancel_seq, 0) <= seen
                 AND (seat_lane IS NULL OR CASE WHEN ends THEN NOT :is_batch ELSE in_line_at IS NULL END)"""
_LOCK = f"""
    SELECT new.*, {_RUN}, {{now}} AS now,
           CASE WHEN runs.status IN ('paused', 'in_doubt') AND NOT ends THEN runs.status ELSE new.status END AS becomes
    FROM (SELECT * FROM <given> ORDER BY run) AS new {lookup("runs", _IS_CURRENT, f"status, {_RUN}")}"""
_APPLY = f"""
    UPDATE ripstop_runs
    SET applied = found.applied, issued = issued + count, version = found.version, status = becomes, stuck_at = NULL,
        stuck_for = NULL, advancer = NULL, advancer_until = NULL, advance_crashes = 0,
        takes = 0, result = found.result, error = found.error, ended_at = CASE WHEN ends THEN now END,
        deadline_at = CASE WHEN NOT ends THEN coalesce(deadline_at, now + deadline) END,
        due_at = CASE WHEN (found.settled > found.applied OR has_reviews) AND NOT ends THEN now + {HOLD} END
    FROM found WHERE id = ANY(ARRAY[run])"""
_ENDED = "SELECT notice, becomes AS event, run, workflow, tenant FROM found WHERE notice IS NOT NULL"
_NOTIFY = Clause({"notice": "text"}, writes=(outbox.leave(_ENDED),))
_SAME_RUN = f"SELECT n, run, {_RUN}, {{now}} AS now FROM <given> {lookup('runs', 'id = run', _RUN)}"


@cache
def _statement(clauses: tuple[Clause, ...]) -> SetStatement:
    """Locks runs in the order of their ids."""
    find, writes = with_clauses(_LOCK, _FIELDS, clauses)
    room = "room" if seats.TAKE in clauses else "0 AS room"
    result = f"SELECT n, becomes, settled, restored_at, parent_id, parent_step, now, {room} FROM found"
    return SetStatement(find, _APPLY, *writes, result)


class Advancing:
    """An advance of the run that stood `at` a position."""

    def __init__(self, at: Position, advance: Advance, hand_over: HandOver | None = None) -> None:
        self.at, self.advance, self.hand_over, self.withdrawn = at, advance, hand_over, set(advance.withdrawals)
        self.continues = advance.status == RunStatus.QUEUED  # as new
        self.ending = None if self.continues else advance.ending
        # Being stuck, or resumed, hides whether the run also waits for a person.
        self.may_be_unstuck = at.status == RunStatus.STUCK or advance.applied == at.applied
        self.keys = [command.business_key for command in advance.commands if command.business_key is not None]
        self.take_ups: dict[str, take_ups.TakeUp] = {}  # by the key of the new step

    def fits_a_batch(self) -> bool:
        """Whether one statement can store it, provided that its keys are new and no earlier call holds a step back."""
        advance, commands = self.advance, self.advance.commands
        limits = {(it.seat_lane, it.policy and it.policy.concurrency) for it in commands if it.seat_lane is not None}
        return (
            not (self.continues or self.at.is_retried or self.may_be_unstuck or advance.withdrawals or advance.declined)
            and all(new_steps.fits_a_batch(command, self.at.is_child) for command in commands)
            and len(limits) <= (0 if self.ending else 1)
            and len(set(self.keys)) == len(self.keys)
            and sum(len(command.input) for command in commands) <= _STEPS_A_STATEMENT
        )


class _Applied(NamedTuple):
    n: int
    becomes: str
    settled: int
    restored_at: float | None
    parent_id: str | None
    parent_step: str
    now: float
    room: int


def store(journal: Journal, at: Position, advance: Advance, hand_over: HandOver | None) -> Stored | None:
    """None if the run has moved on from `at`."""
    item = Advancing(at, advance, hand_over)
    in_lane = any(command.seat_lane is not None for command in advance.commands)
    return journal.transition(store_all, item, in_batch=item.fits_a_batch(), in_lane=in_lane)


def end_now(tx: Transaction, run: RunRow, open_steps: list[str], ending: Ending) -> None:
    """End a locked run without its workflow's code, as an advance that asks for nothing."""
    at = Position(run.id, run.seed, run.workflow, run.version, run.queue, run.parent_id is not None, run.format)
    at.status, at.applied = run.status, run.applied
    store_all(tx, [Advancing(at, Advance(run.applied, ending.status, withdrawals=open_steps, ending=ending))])


def store_all(tx: Transaction, items: list[Advancing]) -> dict[int, Stored]:
    if not tx.is_batch:
        runs.lock_all(tx, [item.at.id for item in items])
    new = {n: _new_steps(tx, item) for n, item in _apart(items)}
    numbered = [(n, step) for n, its_steps in new.items() for step in its_steps]
    first, *rest = [numbered] if tx.is_batch else _in_slices(numbered)
    inserts, sets = _inserts(items, first)
    rows, clauses = [_parameters(n, items[n]) for n in new], [_NOTIFY] * any(item.ending for item in items)
    if tx.is_batch:
        clauses += _in_the_same_statement(items, new, rows, sets)
    sql = _statement((*clauses, *inserts))
    values = {"grace": tx.grace, "is_batch": tx.is_batch, "fingerprint": lookups.fingerprint(tx)}
    applied = tx.run_set(_Applied, sql, rows, **sets, **values)
    for more in rest:
        inserts, sets = _inserts(items, more)
        find, writes = with_clauses(_SAME_RUN, {"n": "int", "run": "text"}, inserts)
        same = [{"n": row.n, "run": items[row.n].at.id} for row in applied]
        tx.run_set(dict, SetStatement(find, *writes, "SELECT n FROM found"), same, **sets, grace=tx.grace)
    return {row.n: _stored(tx, items[row.n], new[row.n], row) for row in applied}


def _apart(items: list[Advancing]) -> Iterator[tuple[int, Advancing]]:
    """One statement cannot write a row twice, so it leaves out an advance that shares a run or a key with another."""
    ids: set[str] = set()
    keys: set[str] = set()
    for n, item in enumerate(items):
        if item.at.id not in ids and keys.isdisjoint(item.keys):
            ids.add(item.at.id)
            keys.update(item.keys)
            yield n, item


def _inserts(items: list[Advancing], new: list[tuple[int, NewStep]]) -> tuple[list[Clause], dict[str, Any]]:
    """The clauses that insert steps and their child runs, and their record sets. Each step has its item's index."""
    records = [step.parameters(n) for n, step in new]
    # A step that is given an earlier one's result has that one's child, which may have been pruned.
    parents = [(n, it) for n, it in new if it.row.child_id and it.row.waits_for == Wait.CHILD]
    started = [{"n": n} | children.new_run(items[n].at, it.row, it.command) for n, it in parents]
    clauses = [new_steps.insert(frozenset().union(*records))] if records else []
    return clauses + [children.START] * bool(started), {"steps": records, "children": started}


def _in_the_same_statement(
    items: list[Advancing], new: dict[int, list[NewStep]], rows: list[dict[str, Any]], sets: dict[str, Any]
) -> list[Clause]:
    """The clauses by which a batch does what a transaction follows up. This adds their fields to `rows` and `sets`."""
    needed, sets["new_keys"] = set(), []
    for row in rows:
        item, its_steps = items[n := row["n"]], new[n]
        if names := earlier_calls.names_to_check(item.advance.commands):
            needed.add(earlier_calls.NONE_STOPPED)
            row["names"] = names
        if item.keys:
            needed.add(business_keys.TAKE_NEW)
            row["business_key"] = business_keys.spellings(*item.keys)
            keyed = [it.row for it in its_steps if it.row.business_key is not None]
            sets["new_keys"] += [{"n": n} | business_keys.call_of(step, item.at.format) for step in keyed]
        if seated := [step.row for step in its_steps if step.place]:
            needed.add(seats.TAKE)
            row |= seats.lane_of(seated[0]) | {"wanted": len(seated)}
        if item.ending and item.at.is_child:
            needed.add(children.WAKE_PARENT)
    in_order = earlier_calls.NONE_STOPPED, business_keys.TAKE_NEW, seats.TAKE, children.WAKE_PARENT
    return [clause for clause in in_order if clause in needed]


def _stored(tx: Transaction, item: Advancing, new: list[NewStep], row: _Applied) -> Stored:
    """Tell of what has been stored, and follow it up."""
    live = [step for step in new if step.row.key not in item.withdrawn]
    status, settled, claim, told = row.becomes, row.settled, None, len(tx.news.bulletins)
    for step, _, command, place in live:
        if place and place > row.room:
            continue
        if step.status == StepStatus.READY:
            tx.news.hints.append(steps.hint(step))
        elif step.status == StepStatus.RUNNING and command.policy:  # it is handed over
            claim = Claim(step, command.policy, row.restored_at is not None)
        elif step.child_id:
            tx.news.hints.append(Hint(step.child_id, None, "workflow", step.name, step.queue))
    if not tx.is_batch:
        run, tx.now = tx.runs[item.at.id], row.now
        run.status, run.applied, run.ended_at = status, item.advance.applied, tx.now if item.ending else None
        _follow_up(tx, run, item, [step.row for step in live])
        status, settled = run.status, run.settled
    elif item.ending and row.parent_id:
        tx.news.hints.append(children.hint(row.parent_id, row.parent_step, item.at))
    if status != item.at.status and len(tx.news.bulletins) == told:
        tx.news.bulletins.append(Bulletin(item.at.id, item.at.workflow, status))
    return Stored(status, settled, claim, _kept_back(tx, item) if claim is None else None)


def _kept_back(tx: Transaction, item: Advancing) -> Hint | None:
    """The hint of a step that is handed over unclaimed. It is not published, since the caller claims the step."""
    if item.hand_over:
        for hint in tx.news.hints:
            if (hint.run, hint.step) == (item.at.id, item.hand_over.key):
                tx.news.hints.remove(hint)
                return hint
    return None


def _new_steps(tx: Transaction, item: Advancing) -> list[NewStep]:
    commands = item.advance.commands
    if item.at.is_retried:
        item.take_ups = take_ups.find(tx, item.at.id, [each for each in commands if each.key not in item.withdrawn])
    if not tx.is_batch:
        commands = earlier_calls.applied(tx, item.at.id, commands, but=take_ups.unsure(item.take_ups))
    if earlier := item.take_ups:
        commands = [take_ups.adapt(it, earlier[it.key]) if it.key in earlier else it for it in commands]
    new = new_steps.of(tx, item.at, commands, None if earlier else item.hand_over)
    for step in new:
        if step.row.key in item.withdrawn:
            step.row.child_id = None  # it is never started
    return [take_ups.prepare(it, earlier[it.row.key]) if it.row.key in earlier else it for it in new]


def _in_slices(new: list[tuple[int, NewStep]]) -> list[list[tuple[int, NewStep]]]:
    sizes = accumulate(len(step.row.input) for _, step in new)
    return [list(part) for _, part in groupby(new, lambda _: next(sizes) // _STEPS_A_STATEMENT)] or [[]]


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


def _follow_up(tx: Transaction, run: RunRow, item: Advancing, live: list[StepRow]) -> None:
    """All that an advance does beyond its one statement. `live` are the new steps that it does not withdraw."""
    advance = item.advance
    if item.ending:
        run_seats.give_up(tx, run)
    withdrawals.withdraw(tx, run, advance.withdrawals, other_lanes=[step.seat_lane for step in live])
    signals.apply(tx, run, advance)
    seats.fill(tx, {it.seat_lane or "": steps.policy_of(it.policy) for it in live if it.waits_for == Wait.SEAT})
    held = [step for step in live if step.status == StepStatus.HELD]
    taking = [(step, item.take_ups[step.key]) for step in live if step.key in item.take_ups]
    moves.apply(tx, take_ups.follow_up(tx, run, taking), wake=False)
    moves.apply(tx, _first_moves(tx, run, live), wake=False)
    children.pass_on_budgets(tx, run, live)
    held = [step for step in held if step.status == StepStatus.HELD]
    outbox.notify_of_needs(tx, held)
    if item.continues and advance.ending:
        if run.format == 1:  # its receives give nothing back by themselves
            signals.put_back(tx, run, advance.ending.at)
        runs.continue_as_new(tx, run, advance.ending)
    elif item.ending:
        # Last, since it locks a step of the parent, and the parent locks lanes before its steps.
        children.wake_step(tx, run, run.parent_id, run.parent_step)
    elif item.may_be_unstuck or held:
        runs.refresh_status(tx, run, advance.status)


def _first_moves(tx: Transaction, run: RunRow, live: list[StepRow]) -> list[moves.Move]:
    """Let new steps go on, if what they wait for is already there. Keys are taken and released in the order asked."""
    # The digest of a share is the key of the child's step. A child that has only just been started has no news.
    new = {step.key for step in live if step.waits_for == Wait.CHILD}
    shares = [step for step in live if step.waits_for == Wait.SHARE and step.digest not in new]
    made = [move for step in shares if (move := children.look_at(tx, steps.lock(tx, run, step.digest)))]
    gated = [step for step in live if step.waits_for in (Wait.KEY, Wait.RELEASE) or step.status == StepStatus.HELD]
    for releases, group in groupby(gated, lambda step: step.waits_for == Wait.RELEASE):
        made += (key_releases.release_for if releases else admission.admit_all)(tx, list(group))
    return made
