"""Turns what is new in a run's journal into events, causes before their effects and otherwise by time."""

from collections.abc import Iterator
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple

from ripstop.client.cursor import Cursor
from ripstop.client.decision_entries import type_and_data
from ripstop.client.info import Event, Usage, key_as_asked, moment, shown_inputs
from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle.entries import worker_of
from ripstop.journal.reads import events
from ripstop.journal.tables.runs import SignalRow, StepRow
from ripstop.kernel import codec, summaries
from ripstop.kernel.decisions import approved_by
from ripstop.kernel.records import error_line, place_of, traceback_of
from ripstop.kernel.states import RunStatus, StepStatus

_OfStep = StepRow | events.Entry
_RETRIED = "retried"  # as a cursor's status it is no run's, so the next one is told, even if the run has failed again


class _Limit(NamedTuple):
    """How far a run had got."""

    position: int
    seq: int
    entry: int
    at: float


class Reading:
    """One pass, from a cursor to the run's present. The cursor moves just before each event is made."""

    def __init__(self, journal: Journal, cursor: Cursor, tracebacks: bool) -> None:
        running, head = events.head(journal, cursor.run, cursor.status is None)
        if head is None:
            raise NotFound(f"Run {cursor.run} is no longer in the journal.")
        self.run_has_ended = head.run.ended_at is not None
        self._journal, self._cursor, self._head = journal, cursor, head
        self._tracebacks = tracebacks
        self._running = {step.position: step for step in running}

    def running(self) -> Iterator[StepRow]:
        """The steps under way, once every event has been taken."""
        yield from self._running.values()

    def __iter__(self) -> Iterator[Event]:
        cursor, run = self._cursor, self._head.run
        if cursor.status is None:
            cursor.status = RunStatus.QUEUED
            given = {"inputs": shown_inputs(run.inputs), "user": run.user_id, "started_by": run.started_by}
            yield self._event("run_started", run.created_at, workflow=run.workflow, **given)
        for step in events.issued_at(self._journal, run.id, sorted(cursor.unasked)):
            yield from self._requested(step)
        for retry in self._retries():  # the next try may use the same keys, so nothing passes a retry
            yield from self._merged(retry._replace(entry=retry.entry - 1))
            yield from self._merged(retry)
        yield from self._merged(_Limit(run.issued, run.settled, self._head.entry, inf))
        for step in self._running.values():
            yield from self._started(step, step.attempt, step.started_at, worker_of(step.holder))
        if run.status != cursor.status:
            cursor.status = run.status
            if run.ended_at is not None:
                outcome = {"result": codec.loads(run.result), "error": error_line(run.error)}
                yield self._event("run_ended", run.ended_at, status=run.status, **outcome)
            else:
                yield self._event("status_changed", self._head.now, status=run.status)

    def _retries(self) -> Iterator[_Limit]:
        cursor, head = self._cursor, self._head
        for entry in events.operations(self._journal, cursor.run, cursor.entry, head.entry) if head.run.retries else ():
            if reached := codec.loads(entry.data).get("reached"):
                yield _Limit(reached[0], reached[1], entry.id or 0, entry.at)

    def _merged(self, limit: _Limit) -> Iterator[Event]:
        journal, cursor, head, run = self._journal, self._cursor, self._head, self._head.run
        last_entries = events.last_entries(journal, run.id, cursor.entry, limit.entry)
        received = events.received(journal, run.id, cursor.signal, head.signal)
        signals = events.signals(journal, run.id, cursor.signal, head.signal)

        def rank_issued(step: StepRow) -> tuple[bool, float]:
            return (step.cause or 0) > cursor.seq, step.created_at

        def rank_entry(entry: events.Entry) -> tuple[bool, float]:
            return (entry.position or 0) > cursor.position, entry.at

        def rank_settled(step: StepRow) -> tuple[bool, float]:
            waits = last_entries.get(step.key, 0) > cursor.entry or received.get(step.seq or 0, 0) > cursor.signal
            return waits or (step.position or 0) > cursor.position, step.settled_at or 0

        # Each source has its rows in order, what turns a row into events, and a row's rank among the sources.
        # A rank is whether some cause of the row has had no event yet, and then the row's time.
        sources: list[Any] = [
            (events.issued(journal, run.id, cursor.position, limit.position), self._issued, rank_issued),
            (takewhile(lambda it: it.sent_at <= limit.at, signals), self._signal, lambda it: (False, it.sent_at)),
            (events.entries(journal, run.id, cursor.entry, limit.entry), self._entry, rank_entry),
            (events.settled(journal, run.id, cursor.seq, limit.seq), self._settled, rank_settled),
        ]
        fronts = {n: row for n, (rows, _, _) in enumerate(sources) if (row := next(rows, None))}
        while fronts:
            first = min(fronts, key=lambda n: (sources[n][2](fronts[n]), n))
            rows, events_of, _ = sources[first]
            yield from events_of(fronts.pop(first))
            if row := next(rows, None):
                fronts[first] = row

    def _issued(self, step: StepRow) -> Iterator[Event]:
        self._cursor.position = step.position or 0
        # Until a step has its business key, it is not known whether an earlier call with that key will get it held.
        if step.approval_id or (step.standby and step.waits_for == "key"):
            self._cursor.unasked.add(self._cursor.position)
        given = codec.loads(step.input)
        yield self._event("step_issued", step.created_at, step, input=given, queue=step.queue, child=step.child_id)
        yield from self._requested(step)

    def _requested(self, step: StepRow) -> Iterator[Event]:
        """A step with a business key asks for approval only once it has the key, and never if it reuses an outcome."""
        reused = step.business_key is not None and not step.attempt and step.status in ("succeeded", "failed")
        if step.approval_id and step.waits_for != "key" and not reused:
            self._cursor.unasked.remove(step.position or 0)
            request, given = codec.loads(step.request), codec.loads(step.input)
            yield self._event(
                "approval_requested",
                step.created_at,
                step,
                approval=step.approval_id,
                input=given,
                question=request["question"] or None,
                reason=request.get("reason"),
                role=request["role"],
                approvers=request.get("approvers", 1),
                summary=request.get("summary") and summaries.fill(request["summary"], given),
                expires_at=step.expires_at and moment(step.expires_at).isoformat(),
            )

    def _started(self, step: _OfStep, attempt: int, at: float | None, worker: str | None) -> Iterator[Event]:
        """The event comes while the attempt runs or, for a reader who comes later, just before the attempt's end."""
        if attempt > self._cursor.started.get(position := step.position or 0, 0):
            self._cursor.started[position] = attempt
            yield self._event("step_started", at or 0, step, attempt=attempt, worker=worker)

    def _signal(self, signal: SignalRow) -> Iterator[Event]:
        self._cursor.signal = signal.id
        yield self._event("signal", signal.sent_at, name=signal.name, value=codec.loads(signal.value))

    def _entry(self, entry: events.Entry) -> Iterator[Event]:
        type, data = type_and_data(self._journal, self._cursor.run, entry)
        if entry.type == "attempt":
            yield from self._started(entry, data["attempt"], data.pop("started_at"), data["worker"])
            data |= self._failure(data["error"])
        elif entry.type == "operation" and data["operation"] == "retry":
            self._cursor.status = _RETRIED
            data.pop("reached", None)
            data |= self._failure(data["error"])
        elif type in ("decision", "partial_approval"):
            del data["at"]  # the event has it
        elif entry.type == "signal_returned":
            del data["signal"]  # a row's id, which only a fork needs
        self._cursor.entry = entry.id
        yield self._event(type, entry.at, entry if entry.key else None, **data)

    def _failure(self, error: dict[str, Any] | None) -> dict[str, str | None]:
        stored = codec.dumps(error)
        shown = stored if self._tracebacks else None
        return {"error": error_line(stored), "place": place_of(shown), "traceback": traceback_of(shown)}

    def _settled(self, step: StepRow) -> Iterator[Event]:
        yield from self._started(step, step.attempt, step.started_at, worker_of(step.holder))
        self._cursor.seq = step.seq or 0
        self._cursor.started.pop(step.position or 0, None)
        self._cursor.unasked.discard(step.position)
        self._running.pop(step.position, None)
        yield self._event(
            "step_settled",
            step.settled_at or 0,
            step,
            status=step.status,
            attempts=step.attempt,
            worker=worker_of(step.holder),
            result=codec.loads(step.result),
            error=error_line(step.error),
            unsure=step.status == StepStatus.FAILED and bool(step.unsure),
            approved_by=approved_by(codec.loads(step.decision)),
            usage=step.usage and Usage.total([step.usage]).as_json(),
        )

    def _event(self, type: str, at: float, step: _OfStep | None = None, /, **data: Any) -> Event:
        which = {"kind": step.kind, "name": step.name} if step else {}
        # A step keeps one key in all its events, though a retry may rename it between two of them.
        key = key_as_asked(step.key) if step and step.key else None
        if step and key != step.key:
            which["superseded_as"] = step.key
        return Event(type, moment(at), key, which | data, self._cursor.dump())
