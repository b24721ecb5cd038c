"""Runs a workflow once for every point at which its worker could die."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ripstop.app import App
from ripstop.client import Run
from ripstop.errors import UsageError, suggestion
from ripstop.journal.transactions import Journal
from ripstop.kernel.records import ENDED, RunStatus
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.runtime.worker import Worker
from ripstop.testing.crash_points import Crash, CrashPoints, MortalJournal, mortal_registry
from ripstop.testing.harness import Harness, Inputs
from ripstop.testing.inline_worker import inline_worker

R = TypeVar("R")

NO_CRASH = "no crash"
_FINAL = ENDED | {RunStatus.IN_DOUBT, RunStatus.STUCK}
_MOST_NAMED = 20


def crash_everywhere(
    app: App,
    workflow: Workflow[R] | str,
    inputs: Inputs = None,
    *,
    reset: Callable[[], object],
    check: Callable[[Run[R]], object],
    only: str | None = None,
    **options: Any,
) -> dict[str, str]:
    """Run the workflow once with no crash, then once for each crash point, or for the one named `only`.

    `reset` comes before each round. `check` comes after it, once a new worker has taken the run to its end or into
    doubt; it fails by raising or by returning False. The first failure is raised, with the names of all the points
    that failed. `options` are the harness's. Gives the run's last status, by crash point.
    """
    __tracebackhide__ = True
    if inspect.iscoroutinefunction(reset) or inspect.iscoroutinefunction(check):
        raise UsageError("reset= and check= take plain functions. An async one would never be awaited.")
    with Harness(app, **options) as origin:
        # Every round starts from this one row, so it has the same random numbers and meets the same points.
        queued = origin._queue_run(workflow, inputs, None)

        def play(points: CrashPoints) -> str:
            __tracebackhide__ = True
            reset()
            with _MortalHarness(app, origin, points, **options) as harness:
                status = harness._wait(queued.id, _FINAL)
                if points.fatal is not None and not points.dead:
                    raise AssertionError("The run took a shorter path than with no crash. Does reset= undo everything?")
                if check(Run(harness.client._connection, queued.id, queued._result_shape)) is False:
                    raise AssertionError(f"check= returned False. The run's status is {status}.")
                return status

        return _play_all(play, only)


def _play_all(play: Callable[[CrashPoints], str], only: str | None) -> dict[str, str]:
    __tracebackhide__ = True
    survey = CrashPoints(fatal=None)
    try:
        statuses = {NO_CRASH: play(survey)}
    except BaseException as error:
        error.add_note("This failed with no crash at all.")
        raise
    if only is not None and only not in survey.names:
        raise UsageError(f"There is no crash point {only!r}. {suggestion(only, survey.names)}")

    failures: dict[str, Exception] = {}
    for number, name in enumerate(survey.names):
        try:
            if only in (None, name):
                statuses[name] = play(CrashPoints(fatal=number))
        except BaseException as error:
            error.add_note(f"Crash point: {name}. Run it alone with only={name!r}.")
            if not isinstance(error, Exception):  # such as pytest.fail, or Ctrl-C
                raise
            failures[name] = error
    if failures:
        first = next(iter(failures.values()))
        named = "".join(f"\n  {name}" for name in list(failures)[:_MOST_NAMED])
        first.add_note(f"Failed at {len(failures)} of {len(survey.names)} crash points:{named}")
        raise first
    return statuses


class _MortalHarness(Harness):
    """Its first worker may die, and every message with it. The next one comes when the lease has run out."""

    def __init__(self, app: App, origin: Harness, points: CrashPoints, **options: Any) -> None:
        self._origin, self._points = origin, points
        super().__init__(app, **options)
        self._model = origin._model  # one server for all rounds: LiteLLM is slow to meet a new address

    def _first_image(self) -> bytes:
        return self._origin._scratch.image()

    def _new_worker(self, registry: Registry) -> Worker:
        if self._points.dead:
            return super()._new_worker(registry)
        journal = MortalJournal(Journal(self._journal.database, self._journal.settings, self._tell), self._points)
        return inline_worker(mortal_registry(registry, self._points), journal, self._queue, self._clock)

    def _turn(self) -> bool:
        try:
            return super()._turn()
        except Crash:
            self._clock.now += self._journal.settings.lease
            self._restart()
            return True
