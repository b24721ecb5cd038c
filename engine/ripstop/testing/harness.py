"""Runs an app on the real journal and the real worker, in the calling thread, on a clock that skips."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self, TypeVar, overload

from ripstop.app import App
from ripstop.client import Client, Run
from ripstop.client.connection import Connection
from ripstop.durations import Duration, seconds
from ripstop.factory.servers import servers_in
from ripstop.journal import due
from ripstop.journal.records import News
from ripstop.journal.transactions import Journal
from ripstop.kernel.records import ENDED, RunStatus
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.runtime.dispatch import Broker
from ripstop.runtime.worker import Worker
from ripstop.testing.inline_worker import JobQueue, inline_worker, outside_event_loop
from ripstop.testing.model_stand_in import ModelStandIn, Scripts
from ripstop.testing.scratch import Clock, Scratch, empty_image
from ripstop.testing.scripted_decisions import Decider, Decisions, Unscripted, no_decision_for

R = TypeVar("R")
Inputs = Mapping[str, Any] | None

START = datetime(2030, 1, 1, tzinfo=UTC)
MAX_JOBS = 20_000


class Harness:
    """An app with a temporary journal of its own. Nothing happens between calls.

    `model` scripts every agent's model, and `decisions` the people. `now` is where the clock starts. One call does
    at most `max_jobs` jobs, so that a workflow that never ends fails its test.
    """

    def __init__(
        self,
        app: App,
        *,
        model: Scripts = (),
        decisions: Decisions | None = None,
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
    def run(self, workflow: Workflow[R], inputs: Inputs = None, *, id: str | None = None) -> R: ...
    @overload
    def run(self, workflow: str, inputs: Inputs = None, *, id: str | None = None) -> Any: ...
    def run(self, workflow: Any, inputs: Inputs = None, *, id: str | None = None) -> Any:
        """The result of a run, skipping time as needed. Raises RunFailed or Unscripted."""
        return self.start(workflow, inputs, id=id).result()

    @overload
    def start(self, workflow: Workflow[R], inputs: Inputs = None, *, id: str | None = None) -> Run[R]: ...
    @overload
    def start(self, workflow: str, inputs: Inputs = None, *, id: str | None = None) -> Run[Any]: ...
    def start(self, workflow: Any, inputs: Inputs = None, *, id: str | None = None) -> Run[Any]:
        """Start a run, and take it as far as it goes with no time passing."""
        run = self._queue_run(workflow, inputs, id)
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

    def _queue_run(self, workflow: Workflow[Any] | str, inputs: Inputs, id: str | None) -> Run[Any]:
        definition = self._registry.workflow(workflow) if isinstance(workflow, str) else workflow
        definition.signature.check(inputs or {})
        return self.client.start(definition, inputs, id=id)

    def _wait(self, id: str, wanted: Collection[str]) -> str:
        """Behind `Run.wait` and `Run.result`. Time never skips past a person whom the test has not scripted."""
        run, self._jobs_left = self.client.get(id), self._max_jobs
        while True:
            self._work_until_idle()
            if (status := run.status()) in ENDED:
                return status
            unscripted, next_time = self._decider.unscripted(), self._next_time()
            mine = [each for each in unscripted if each.run == id]
            if mine or next_time is None or status in (RunStatus.IN_DOUBT, RunStatus.STUCK):
                if status in wanted:
                    return status
                if status in (RunStatus.IN_DOUBT, RunStatus.STUCK):
                    raise Unscripted(run.needs())
                raise no_decision_for((mine or unscripted)[0]) if unscripted else _nothing_comes(run)
            for approval in unscripted:
                if approval.expires_at and approval.expires_at.timestamp() <= next_time:
                    raise no_decision_for(approval)
            self._clock.now = next_time

    def _next_time(self) -> float | None:
        """Whatever waits for a time has a due time in the journal, so nothing here knows what it is."""
        times = [*vars(due.horizon(self._journal)).values(), *self._decider.times()]
        return min((at for at in times if at is not None and at > self._clock.now), default=None)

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
            before = due.horizon(self._journal)
            self._worker.sweeper.sweep()
            moved = self._queue.jobs or due.horizon(self._journal) != before
            return bool(moved or self._decider.decide(self._clock.now))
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
    """To wait for a run is to work on it. A timeout has no meaning here, since no real time is spent waiting."""

    def __init__(self, journal: Journal, broker: Broker, drive: Callable[[str, Collection[str]], str]) -> None:
        self.settings, self.tenant, self.journal, self.broker = journal.settings, None, journal, broker
        self._drive = drive

    def wait_for_status(self, run: str, wanted: Collection[str], deadline: float) -> str:
        return self._drive(run, wanted)


def _nothing_comes(run: Run[Any]) -> Unscripted:
    info = run.info()
    if not info.served:
        return Unscripted(f"Run {run.id} cannot start: the app has no workflow {info.workflow} on queue {info.queue}.")
    waits = ", ".join(f"{step.key} ({step.status})" for step in run.steps() if step.settled_at is None)
    return Unscripted(
        f"Run {run.id} is {info.status}, and nothing will wake it: no timer, expiry or scripted decision is to come. "
        f"It waits for {waits:.500}."
    )
