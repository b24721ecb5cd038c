"""Puts a run in line for a seat, and keeps the lines to the limits that the workers' code has now."""

from typing import NamedTuple

from ripstop.errors import UsageError
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.lifecycle import advances, deadlocks, lanes, run_seats, runs
from ripstop.journal.lifecycle.run_seats import LEAVE, Rule
from ripstop.journal.records import Bulletin
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.runs import IN_LINE
from ripstop.kernel.records import Ending, error_text
from ripstop.kernel.states import RunStatus

# Its age counts from the end of its delay. Runs of one age, such as the children of one advance, go by their tickets.
_JOIN = """
    UPDATE ripstop_runs
    SET seat_lane = :lane, seat_rule = :seat_rule, due_at = NULL,
        in_line_at = CASE WHEN began_at > created_at THEN began_at ELSE created_at END,
        ticket = (SELECT queued FROM ripstop_lanes WHERE name = :lane)
    WHERE id = :id"""
_WAIT = """
    UPDATE ripstop_runs SET due_at = NULL, status = CASE WHEN status = 'running' THEN 'sleeping' ELSE status END
    WHERE id = :id RETURNING status"""
_NEXT_RULE = f"SELECT seat_rule FROM ripstop_runs WHERE {IN_LINE} AND seat_rule > :after ORDER BY seat_rule LIMIT 1"
_UNDER_RULE = f"{IN_LINE} AND seat_rule = :was"
_A_LANE = f"SELECT seat_lane FROM ripstop_runs WHERE {_UNDER_RULE} ORDER BY seat_rule LIMIT 1"
_CHANGE = f"""
    UPDATE ripstop_runs SET seat_rule = :seat_rule
    WHERE seat_lane = :lane AND {_UNDER_RULE} AND (:raised OR parent_id IS NULL)"""
_ASK_AGAIN = f"UPDATE ripstop_runs SET {LEAVE}, takes = 0, due_at = {{now}} WHERE seat_lane = :lane AND {_UNDER_RULE}"


class Seat(NamedTuple):
    lane: str
    rule: Rule


@transaction
def ask(tx: Transaction, head: RunRow, seat: Seat | None) -> bool:
    """Whether a run may begin, or begin anew, under this limit. Its seat in any other lane is given up."""
    run = runs.lock(tx, head.id)
    if not _has_yet_to_begin(run, head):
        return run.ended_at is None
    if run.in_line_at is not None:
        return _wait(tx, run)
    if seat is None:
        run_seats.give_up(tx, run)
        return True
    blocks_others = deadlocks.has_seated_ancestor(tx, run)
    lanes.lock(tx, [run.seat_lane, seat.lane, deadlocks.LANE if blocks_others else None])
    if run.seat_lane != seat.lane:
        run_seats.give_up(tx, run)
    tx.run(_JOIN, id=run.id, lane=seat.lane, seat_rule=seat.rule.text)
    if run_seats.fill(tx, seat.lane, seat.rule.concurrency, asker=run.id):
        return True
    if blocks_others and (holders := deadlocks.find(tx, seat.lane, seat.rule.concurrency)):
        run.seat_lane, run.in_line_at = seat.lane, tx.now
        _fail(tx, run, error_text(UsageError.__name__, _would_hang(run, seat.rule, holders)))
        return False
    return _wait(tx, run)


@transaction
def refuse(tx: Transaction, head: RunRow, error: str) -> None:
    """Fail a run whose inputs give no key."""
    if _has_yet_to_begin(run := runs.lock(tx, head.id), head):
        _fail(tx, run, error)


def _has_yet_to_begin(run: RunRow, head: RunRow) -> bool:
    return run.ended_at is None and run.seed == head.seed and run.applied < run.start_seq


def _wait(tx: Transaction, run: RunRow) -> bool:
    status = tx.value(str, _WAIT, id=run.id)
    tx.news.bulletins.append(Bulletin(run.id, run.workflow, status, "a seat under its concurrency limit"))
    return False


def _fail(tx: Transaction, run: RunRow, error: str) -> None:
    advances.end_now(tx, run, [], Ending(RunStatus.FAILED, error=error))


def _would_hang(run: RunRow, rule: Rule, holders: int) -> str:
    who = "the run that has the seat waits" if holders == 1 else f"the {holders} runs that have the seats wait"
    return (
        f"Run {run.id} would wait for ever. {run.workflow} has concurrency={rule.concurrency}, and {who} for this "
        "run, or for a child that is held up in the same way. Give the child another concurrency_key, move its work "
        "to a workflow with no limit, or raise the limit."
    )


@query
def rules_in_line(tx: Transaction) -> list[Rule]:
    """Those under which runs wait. It takes a look-up for each, however many runs there are."""
    found = [""]
    while following := tx.column(str, _NEXT_RULE, after=found[-1]):
        found += following
    return [Rule.of(text) for text in found[1:]]


@transaction
def change_rule(tx: Transaction, old: Rule, new: Rule | None) -> bool:
    """Bring one lane's line from the old rule to the new. False if no run waits under the old one.

    Runs ask again if their key is another or they need no seat. So do children under a lower limit, who may now hang.
    """
    if (run := tx.first(RunRow, _A_LANE, was=old.text)) is None or (lane := run.seat_lane) is None:
        return False
    lanes.lock(tx, [lane])
    if new and new.key == old.key:
        tx.run(_CHANGE, lane=lane, was=old.text, seat_rule=new.text, raised=new.concurrency > old.concurrency)
    tx.run(_ASK_AGAIN, lane=lane, was=old.text)
    run_seats.fill(tx, lane)
    return True
