"""Runs an app on the real journal and the real worker, in the calling thread, on a clock that skips."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self, TypeVar, Unpack, overload

from ripstop.app import App
from ripstop.base.durations import Duration, seconds
from ripstop.client import Client, Run
from ripstop.client.connection import Connection
from ripstop.client.starting import StartOptions
from ripstop.factory.servers import servers_in
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import audit, views
from ripstop.journal.records import News
from ripstop.kernel.states import ENDED, RunStatus, StepStatus
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.runtime.dispatch import Broker
from ripstop.runtime.worker import Worker
from ripstop.testing.inline_worker import JobQueue, inline_worker, outside_event_loop
from ripstop.testing.model_stand_in import ModelStandIn, Scripts
from ripstop.testing.scratch import Clock, Scratch, empty_image
from ripstop.testing.scripted_decisions import Decider, Decisions, Unscripted, no_decision_for
from ripstop.testing.scripted_signals import Sender, Signals

R = TypeVar("R")
Inputs = Mapping[str, Any] | None

START = datetime(2030, 1, 1, tzinfo=UTC)
MAX_JOBS = 20_000
_PATIENCE = 3600.0  # seconds for which a wait goes on asking a reconcile function that fails
_ENDLESS = ("schedules", "next_tick", "held")  # a held step is due for its reminders, and not only at its expiry


class Harness:
    """An app with a temporary journal of its own. Nothing happens between calls.

    `model` scripts every agent's model, `decisions` the people, and `signals` what `ctx.receive` gets. `now` is where
    the clock starts. One call does at most `max_jobs` jobs, so that a workflow that never ends fails its test.
    """

    def __init__(
        self,
        app: App,
        *,
        model: Scripts = (),
        decisions: Decisions | None = None,
        signals: Signals | None = None,
        now: datetime = START,
        max_jobs: int = MAX_JOBS,
    ) -> None:
        app.registry.check()
        self._registry, self._max_jobs, self._jobs_left = app.registry, max_jobs, max_jobs
        self._clock, self._queue, self._cleanup = Clock(now.timestamp()), JobQueue(), ExitStack()
        self._scratch = Scratch(self._clock, self._first_image())
        self._cleanup.callback(self._scratch.close)
        settings = replace(app.settings, database_url=self._scratch.database.url, broker_url=None)
        self._journal = Journal(self._scratch.database, settings, self._tell)
        self.client = Client._from_connection(_DrivingConnection(self._journal, self._queue, self._wait))
        self.client._connection.servers = servers_in(app.registry)
        self._decider = Decider(decisions or {}, self.client)
        self._sender = Sender(signals or {}, self.client, self._journal)
        self._model = ModelStandIn(model, self._cleanup)
        self._worker = self._new_worker(self._registry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._worker.stop()
        self._cleanup.close()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._clock.now, UTC)

    @property
    def model_requests(self) -> list[dict[str, Any]]:
        """Every request that the scripted model got, as sent."""
        return self._model.requests

    @overload
    def run(self, workflow: Workflow[R], inputs: Inputs = None, **options: Unpack[StartOptions]) -> R: ...
    @overload
    def run(self, workflow: str, inputs: Inputs = None, **options: Unpack[StartOptions]) -> Any: ...
    def run(self, workflow: Any, inputs: Inputs = None, **options: Unpack[StartOptions]) -> Any:
        """The result of a run, skipping time as needed. Raises RunFailed or Unscripted."""
        return self.start(workflow, inputs, **options).result()

    @overload
    def start(self, workflow: Workflow[R], inputs: Inputs = None, **options: Unpack[StartOptions]) -> Run[R]: ...
    @overload
    def start(self, workflow: str, inputs: Inputs = None, **options: Unpack[StartOptions]) -> Run[Any]: ...
    def start(self, workflow: Any, inputs: Inputs = None, **options: Unpack[StartOptions]) -> Run[Any]:
        """Start a run, and take it as far as it goes with no time passing. `options` are those of `Client.start`."""
        run = self._queue_run(workflow, inputs, **options)
        self.work()
        return run

    def work(self) -> None:
        """Do all that can be done with no time passing."""
        self.skip(0)

    def skip(self, duration: Duration) -> None:
        """Let time pass. What falls due on the way happens at its own time."""
        end, self._jobs_left = self._clock.now + seconds(duration), self._max_jobs
        while True:
            self._work_until_idle()
            if self._clock.now >= end:
                return
            self._clock.now = min(self._next_time() or end, end)

    def deploy(self, app: App) -> None:
        """Replace the worker by one with this app's code, on the same journal."""
        self._registry = app.registry
        self.client._connection.servers = servers_in(app.registry)
        self._restart()

    def _queue_run(self, workflow: Workflow[Any] | str, inputs: Inputs, **options: Unpack[StartOptions]) -> Run[Any]:
        definition = self._registry.workflow(workflow) if isinstance(workflow, str) else workflow
        definition.signature.check(inputs or {})
        return self.client.start(definition, inputs, **options)

    def _wait(self, id: str, wanted: Collection[str]) -> str:
        """What `Run.wait` and `Run.result` do in a harness."""
        status, obstacle = self._drive(id)
        if obstacle and status not in wanted:
            raise obstacle
        return status

    def _drive(self, id: str) -> tuple[str, Unscripted | None]:
        """Take a run as far as it goes. Gives its status and, unless it has ended, what stands in its way.

        Time never skips past a person whom the test has not scripted.
        """
        run, self._jobs_left, patience = self.client.get(id), self._max_jobs, _Patience(self._journal)
        while True:
            self._work_until_idle()
            if (status := run.status()) in ENDED:
                return status, None
            finding_out = patience.lasts(self._clock.now)
            if status == RunStatus.STUCK or (status == RunStatus.IN_DOUBT and not finding_out):
                return status, self._needs_person(run)
            unscripted = self._decider.unscripted()
            if mine := [each for each in unscripted if each.run == id]:
                return status, no_decision_for(mine[0])
            # Ticks, reminders and the asking of a failing reconcile function go on for ever, so none is waited for.
            given_up = () if finding_out else ("inquiries",)
            awaited = self._next_time(ignoring=(*given_up, *_ENDLESS)) or self._decider.expiries()
            if not awaited or (next_time := self._next_time(ignoring=given_up)) is None:
                return status, no_decision_for(unscripted[0]) if unscripted else self._nothing_comes(run)
            for approval in unscripted:
                if approval.expires_at and approval.expires_at.timestamp() <= next_time:
                    raise no_decision_for(approval)
            self._clock.now = next_time

    def _needs_person(self, run: Run[Any]) -> Unscripted:
        error = Unscripted(run.needs())
        asked = audit.awaiting_reconcile(self._journal)
        if run.status() != RunStatus.STUCK and any(step.status == StepStatus.IN_DOUBT for step in asked):
            error.add_note("A reconcile function has failed for an hour. If it recovers later, skip() that long.")
        return error

    def _nothing_comes(self, run: Run[Any]) -> Unscripted:
        info = run.info()
        if info.waits_for:
            return Unscripted(f"{run.needs()} No timer, expiry or scripted decision is to come that would free one.")
        if not info.served:
            return Unscripted(
                f"Run {run.id} cannot start: the app has no workflow {info.workflow} on queue {info.queue}."
            )
        if views.descendants_with(self._journal, run.id, [RunStatus.IN_DOUBT, RunStatus.STUCK], 1):
            return self._needs_person(run)
        open_steps = ", ".join(f"{step.key} ({step.status})" for step in run.steps() if step.settled_at is None)
        return self._sender.unscripted(run.id) or Unscripted(
            f"Run {run.id} is {info.status}, and nothing will wake it: no timer, expiry or scripted decision is to "
            f"come. It waits for {open_steps:.500}."
        )

    def _next_time(self, ignoring: Collection[str] = ()) -> float | None:
        """The next due time. Everything that waits for a time has one in the journal, so no kind needs its own case."""
        times = [at for name, at in self._worker.sweeper.due_times().items() if name not in ignoring]
        return min((at for at in times + self._scripted_times() if at and at > self._clock.now), default=None)

    def _scripted_times(self) -> list[float]:
        return self._decider.times() + self._sender.times()

    def _play_scripts(self) -> bool:
        """Do what people and senders of signals do now. Gives whether there was anything."""
        return self._decider.decide(self._clock.now) or self._sender.send(self._clock.now)

    def _work_until_idle(self) -> None:
        with outside_event_loop():
            while self._turn():
                self._jobs_left -= 1
                if self._jobs_left < 0:
                    raise Unscripted(
                        f"The work has not ended after {self._max_jobs:,} jobs, at {self.now:%Y-%m-%d %H:%M}. "
                        "Drive a workflow that never ends with start() and skip(), or raise max_jobs."
                    )

    def _turn(self) -> bool:
        """Do the next thing, if there is one."""
        if not self._queue.jobs:
            before = self._worker.sweeper.due_times()
            self._worker.sweeper.sweep()
            moved = self._queue.jobs or self._worker.sweeper.due_times() != before
            return bool(moved or self._play_scripts())
        job = self._queue.jobs.popleft()
        with self._model.during(job.hint):
            if successor := self._worker.work(job).successor:
                self._queue.deliver(successor)
        return True

    def _tell(self, news: News) -> None:
        self._queue.publish(news.hints)

    def _restart(self) -> None:
        self._worker.stop()
        self._queue.jobs.clear()
        self._worker = self._new_worker(self._registry)

    def _first_image(self) -> bytes:
        return empty_image()

    def _new_worker(self, registry: Registry) -> Worker:
        journal = Journal(self._journal.database, self._journal.settings, self._tell)
        return inline_worker(registry, journal, self._queue, self._clock)


class _DrivingConnection(Connection):
    """Works on a run instead of waiting for it. A timeout is ignored, since no real time is spent waiting."""

    def __init__(self, journal: Journal, broker: Broker, drive: Callable[[str, Collection[str]], str]) -> None:
        self.settings, self.tenant, self.journal, self.broker = journal.settings, None, journal, broker
        self._drive, self.declared_servers = drive, set()

    def wait_for_status(self, run: str, wanted: Collection[str], deadline: float) -> str:
        return self._drive(run, wanted)


class _Patience:
    """Whether the engine is still finding out what became of some step, by asking its reconcile function."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._failing_since: dict[tuple[str, str, int], float] = {}

    def lasts(self, now: float) -> bool:
        asked = audit.awaiting_reconcile(self._journal)
        failing = [(step.run_id, step.key, step.attempt) for step in asked if step.status == StepStatus.IN_DOUBT]
        self._failing_since = {step: self._failing_since.get(step, now) for step in failing}
        return len(asked) > sum(now - since >= _PATIENCE for since in self._failing_since.values())
