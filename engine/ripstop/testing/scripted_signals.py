"""Scripted stand-ins for the systems that send signals."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ripstop.base.durations import Duration, seconds
from ripstop.client import Client, StepInfo
from ripstop.errors import UsageError
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import audit
from ripstop.journal.tables import StepRow
from ripstop.kernel.states import ENDED
from ripstop.testing.scripted_decisions import ScriptedDecision, Unscripted


@dataclass(frozen=True)
class Signal:
    """One signal, sent `after` so many seconds from when a run begins to wait for it."""

    value: Any
    after: float


Entry = Signal | ScriptedDecision  # of decisions, only expire()
Signals = Mapping[str, Entry | Sequence[Entry]] | Callable[[StepInfo], Entry | None]


def send(value: Any = None, *, after: Duration = 0) -> Signal:
    """Send one signal. If the wait has timed out by then, the run's next wait of that name gets it."""
    return Signal(value, seconds(after, "after"))


class _Planned(NamedTuple):
    at: float
    run: str
    name: str
    value: Any


class Sender:
    """Carries out a script through the real client. It is consulted once for each wait that has no signal coming."""

    def __init__(self, script: Signals, client: Client, journal: Journal) -> None:
        self._script = script if callable(script) else _checked(script)
        self._client, self._journal = client, journal
        self._planned: list[_Planned] = []
        self._unanswered: dict[tuple[str, str, float], ScriptedDecision | None] = {}
        self._used: Counter[str] = Counter()

    def send(self, now: float) -> bool:
        """Send the next signal whose time has come. Gives whether there was one."""
        self._plan()
        if not self._planned or self._planned[0].at > now:
            return False
        due = self._planned.pop(0)
        if (run := self._client.get(due.run)).status() not in ENDED:
            run.signal(due.name, due.value)
        return True

    def times(self) -> list[float]:
        """When the signals that are still to come will be sent."""
        self._plan()
        return [each.at for each in self._planned]

    def unscripted(self, run: str) -> Unscripted | None:
        """The error for a wait that the script does not cover. The run's own waits come first."""
        missed = [wait for wait in audit.awaiting_signals(self._journal) if not self._unanswered.get(_identity(wait))]
        if (wait := min(missed, key=lambda each: each.run_id != run, default=None)) is None:
            return None
        problem = f"Run {wait.run_id} waits for the signal {wait.name!r} at step {wait.key}, and"
        if used := self._used[wait.name]:
            return Unscripted(f"{problem} the script has only {used} for it. Each send() is one signal: give a list.")
        scripted = [] if callable(self._script) else [name for name in self._script if not self._used[name]]
        hint = f" Scripted, but never waited for: {', '.join(scripted[:20])}." if scripted else ""
        return Unscripted(
            f"{problem} nothing sends it. Pass signals={{{wait.name!r}: send(value)}}, or call run.signal().{hint}"
        )

    def _plan(self) -> None:
        if not self._script:
            return
        coming = Counter((each.run, each.name) for each in self._planned)
        for wait in audit.awaiting_signals(self._journal):
            if _identity(wait) in self._unanswered:
                continue
            if coming[wait.run_id, wait.name]:
                coming[wait.run_id, wait.name] -= 1
            elif isinstance(chosen := self._choose(wait), Signal):
                self._planned.append(_Planned(wait.created_at + chosen.after, wait.run_id, wait.name, chosen.value))
            else:
                self._unanswered[_identity(wait)] = chosen
        self._planned.sort(key=lambda each: each.at)

    def _choose(self, wait: StepRow) -> Entry | None:
        if callable(self._script):
            step = next(each for each in self._client.get(wait.run_id).steps() if each.key == wait.key)
            return None if (chosen := self._script(step)) is None else _entry(wait.name, chosen)
        for name in (wait.key, wait.name):
            if self._used[name] < len(entries := self._script.get(name, ())):
                self._used[name] += 1
                return entries[self._used[name] - 1]
        return None


def _identity(wait: StepRow) -> tuple[str, str, float]:
    """It includes the time, since a run that continues as new uses its keys again."""
    return wait.run_id, wait.key, wait.created_at


def _checked(script: object) -> dict[str, list[Entry]]:
    if not isinstance(script, Mapping):
        raise UsageError(f"signals= is {script!r:.80}. Give each signal under its name: {{'paid': send(value)}}.")
    return {
        str(name).strip(): [_entry(name, each) for each in (given if isinstance(given, list | tuple) else [given])]
        for name, given in script.items()
    }


def _entry(name: str, given: object) -> Entry:
    if isinstance(given, Signal) or (isinstance(given, ScriptedDecision) and given.after == math.inf):
        return given
    what = "a decision" if isinstance(given, ScriptedDecision) else f"{given!r:.80}"
    raise UsageError(f"The signal scripted for {name} is {what}. Write send(value) or expire().")
