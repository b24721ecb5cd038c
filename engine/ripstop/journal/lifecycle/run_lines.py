"""Puts a run in line for a seat, and keeps the lines to the limits that the workers' code has now."""

from typing import NamedTuple

from ripstop.errors import UsageError
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.lifecycle import advances, deadlocks, lanes, run_seats, runs
from ripstop.journal.lifecycle.run_seats import LEAVE, Rule
from ripstop.journal.lifecycle.steps import SUSPECT_AFTER
from ripstop.journal.records import WAITS_FOR_SEAT, Bulletin
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.runs import IN_LINE
from ripstop.kernel.records import Ending, error_text
from ripstop.kernel.states import RunStatus

_NEIGHBOURS = 50  # on each side: more than a worker takes up at once by default
_LONGEST_INPUTS = 20_000  # of a neighbour that is looked at
_AGE = "CASE WHEN began_at > created_at THEN began_at ELSE created_at END"  # it counts from the end of a delay
_RANK = f"CASE priority WHEN 'high' THEN 0 WHEN 'normal' THEN 1 ELSE 2 END, {_AGE}"
# With no test for equality, only the index by workflow gives this order, so the rows that it reads are bounded.
# The subquery hides the limit. A plan made while the table is smaller than that would read all rows, and sort them.
_NEAR = " UNION ALL ".join(
    f"""SELECT * FROM (SELECT {runs.HEAD_COLUMNS}, priority, takes, inputs FROM ripstop_runs
                       WHERE (workflow, created_at, id) {side} (:workflow, :created_at, :id)
                       ORDER BY workflow {order}, created_at {order}, id {order}
                       LIMIT (SELECT {_NEIGHBOURS})) AS {name}"""
    for name, side, order in (("earlier", "<", "DESC"), ("later", ">", "ASC"))
)
_AHEAD = f"""
    SELECT * FROM ({_NEAR}) AS near
    WHERE workflow = :workflow AND version = :version AND queue = :queue AND status = 'queued' AND seat_lane IS NULL
      AND began_at <= {{now}} AND takes < {SUSPECT_AFTER} AND length(inputs) <= {_LONGEST_INPUTS}
      AND ({_RANK}) < (SELECT {_RANK} FROM ripstop_runs WHERE id = :id)
      AND NOT EXISTS (SELECT 1 FROM ripstop_lanes WHERE name = :lane AND seated >= :limit)
    ORDER BY {_RANK}"""
# Runs of one age, such as the children of one advance, go by their tickets.
_JOIN = f"""
    UPDATE ripstop_runs
    SET seat_lane = :lane, seat_rule = :seat_rule, due_at = NULL, in_line_at = {_AGE},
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


@query
def ahead_of(tx: Transaction, head: RunRow, seat: Seat) -> list[RunRow]:
    """The runs that were started around this one, would go before it in a line, and have not asked yet. Best first.

    None if the lane is full, since its line then puts them in order.
    """
    own = {name: getattr(head, name) for name in ("id", "workflow", "version", "queue", "created_at")}
    return tx.all(RunRow, _AHEAD, **own, lane=seat.lane, limit=seat.rule.concurrency)


@transaction
def ask(tx: Transaction, head: RunRow, seat: Seat | None, will_advance: bool = True) -> bool:
    """Whether a run may begin, or begin anew, under this limit. Its seat in any other lane is given up.

    A run that gets its seat is hinted, unless the caller `will_advance` it.
    """
    run = runs.lock(tx, head.id)
    if not _has_yet_to_begin(run, head):
        return run.ended_at is None
    if run.in_line_at is not None:
        return _wait(tx, run)
    if seat is None:
        run_seats.give_up(tx, run)
        return True
    if (run.seat_lane, run.seat_rule) == (seat.lane, seat.rule.text):
        return True
    blocks_others = deadlocks.has_seated_ancestor(tx, run)
    lanes.lock(tx, [run.seat_lane, seat.lane, deadlocks.LANE if blocks_others else None])
    if run.seat_lane != seat.lane:
        run_seats.give_up(tx, run)
    tx.run(_JOIN, id=run.id, lane=seat.lane, seat_rule=seat.rule.text)
    if run.id in run_seats.fill(tx, seat.lane, seat.rule.concurrency, asker=run.id if will_advance else ""):
        return True
    if blocks_others and (holders := deadlocks.find(tx, seat.lane, seat.rule.concurrency)):
        run.seat_lane, run.in_line_at = seat.lane, tx.now
        _fail(tx, run, error_text(UsageError.__name__, _would_hang(run, seat.rule, holders)))
        return False
    return _wait(tx, run)


@transaction
def stay(tx: Transaction, id: str) -> None:
    """Take the due time from a run in line. One that has been seated meanwhile keeps it, and so is taken up again."""
    if (run := runs.lock(tx, id)).in_line_at is not None:
        _wait(tx, run)


@transaction
def refuse(tx: Transaction, head: RunRow, error: str) -> bool:
    """Fail a run whose inputs give no key. False if it has moved on."""
    if is_refused := _has_yet_to_begin(run := runs.lock(tx, head.id), head):
        _fail(tx, run, error)
    return is_refused


def _has_yet_to_begin(run: RunRow, head: RunRow) -> bool:
    return run.ended_at is None and run.seed == head.seed and run.applied < run.start_seq


def _wait(tx: Transaction, run: RunRow) -> bool:
    status = tx.value(str, _WAIT, id=run.id)
    tx.news.bulletins.append(Bulletin(run.id, run.workflow, status, WAITS_FOR_SEAT))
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
