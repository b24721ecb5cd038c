"""Signals: kept until a workflow receives them, and then delivered once, in the order they came."""

from collections import defaultdict
from typing import Any

from ripstop.errors import Conflict
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import entries, moves, runs, steps
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.runs import EntryRow, SignalRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import folded
from ripstop.kernel.records import Advance, Declined, Kind
from ripstop.kernel.states import StepStatus

MOST_UNRECEIVED = 10_000

_SENT = "SELECT id FROM ripstop_signals WHERE run_id = :run AND name = :name AND dedup = :dedup"
_UNRECEIVED = "SELECT count(*) AS n FROM ripstop_signals WHERE run_id = :run AND seq IS NULL"
_KEPT = "SELECT DISTINCT name FROM ripstop_signals WHERE run_id = :run AND name IN :names AND seq IS NULL"
_RECEIVER = """
    SELECT key, request FROM ripstop_steps WHERE run_id = :run AND name = :name AND waits_for = 'signal'
    ORDER BY position LIMIT 1"""
_TAKEN = "SELECT id FROM ripstop_signals WHERE run_id = :run AND seq = :seq ORDER BY id DESC LIMIT 1"
# A fork is younger than the steps that it keeps, and its timeouts begin afresh.
_BEGAN = """
    SELECT CASE WHEN steps.created_at > runs.created_at THEN steps.created_at ELSE runs.created_at END AS began
    FROM ripstop_steps AS steps JOIN ripstop_runs AS runs ON id = run_id WHERE run_id = :run AND key = :key"""
_KEEP_TIMEOUT = "UPDATE ripstop_steps SET due_at = :due_at WHERE run_id = :run AND key = :key AND seq IS NULL"
_RECEIVED = "SELECT id, seq FROM ripstop_signals WHERE run_id = :run AND seq IS NOT NULL"
_RETURNED = "SELECT step, data FROM ripstop_entries WHERE run_id = :run AND kind = 'signal_returned'"
_HAND_TO = "UPDATE ripstop_signals SET seq = :seq WHERE id = :id"
_COPY = """
    INSERT INTO ripstop_signals (run_id, name, dedup, value, seq, sent_at, sent_by)
    SELECT :fork, name, dedup, value, :seq, sent_at, sent_by FROM ripstop_signals WHERE id = :id RETURNING id"""


@transaction
def send(tx: Transaction, id: str, name: str, value: str, dedup: str, by: str | None = None) -> bool:
    """False if the run already has a signal of this name with this `dedup`."""
    run = runs.lock(tx, id)
    lookups.read_and_check(tx, dedup)
    mine = {"run": id, "name": name, "dedup": dedup}
    if tx.exists(_SENT, **mine):
        return False
    if run.ended_at is not None:
        raise Conflict(f"Run {id} has ended ({run.status}), so it cannot receive the signal {name}.")
    if tx.value(int, _UNRECEIVED, run=id) >= MOST_UNRECEIVED:
        raise Conflict(f"Run {id} has {MOST_UNRECEIVED:,} signals that it has not received. Wait for it to catch up.")
    tx.run(
        """INSERT INTO ripstop_signals (run_id, name, dedup, value, sent_at, sent_by)
           VALUES (:run, :name, :dedup, :value, {now}, :sent_by)""",
        **mine,
        value=value,
        sent_by=by and folded(by),
    )
    _deliver(tx, run, name, wake=True)
    return True


@query
def awaited_schema(tx: Transaction, id: str, name: str, dedup: str) -> dict[str, Any] | None:
    """The JSON Schema of the receive that would take this signal now. None if there is none, or for a repeat."""
    receiver = tx.first(StepRow, _RECEIVER, run=id, name=name)
    if receiver is None or receiver.request is None or tx.exists(_SENT, run=id, name=name, dedup=dedup):
        return None
    return dict(codec.loads(receiver.request)["schema"])


def apply(tx: Transaction, run: RunRow, advance: Advance) -> None:
    """Call it once the advance's steps are stored and withdrawn. Signals go back first, to keep their order."""
    names = [_decline(tx, run, each) for each in advance.declined]
    for command in advance.commands:
        if command.kind == Kind.RECEIVE:
            names.append(command.name)
            if command.renews and command.delay is not None:
                began = tx.value(float, _BEGAN, run=run.id, key=command.renews)
                tx.run(_KEEP_TIMEOUT, run=run.id, key=command.key, due_at=began + command.delay)
    wanted = list(dict.fromkeys(filter(None, names)))
    kept = set(tx.column(str, _KEPT, run=run.id, names=wanted) if len(wanted) > 1 else wanted)
    for name in filter(kept.__contains__, wanted):
        while _deliver(tx, run, name, wake=False):
            pass


def _decline(tx: Transaction, run: RunRow, declined: Declined) -> str | None:
    """Gives the signal's name, if one went back."""
    step = steps.lock(tx, run, declined.key)
    if declined.problem is not None:
        entries.append(tx, run.id, step.key, "signal_set_aside", problem=declined.problem)
    elif step.status == StepStatus.SUCCEEDED and (signal := tx.first(SignalRow, _TAKEN, run=run.id, seq=step.seq)):
        tx.run(_HAND_TO, id=signal.id, seq=None)
        entries.append(tx, run.id, step.key, "signal_returned", signal=signal.id)
        return step.name
    return None


def _deliver(tx: Transaction, run: RunRow, name: str, wake: bool) -> bool:
    """Settle the first step that waits for a signal of this name with the oldest one, if there are both."""
    signal = tx.first(
        SignalRow,
        """SELECT id, value FROM ripstop_signals WHERE run_id = :run AND name = :name AND seq IS NULL
           ORDER BY id LIMIT 1""",
        run=run.id,
        name=name,
    )
    if signal is None or (receiver := tx.first(StepRow, _RECEIVER, run=run.id, name=name)) is None:
        return False
    moves.apply(tx, [moves.to(steps.lock(tx, run, receiver.key), StepStatus.SUCCEEDED, result=signal.value)], wake=wake)
    tx.run(_HAND_TO, id=signal.id, seq=run.settled)
    return True


def put_back(tx: Transaction, run: RunRow, after: int) -> None:
    """Signals that were delivered after the workflow had chosen to continue as new belong to its next generation."""
    tx.run("UPDATE ripstop_signals SET seq = NULL WHERE run_id = :run AND seq > :after", run=run.id, after=after)


def rewind(tx: Transaction, id: str, kept: list[StepRow], dropped: list[StepRow]) -> None:
    """For a retry: signals go back from the `dropped` steps, and stay with the last of the `kept` that took them."""
    if not any(step.kind == Kind.RECEIVE for step in (*kept, *dropped)):
        return
    takers = _takers(tx, id, kept)
    for signal in _takers(tx, id, dropped).keys() - takers.keys():
        tx.run(_HAND_TO, id=signal, seq=None)
    held = {signal.id: signal.seq for signal in tx.all(SignalRow, _RECEIVED, run=id)}
    for signal, (*_, last) in takers.items():
        if held.get(signal) != last.seq:  # a replay puts it back again, if the workflow does so before the failure
            tx.run(_HAND_TO, id=signal, seq=last.seq)


def taken_again(tx: Transaction, id: str, kept: list[StepRow], after: int) -> set[str]:
    """The steps that got a signal from an earlier one after that seq. In a fork, the earlier one may hold on to it."""
    return {step.key for _, *later in _takers(tx, id, kept).values() for step in later if (step.seq or 0) > after}


def copy_received(tx: Transaction, id: str, fork: str, kept: list[StepRow], seqs: dict[int, int]) -> None:
    """Give a fork the signals that its kept steps took, so that it can put them back. `seqs` maps old to new."""
    for signal, (*earlier, last) in sorted(_takers(tx, id, kept).items()):
        copy = tx.one(SignalRow, _COPY, id=signal, fork=fork, seq=seqs[last.seq or 0])
        for step in earlier:  # for a fork of the fork
            entries.append(tx, fork, step.key, "signal_returned", signal=copy.id)


def _takers(tx: Transaction, id: str, among: list[StepRow]) -> dict[int, list[StepRow]]:
    """By a signal's id, the steps that took it in turn."""
    returned = {entry.step: codec.loads(entry.data)["signal"] for entry in tx.all(EntryRow, _RETURNED, run=id)}
    held = {signal.seq: signal.id for signal in tx.all(SignalRow, _RECEIVED, run=id)}
    takers = defaultdict(list)
    for step in sorted((step for step in among if step.seq), key=lambda step: step.seq or 0):
        if signal := held.get(step.seq) or returned.get(step.key):
            takers[signal].append(step)
    return takers
