"""Turns what is new in a run's journal into events, causes before their effects and otherwise by time."""

from collections.abc import Iterator
from typing import Any

from ripstop.client.cursor import Cursor
from ripstop.client.info import Event, Usage, moment, shown_inputs
from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Journal, Row
from ripstop.journal.lifecycle.entries import worker_of
from ripstop.journal.reads import events
from ripstop.kernel import codec
from ripstop.kernel.records import error_line
from ripstop.kernel.states import RunStatus, StepStatus


class Reading:
    """One pass, from a cursor to the run's present. The cursor moves just before each event is made."""

    def __init__(self, journal: Journal, cursor: Cursor) -> None:
        if (head := events.head(journal, cursor.run, cursor.status is None)) is None:
            raise NotFound(f"Run {cursor.run} is no longer in the journal.")
        self.run_has_ended = head.ended_at is not None
        self._journal, self._cursor, self._head = journal, cursor, head
        self._running = {step.position: step for step in head.running}

    def running(self) -> Iterator[Row]:
        """The steps under way, once every event has been taken."""
        yield from self._running.values()

    def __iter__(self) -> Iterator[Event]:
        cursor, head = self._cursor, self._head
        if cursor.status is None:
            cursor.status = RunStatus.QUEUED
            yield self._event("run_started", head.created_at, workflow=head.workflow, inputs=shown_inputs(head.inputs))
        for step in events.issued_at(self._journal, head, sorted(cursor.unasked)):
            yield from self._requested(step)
        yield from self._merged()
        for step in self._running.values():
            yield from self._started(step, step.attempt, step.started_at, worker_of(step.holder))
        if head.status != cursor.status:
            cursor.status = head.status
            if self.run_has_ended:
                outcome = {"result": codec.loads(head.result), "error": error_line(head.error)}
                yield self._event("run_ended", head.ended_at, status=head.status, **outcome)
            else:
                yield self._event("status_changed", head.now, status=head.status)

    def _merged(self) -> Iterator[Event]:
        journal, cursor, head = self._journal, self._cursor, self._head
        last_entries, received = (
            events.last_entries(journal, head, cursor.entry),
            events.received(journal, head, cursor.signal),
        )

        def is_issued(step: Row) -> bool:
            return (step.position or 0) <= cursor.position

        def may_settle(step: Row) -> bool:
            told = last_entries.get(step.key, 0) <= cursor.entry and received.get(step.seq, 0) <= cursor.signal
            return told and is_issued(step)

        # Each source has its rows in order, what tells one, and whether all that led to it has been told.
        sources: list[Any] = [
            (events.issued(journal, head, cursor.position), self._issued, lambda step: step.cause <= cursor.seq),
            (events.signals(journal, head, cursor.signal), self._signal, lambda _: True),
            (events.entries(journal, head, cursor.entry), self._entry, is_issued),
            (events.settled(journal, head, cursor.seq), self._settled, may_settle),
        ]
        fronts = {n: row for n, (rows, _, _) in enumerate(sources) if (row := next(rows, None))}
        while fronts:
            first = min(fronts, key=lambda n: (not sources[n][2](fronts[n]), fronts[n].at, n))
            rows, tell, _ = sources[first]
            yield from tell(fronts.pop(first))
            if row := next(rows, None):
                fronts[first] = row

    def _issued(self, step: Row) -> Iterator[Event]:
        self._cursor.position = step.position
        if step.may_be_held:
            self._cursor.unasked.add(step.position)
        given = codec.loads(step.input)
        yield self._event("step_issued", step.at, step, input=given, queue=step.queue, child=step.child_id)
        yield from self._requested(step)

    def _requested(self, step: Row) -> Iterator[Event]:
        if step.was_held:
            self._cursor.unasked.remove(step.position)
            yield self._event(
                "approval_requested",
                step.at,
                step,
                approval=step.approval_id,
                input=codec.loads(step.input),
                question=codec.loads(step.request)["question"],
                reason=codec.loads(step.request).get("reason"),
                role=step.role,
                expires_at=step.expires_at and moment(step.expires_at).isoformat(),
            )

    def _started(self, step: Row, attempt: int, at: float, worker: str | None) -> Iterator[Event]:
        """Told while the attempt runs or, for a reader who comes later, just before its end."""
        if attempt > self._cursor.started.get(step.position, 0):
            self._cursor.started[step.position] = attempt
            yield self._event("step_started", at, step, attempt=attempt, worker=worker)

    def _signal(self, signal: Row) -> Iterator[Event]:
        self._cursor.signal = signal.id
        yield self._event("signal", signal.at, name=signal.name, value=codec.loads(signal.value))

    def _entry(self, entry: Row) -> Iterator[Event]:
        data = codec.loads(entry.data)
        if entry.type == "attempt":
            yield from self._started(entry, data["attempt"], data.pop("started_at"), data["worker"])
            data["error"] = error_line(codec.dumps(data["error"]))
        elif entry.type == "decision":
            del data["at"]  # the event has it
        elif entry.type == "signal_returned":
            del data["signal"]  # a row's id, which only a fork needs
        self._cursor.entry = entry.id
        yield self._event(entry.type, entry.at, entry if entry.key else None, **data)

    def _settled(self, step: Row) -> Iterator[Event]:
        yield from self._started(step, step.attempt, step.started_at, worker_of(step.holder))
        self._cursor.seq = step.seq
        self._cursor.started.pop(step.position, None)
        self._cursor.unasked.discard(step.position)
        self._running.pop(step.position, None)
        yield self._event(
            "step_settled",
            step.at,
            step,
            status=step.status,
            attempts=step.attempt,
            worker=worker_of(step.holder),
            result=codec.loads(step.result),
            error=error_line(step.error),
            unsure=step.status == StepStatus.FAILED and bool(step.unsure),
            usage=step.usage and Usage.total([step.usage]).as_json(),
        )

    def _event(self, type: str, at: float, step: Row | None = None, /, **data: Any) -> Event:
        which = {"kind": step.kind, "name": step.name} if step else {}
        return Event(type, moment(at), step.key if step else None, which | data, self._cursor.dump())
