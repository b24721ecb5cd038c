"""The places where a worker can die, counted as it passes them."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ripstop.journal.db.transactions import Journal, Transaction
from ripstop.journal.reads import audit
from ripstop.kernel.current import current_step
from ripstop.kernel.workflows import Registry
from ripstop.testing.step_code import with_functions

R = TypeVar("R")


class Crash(BaseException):
    """Unwinds the dead worker. Not an Exception, which the worker would handle."""


class CrashPoints:
    """Kills the worker at the point numbered `fatal`. With none, it only learns the points' `names`."""

    def __init__(self, fatal: int | None) -> None:
        self.fatal, self.dead = fatal, False
        self.names: list[str] = []

    def reach(self, name: str) -> None:
        self.refuse_if_dead()
        self.dead = len(self.names) == self.fatal
        self.names.append(name)
        self.refuse_if_dead()

    def refuse_if_dead(self) -> None:
        """Raise Crash again. The performer catches whatever a step raises, so all that it does next must raise too."""
        if self.dead:
            raise Crash


class MortalJournal(Journal):
    """Has a crash point on each side of every commit."""

    def __init__(self, journal: Journal, points: CrashPoints) -> None:
        super().__init__(journal.database, journal.settings, journal.tell)
        self._plain, self._points, self._commits = journal, points, 0

    def attempt(self, work: Callable[[Transaction], R], atomic: bool, writes: bool, cursor: Any = None) -> R:
        points = self._points
        points.refuse_if_dead()
        if not writes:
            return super().attempt(work, atomic, writes, cursor)
        self._commits += 1
        before = self._statuses()
        points.reach(f"before commit {self._commits}")
        result = super().attempt(work, atomic, writes, cursor)
        changes = [f"{name} {status}" for (_, name), status in _changed(before, self._statuses())]
        told = f" ({', '.join(changes[:3])}{', ...' * (len(changes) > 3)})" if changes else ""
        points.names[-1] += told
        points.reach(f"after commit {self._commits}{told}")
        return result

    def _statuses(self) -> dict[tuple[str, str], str]:
        return audit.every_status(self._plain) if self._points.fatal is None else {}


def _changed(
    before: dict[tuple[str, str], str], after: dict[tuple[str, str], str]
) -> list[tuple[tuple[str, str], str]]:
    return [(what, status) for what, status in after.items() if before.get(what) != status]


def mortal_registry(registry: Registry, points: CrashPoints) -> Registry:
    """A copy with a crash point just after each step's function and each reconcile function."""
    mortal = copy.copy(registry)
    mortal.steps = {
        name: with_functions(
            step,
            _mortal(step.code.function, points, "ran"),
            step.code.reconciler and _mortal(step.code.reconciler, points, "was reconciled"),
        )
        for name, step in registry.steps.items()
    }
    return mortal


def _mortal(function: Callable[..., Any], points: CrashPoints, did: str) -> Callable[..., Any]:
    def reach() -> None:
        step = current_step()
        points.reach(f"just after {step.key} {did}" + (f" (attempt {step.attempt})" if step.attempt > 1 else ""))

    async def finish(awaitable: Awaitable[Any]) -> Any:
        try:
            return await awaitable
        finally:
            reach()

    def call(*args: Any, **kwargs: Any) -> Any:
        points.refuse_if_dead()
        result = None
        try:
            result = function(*args, **kwargs)
            return finish(result) if inspect.isawaitable(result) else result
        finally:
            if not inspect.isawaitable(result):
                reach()

    call.__module__ = getattr(function, "__module__", __name__)  # it tells whose step this is
    return call
