"""Runs a workflow once for every point at which its worker could die or the receiver of an effect could misbehave."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from ripstop.app import App
from ripstop.client import Run
from ripstop.errors import UsageError, suggestion
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import audit, views
from ripstop.kernel.states import ENDED, RunStatus
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.runtime.worker import Worker
from ripstop.testing.crash_points import Crash, CrashPoints, MortalJournal, mortal_registry
from ripstop.testing.harness import Harness, Inputs
from ripstop.testing.inline_worker import inline_worker
from ripstop.testing.receiver_faults import FaultPoint, Receiver

R = TypeVar("R")
Point = int | FaultPoint  # a crash point is known by its number

NO_CRASH = "no crash"
_FAULTS = ("crash", "late", "garbage", "down")
_FINAL = ENDED | {RunStatus.IN_DOUBT, RunStatus.STUCK}
_MOST_NAMED = 20
_ASKS_TRIED = 2


def crash_everywhere(
    app: App,
    workflow: Workflow[R] | str,
    inputs: Inputs = None,
    *,
    reset: Callable[[], object],
    check: Callable[[Run[R]], object],
    only: str | None = None,
    faults: str | Iterable[str] = _FAULTS,
    **options: Any,
) -> dict[str, str]:
    """Run the workflow once with no fault, then once for each point, or for the one named `only`.

    At a point the worker dies ("crash"), or the receiver of an effect books "late", answers "garbage" or is "down".
    `faults` chooses among these. `reset` comes before each round. `check` comes after it, once the run has ended or
    only a person can end its doubt; it fails by raising or by returning False. The first failure is raised, with the
    names of all the points that failed. `options` are the harness's. Gives the run's last status, by point.
    """
    __tracebackhide__ = True
    if inspect.iscoroutinefunction(reset) or inspect.iscoroutinefunction(check):
        raise UsageError("reset= and check= take plain functions. An async one would never be awaited.")
    chosen = _chosen(faults)
    with Harness(app, **options) as origin:
        # Every round starts from this one row, so it has the same random numbers and meets the same points.
        queued = origin._queue_run(workflow, inputs)

        def play(point: Point | None) -> tuple[str, dict[str, Point]]:
            __tracebackhide__ = True
            reset()
            with _Round(app, origin, point, **options) as harness:
                status, passed = harness.finish(queued.id), harness.points(chosen)
                if check(Run(harness.client._connection, queued.id, queued._result_shape)) is False:
                    raise AssertionError(f"check= returned False. The run's status is {status}.")
                return status, passed

        return _play_all(play, only)


def _chosen(faults: str | Iterable[str]) -> set[str]:
    words = faults.replace(",", " ").split() if isinstance(faults, str) else faults
    chosen = {str(word).strip().lower() for word in words} if isinstance(words, Iterable) else set()
    if not chosen or not chosen <= set(_FAULTS):
        raise UsageError(f"faults= is {faults!r:.80}. Write one or more of: {', '.join(_FAULTS)}.")
    return chosen


def _play_all(play: Callable[[Point | None], tuple[str, dict[str, Point]]], only: str | None) -> dict[str, str]:
    __tracebackhide__ = True
    statuses: dict[str, str] = {}
    try:
        statuses[NO_CRASH], points = play(None)
    except BaseException as error:
        error.add_note("This failed with no crash at all.")
        raise
    if only is not None and only not in points:
        raise UsageError(f"There is no crash point {only!r}. {suggestion(only, points)}")

    failures: dict[str, Exception] = {}
    for name in points if only is None else [only]:
        try:
            statuses[name], _ = play(points[name])
        except BaseException as error:
            error.add_note(f"Crash point: {name}. Run it alone with only={name!r}.")
            if not isinstance(error, Exception):  # such as pytest.fail, or Ctrl-C
                raise
            failures[name] = error
    if failures:
        first = next(iter(failures.values()))
        named = "".join(f"\n  {name}" for name in list(failures)[:_MOST_NAMED])
        first.add_note(f"Failed at {len(failures)} of {len(points)} crash points:{named}")
        raise first
    return statuses


class _Round(Harness):
    """Has one fault, at `point`. A crash loses all messages, and the next worker starts after the lease."""

    def __init__(self, app: App, origin: Harness, point: Point | None, **options: Any) -> None:
        self._origin, self._point = origin, point
        self._crash_points = CrashPoints(point if isinstance(point, int) else None)
        self._receiver = Receiver(point if isinstance(point, FaultPoint) else None, lambda: self._clock.now)
        self._repeats: set[int] = set()  # crash points that are like earlier ones
        super().__init__(app, **options)
        self._model = origin._model  # one server for all rounds: LiteLLM is slow on a new address

    def finish(self, id: str) -> str:
        """Take the run as far as it goes without a person. Gives its status, or a descendant's doubt."""
        status, obstacle = self._drive(id)
        if (lands_at := self._receiver.lands_at) is not None:  # the receiver does not know that the run is over
            self.skip(lands_at - self._clock.now)
            status, obstacle = self._drive(id)
        if obstacle and status not in _FINAL:
            if not views.descendants_with(self._journal, id, [RunStatus.IN_DOUBT], 1):
                raise obstacle
            status = RunStatus.IN_DOUBT.value
        if self._point is not None and not (self._crash_points.dead or self._receiver.struck):
            raise AssertionError("The run took a shorter path than with no crash. Does reset= undo everything?")
        return status

    def points(self, faults: Collection[str]) -> dict[str, Point]:
        """The points passed so far, by name. Steps of different runs may have one key, so repeats are numbered."""
        passed: list[tuple[str, Point]] = []
        if "crash" in faults:
            passed += [(name, n) for n, name in enumerate(self._crash_points.names) if n not in self._repeats]
        passed += [(each.name, each) for each in self._receiver.points if each.fault.word in faults]
        named: dict[str, Point] = {}
        seen: Counter[str] = Counter()
        for name, point in passed:
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} [{seen[name]}]"] = point
        return named

    def _first_image(self) -> bytes:
        return self._origin._scratch.image()

    def _new_worker(self, registry: Registry) -> Worker:
        if self._crash_points.dead or isinstance(self._point, FaultPoint):
            worker = super()._new_worker(registry)
        else:
            plain = Journal(self._journal.database, self._journal.settings, self._tell)
            journal, mortal = MortalJournal(plain, self._crash_points), mortal_registry(registry, self._crash_points)
            worker = inline_worker(mortal, journal, self._queue, self._clock)
        worker.perform = self._receiver.perform
        return worker

    def _scripted_times(self) -> list[float]:
        lands_at = self._receiver.lands_at
        return super()._scripted_times() + ([] if lands_at is None else [lands_at])

    def _turn(self) -> bool:
        if self._point is None:
            return self._survey_turn()
        try:
            return self._receiver.land() or super()._turn()
        except Crash:
            self._go_without_worker(until=self._clock.now + self._journal.settings.lease)
            self._restart()
            return True

    def _survey_turn(self) -> bool:
        """A long `in_flight` has reconcile asked hundreds of times. Only the first asks and the last differ."""
        may_ask = not self._queue.jobs or self._queue.jobs[0].hint.inquiry
        asks = min((step.asks for step in audit.awaiting_reconcile(self._journal)), default=0) if may_ask else 0
        if asks < _ASKS_TRIED:
            return super()._turn()
        first, before = len(self._crash_points.names), self._standing()
        turned = super()._turn()
        if self._standing() == before:
            self._repeats.update(range(first, len(self._crash_points.names)))
        return turned

    def _standing(self) -> object:
        asked = {(step.run_id, step.key, step.status) for step in audit.awaiting_reconcile(self._journal)}
        return asked, audit.every_status(self._journal)

    def _go_without_worker(self, until: float) -> None:
        """With no worker, decisions and signals still come on time, or a crash would make a short wait expire."""
        while self._clock.now < until:
            if not self._play_scripts():
                self._clock.now = min([until, *(at for at in self._scripted_times() if at > self._clock.now)])
