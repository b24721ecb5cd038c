"""Tells someone who follows a run why a step with an unknown outcome is taking so long."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ripstop.cli import wording
from ripstop.client import Event, Run, StepInfo

LOOK_EVERY = 0.25
_WORTH_TELLING = 0.5  # seconds; most lookups are over sooner
_PATIENCE = 10.0  # seconds, for a wait that may never end
_ENDS_IN_TIME = ("reconcile", "in_flight")
_MOST_TOLD = 3


@dataclass
class _Wait:
    run: str
    step: StepInfo
    waits_for: str
    began: float
    told: bool = False


class Doubts:
    """Polls the runs that have a step with an unknown outcome, since no event says what such a step waits for."""

    def __init__(self) -> None:
        self._runs: dict[str, Run[Any]] = {}
        self._waits: dict[tuple[str, str, int, str], _Wait] = {}
        self._looked_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._runs)

    def note(self, run: Run[Any], events: Iterable[Event]) -> None:
        if any(event.type == "attempt" and event.data["outcome"] in ("unknown", "crashed") for event in events):
            self._runs[run.id], self._looked_at = run, 0.0

    def news(self) -> list[str]:
        """Lines about the waits that were not reported yet. The run's status already reports a wait for a person."""
        if (now := time.monotonic()) - self._looked_at < LOOK_EVERY:
            return []
        self._look(now)
        new = [wait for wait in self._waits.values() if not wait.told and now - wait.began >= _WORTH_TELLING]
        for wait in new:
            wait.told = True
        lines = [line for wait in new[:_MOST_TOLD] for line in wording.doubt(wait.run, wait.step)]
        if more := len(new[_MOST_TOLD:]):
            lines.append(f"The outcome of {more:,} more is being looked for.")
        return lines

    @property
    def are_worth_waiting_for(self) -> bool:
        """Whether the engine will soon know some outcome. A long outage, or a call that hangs, does not count."""
        now = time.monotonic()
        return any(wait.waits_for in _ENDS_IN_TIME or now - wait.began < _PATIENCE for wait in self._waits.values())

    def _look(self, now: float) -> None:
        found = {id: steps for id, run in self._runs.items() if (steps := run._unknown_steps())}
        self._runs = {id: self._runs[id] for id in found}
        before, self._waits, self._looked_at = self._waits, {}, now
        for id, steps in found.items():
            for step in steps:
                if step.doubt and step.doubt.waits_for != "person":
                    which = id, step.key, step.attempts, step.doubt.waits_for
                    self._waits[which] = before.get(which) or _Wait(id, step, step.doubt.waits_for, now)
                    self._waits[which].step = step
