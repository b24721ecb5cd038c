"""Moves steps to their next states. A transition decides on a `Move` for each step, and `apply` writes them all.

Only a claim and the filling of a seat change a step's status elsewhere, because they do not take the run's lock.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypedDict, Unpack

from ripstop.journal.db.dialect import Clause, SetStatement, lookup, with_clauses
from ripstop.journal.db.transactions import HOLD, Transaction
from ripstop.journal.lifecycle import business_keys, outbox, runs, seats, steps
from ripstop.journal.records import Settled
from ripstop.journal.tables import StepRow
from ripstop.kernel.records import Settlement
from ripstop.kernel.states import SETTLED, StepStatus, Wait

_NEEDS_PERSON = (StepStatus.HELD, StepStatus.IN_DOUBT)
_WAITS = frozenset(Wait)
_IN_RUN = "OVER (PARTITION BY run ORDER BY n)"
_NEXT_SEQ = f"settled + row_number() {_IN_RUN} AS seq, lead(n) {_IN_RUN} IS NULL AS is_last"
# A run that is due already keeps its place in line.
_COUNT_SETTLED = """
    UPDATE ripstop_runs
    SET settled = seq, due_at = CASE WHEN ended_at IS NOT NULL THEN NULL
                                     WHEN ripstop_runs.due_at < {now} + :due_in THEN ripstop_runs.due_at
                                     ELSE {now} + :due_in END
    FROM found WHERE is_last AND id = ANY(ARRAY[run])"""


class Changes(TypedDict, total=False):
    """The columns that a move may set, besides the step's state."""

    input: str
    idempotency_key: str
    request: str | None
    approval_id: str
    role: str | None
    escalated_to: str | None
    reminders: str | None
    asked_at: float
    tally: str | None
    decision: str | None
    result: str | None
    error: str | None
    usage: str | None
    failures: int
    crashes: int
    inquiry_crashes: int
    asks: int
    unsure: bool
    withdrawn: bool
    called_until: float
    in_flight_until: float | None
    ask_at: float | None
    expires_at: float | None


class Move(NamedTuple):
    """`step` is the row as it was read. `due_at` is when the sweeper next looks at it."""

    step: StepRow
    state: str  # a StepStatus, or the Wait of a waiting step
    due_at: float | None
    changes: Changes


def to(step: StepRow, state: StepStatus | Wait, due_at: float | None = None, **changes: Unpack[Changes]) -> Move:
    return Move(step, state, due_at, changes)


def stay(step: StepRow, due_at: float | None, **changes: Unpack[Changes]) -> Move:
    return Move(step, step.waits_for or step.status, due_at, changes)


def go_on(tx: Transaction, step: StepRow, **changes: Unpack[Changes]) -> Move:
    """Let a step be claimed, as soon as its concurrency limit allows."""
    if step.seat_lane is not None and not step.seated:
        return Move(step, Wait.SEAT, None, changes)
    return Move(step, StepStatus.READY, tx.now + tx.grace, changes)


class _Moved(NamedTuple):
    """A step, and what it was before its move."""

    step: StepRow
    status: str
    waits_for: str | None
    seated: bool
    due_at: float | None


@cache
def _statement(settles: bool, columns: tuple[str, ...], clauses: tuple[Clause, ...] = ()) -> SetStatement:
    """Locks runs in the order of their ids, and each step after its run. The run's lock gives its steps one order."""
    fields = {"n": "int", **dict.fromkeys(("run", "step", "identity", "was"), "text"), "tried": "int"}
    as_read = """run_id = runs.id AND key = step AND steps.status = was AND attempt = tried
                 AND coalesce(steps.idempotency_key, '') = identity"""
    locked, writes = with_clauses(
        f"""SELECT new.*, seed, tenant, applied, settled, runs.status AS run_status
            FROM (SELECT * FROM <given> ORDER BY run, n) AS new
            {lookup("runs", "id = run", "id, seed, tenant, applied, status, settled")} {lookup("steps", as_read)}""",
        fields | {name: steps.TYPES[name] for name in columns},
        clauses,
    )
    seq = _NEXT_SEQ if settles else "NULL AS seq"
    settling = "seq = found.seq, settled_at = now, " if settles else ""
    result = "n", "seq", "now", "seed", "applied", "run_status", *(seats.PASSED_TO if seats.PASS_ON in clauses else ())
    return SetStatement(
        f"SELECT new.*, coalesce(:now, {{now}}) AS now, {seq} FROM ({locked}) AS new",
        f"""UPDATE ripstop_steps SET {settling}{", ".join(f"{name} = found.{name}" for name in columns)}
            FROM found WHERE run_id = ANY(ARRAY[run]) AND key = step""",
        *[_COUNT_SETTLED] * settles,
        *writes,
        f"SELECT {', '.join(result)} FROM found",
    )


def apply(tx: Transaction, moves: Sequence[Move], *, wake: bool = True) -> dict[int, Settled]:
    """Write the moves, and then what follows from them. Gives the settlements by their moves' indexes.

    Moves that set the same columns share one statement, and settle in the order given.
    A step that has changed its status or attempt since it was read is left alone. A locked one is kept up to date.
    With `wake`, a run that gets a settlement is hinted. Without, the caller advances it, or else the sweeper does.
    A batch has only successes, and its one statement also does what follows for their seats and keys.
    """
    changes, alike = [_columns_set_by(move) for move in moves], defaultdict(list)
    clauses = _clauses_of_batch([move.step for move in moves]) if tx.is_batch else ()
    for n, (step, state, _, _) in enumerate(moves):
        fence = {"identity": step.idempotency_key or "", "was": step.status, "tried": step.attempt}
        if seats.PASS_ON in clauses:
            changes[n]["seated"] = False
            fence |= seats.lane_of(step)
        if business_keys.KEEP_RESULT in clauses:
            fence |= {"business_key": step.business_key, "decision": step.decision, "role": step.role}
        row = {"n": n, "run": step.run_id, "step": step.key, **fence, **changes[n]}
        alike[_statement(state in SETTLED, tuple(changes[n]), clauses)].append(row)
    now = tx.now if tx.runs else None  # so that a settlement is no later than the entries that its transaction wrote
    values = {
        "now": now,
        "due_in": tx.grace if wake else HOLD,
        "grace": tx.grace,
        "key_retention": tx.settings.key_retention,
    }
    settled, moved = {}, []
    for found in chain(*[tx.run_set(dict, sql, rows, **values) for sql, rows in alike.items()]):
        step, after, seq = moves[n := found["n"]].step, changes[n], found["seq"]
        if seq is not None:
            outcome = after.get("result"), after["error"], after.get("decision", step.decision)
            settlement = Settlement(seq, step.key, step.kind, after["status"], found["now"], *outcome)
            settled[n] = Settled(settlement, found["seed"], found["applied"], found["run_status"])
        if found.get("next_key"):
            tx.news.hints.append(seats.next_in(found))
        if run := tx.runs.get(step.run_id):  # a batch holds no locks by now
            moved.append(_Moved(step, step.status, step.waits_for, step.seated, step.due_at))
            vars(step).update(after, seq=seq)
            run.settled = max(run.settled, seq or 0)
    if moved:
        _follow_up(tx, moved, wake)
    return settled


def _clauses_of_batch(succeeded: list[StepRow]) -> tuple[Clause, ...]:
    keys = (business_keys.KEEP_RESULT,) if any(step.business_key is not None for step in succeeded) else ()
    return (seats.LOCK_LANE, *keys, seats.PASS_ON) if any(step.seated for step in succeeded) else keys


def _columns_set_by(move: Move) -> dict[str, Any]:
    """Besides its own changes, a step drops what belonged to the state that it leaves."""
    step, state, due_at, changes = move
    status, waits_for = (StepStatus.WAITING, state) if state in _WAITS else (state, None)
    columns: dict[str, Any] = {"status": status, "waits_for": waits_for, "due_at": due_at, **changes}
    if state in SETTLED:
        columns.setdefault("error", None)
    asking = columns.get("ask_at", step.ask_at) is not None
    if asking and state not in (StepStatus.IN_DOUBT, Wait.RECONCILE):
        columns["ask_at"] = columns["in_flight_until"] = None
    overrunning = state == StepStatus.IN_DOUBT and due_at is not None and not asking
    if step.seated and not (state in (StepStatus.READY, StepStatus.RUNNING) or overrunning):
        columns["seated"] = False
    return columns


def _follow_up(tx: Transaction, moved: list[_Moved], wake: bool) -> None:
    """This locks lanes, and then keys, each by name."""
    limits, needs_changed, keyed, woken = {}, [], [], []
    for step, was, waited_for, had_seat, was_due_at in moved:
        if step.status == StepStatus.READY and was != StepStatus.READY:
            tx.news.hints.append(steps.hint(step))
        if step.seat_lane is not None and (step.waits_for == Wait.SEAT or (had_seat and not step.seated)):
            limits[step.seat_lane] = steps.policy_of(step.policy)
        if was != step.status and (was in _NEEDS_PERSON or step.status in _NEEDS_PERSON):
            needs_changed.append(step)
        if step.seq is not None and step.business_key is not None and waited_for != Wait.KEY:
            keyed.append(step)
        elif step.seq is not None and waited_for == Wait.KEY and was_due_at is not None:
            woken.append(step)
    seats.fill(tx, limits)
    for id in dict.fromkeys(step.run_id for step in needs_changed):
        runs.refresh_status(tx, tx.runs[id])
    outbox.notify_of_needs(tx, [step for step in needs_changed if step.status in _NEEDS_PERSON])
    business_keys.release_all(tx, keyed, woken)
    if wake:
        tx.news.hints += dict.fromkeys(runs.hint(tx.runs[step.run_id]) for step, *_ in moved if step.seq is not None)
