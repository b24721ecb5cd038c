"""Moves steps to their next states. A transition decides on a `Move` for each step, and `apply` writes them all.

Only a claim and the filling of a seat change a step's status elsewhere, because they do not take the run's lock.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypedDict, Unpack

from ripstop.journal.db.dialect import SetStatement, lookup, record_set
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import business_keys, limits, outbox, runs, steps
from ripstop.journal.records import Settled
from ripstop.journal.tables import StepRow
from ripstop.kernel.records import Settlement
from ripstop.kernel.states import SETTLED, StepStatus, Wait

_NEEDS_PERSON = (StepStatus.HELD, StepStatus.IN_DOUBT)
_WAITS = frozenset(Wait)
_IN_RUN = "OVER (PARTITION BY run ORDER BY n)"
_NEXT_SEQ = f"settled + row_number() {_IN_RUN} AS seq, lead(n) {_IN_RUN} IS NULL AS is_last"
_COUNT_SETTLED = """
    UPDATE ripstop_runs SET settled = seq, due_at = CASE WHEN ended_at IS NULL THEN {now} + :grace END
    FROM found WHERE is_last AND id = ANY(ARRAY[run])"""


class Changes(TypedDict, total=False):
    """The columns that a move may set, besides the step's state."""

    input: str
    idempotency_key: str
    request: str | None
    approval_id: str
    role: str | None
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


def is_shared(step: StepRow) -> bool:
    """Whether steps of other runs may wait for this one, so that its move takes more than one statement."""
    return step.seat_lane is not None or step.business_key is not None


class _Written(NamedTuple):
    n: int
    seq: int | None
    now: float
    seed: str
    applied: int
    run_status: str


@cache
def _statement(settles: bool, columns: tuple[str, ...]) -> SetStatement:
    """Locks runs in the order of their ids, and each step after its run. The run's lock gives its steps one order."""
    fields = {"n": "int", **dict.fromkeys(("run", "step", "identity", "was"), "text"), "tried": "int"}
    given = record_set("rows", "given", fields | {name: steps.TYPES[name] for name in columns})
    as_read = """run_id = runs.id AND key = step AND steps.status = was AND attempt = tried
                 AND coalesce(steps.idempotency_key, '') = identity"""
    seq = _NEXT_SEQ if settles else "NULL AS seq"
    settling = "seq = found.seq, settled_at = now, " if settles else ""
    return SetStatement(
        f"""SELECT new.*, coalesce(:now, {{now}}) AS now, seed, applied, runs.status AS run_status, {seq}
            FROM (SELECT * FROM {given} ORDER BY run, n) AS new
            {lookup("runs", "id = run", "id, seed, applied, status, settled")} {lookup("steps", as_read)}""",
        f"""UPDATE ripstop_steps SET {settling}{", ".join(f"{name} = found.{name}" for name in columns)}
            FROM found WHERE run_id = ANY(ARRAY[run]) AND key = step""",
        *[_COUNT_SETTLED] * settles,
        "SELECT n, seq, now, seed, applied, run_status FROM found",
    )


def apply(tx: Transaction, moves: Sequence[Move], *, wake: bool = True) -> dict[int, Settled]:
    """Write the moves, and then what follows from them. Gives the settlements by their moves' indexes.

    Moves that set the same columns share one statement, and settle in the order given.
    A step that has changed its status or attempt since it was read is left alone. A locked one is kept up to date.
    With `wake`, a run that gets a settlement is hinted. Without, the caller advances it, or else the sweeper does.
    """
    changes, alike = [_columns_set_by(move) for move in moves], defaultdict(list)
    for n, (step, state, _, _) in enumerate(moves):
        fence = {"identity": step.idempotency_key or "", "was": step.status, "tried": step.attempt}
        row = {"n": n, "run": step.run_id, "step": step.key, **fence, **changes[n]}
        alike[_statement(state in SETTLED, tuple(changes[n]))].append(row)
    now = tx.now if tx.runs else None  # so that a settlement is no later than the entries that its transaction wrote
    settled, moved = {}, []
    results = [tx.run_set(_Written, sql, rows, now=now, grace=tx.grace) for sql, rows in alike.items()]
    for written in chain(*results):
        step, after, seq = moves[written.n].step, changes[written.n], written.seq
        if seq is not None:
            outcome = after.get("result"), after["error"], after.get("decision", step.decision)
            settlement = Settlement(seq, step.key, step.kind, after["status"], written.now, *outcome)
            settled[written.n] = Settled(settlement, written.seed, written.applied, written.run_status)
        if run := tx.runs.get(step.run_id):  # a batch holds no locks by now, and nothing follows from its moves
            moved.append((step, step.status, step.seated))
            vars(step).update(after, seq=seq)
            run.settled = max(run.settled, seq or 0)
    if moved:
        _follow_up(tx, moved, wake)
    return settled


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


def _follow_up(tx: Transaction, moved: list[tuple[StepRow, str, bool]], wake: bool) -> None:
    """`moved` has each step with the status and seat that it had. This locks lanes, and then keys, each by name."""
    lanes, needs_changed, keyed = {}, [], []
    for step, was, had_seat in moved:
        if step.status == StepStatus.READY and was != StepStatus.READY:
            tx.news.hints.append(steps.hint(step))
        if step.seat_lane is not None and (step.waits_for == Wait.SEAT or (had_seat and not step.seated)):
            lanes[step.seat_lane] = steps.policy_of(step.policy)
        if was != step.status and (was in _NEEDS_PERSON or step.status in _NEEDS_PERSON):
            needs_changed.append(step)
        if step.seq is not None and step.business_key is not None:
            keyed.append(step)
    limits.fill_seats(tx, lanes)
    for id in dict.fromkeys(step.run_id for step in needs_changed):
        runs.refresh_status(tx, tx.runs[id])
    for step in needs_changed:
        if step.status in _NEEDS_PERSON:
            outbox.notify_of_need(tx, tx.runs[step.run_id], step)
    for step in sorted(keyed, key=lambda step: step.business_key or ""):
        business_keys.release(tx, tx.runs[step.run_id], step)
    if wake:
        tx.news.hints += dict.fromkeys(runs.hint(tx.runs[step.run_id]) for step, *_ in moved if step.seq is not None)
