"""A run's progress on standard error: a line for each step that ends and, on a terminal, the open ones below."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ripstop.base.escaping import visible
from ripstop.cli import wording
from ripstop.cli.folding import quoted
from ripstop.cli.output import console, styled_status
from ripstop.cli.text import length_of_time, named, shorten
from ripstop.client import Event
from ripstop.kernel.records import MARKERS, SCRIPT_KEY, Kind
from ripstop.kernel.states import StepStatus

_MOST_OPEN = 10
_WAITS_AT_ONCE = (Kind.TIMER, Kind.RECEIVE, Kind.CHILD)


@dataclass
class _Step:
    key: str
    arguments: str
    status: str
    began: datetime
    ended: datetime | None = None


class Progress:
    def __init__(self, old_notes: Collection[str] = ()) -> None:
        self._old_notes = old_notes
        self._console = console(stderr=True)
        self._live: Live | None = None
        self._spinner = Spinner("dots")
        self._open: dict[str, _Step] = {}

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and self._console.is_interactive:
            self._live = Live(
                console=self._console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a prompt."""
        self.__exit__()
        yield
        self.__enter__()

    @property
    def is_busy(self) -> bool:
        return any(step.status == StepStatus.RUNNING for step in self._open.values())

    def update(self, events: Sequence[Event]) -> None:
        changed: dict[str, _Step | str] = {}
        for event in events:
            if news := self._note(event) or self._apply(event):
                changed[event.step or ""] = news
        for step in changed.values():
            if isinstance(step, str):
                self._console.print(Text("\n".join(quoted(step))))
            elif step.ended or not (self._live or step.status == StepStatus.READY):
                self._console.print(Text.assemble("  ", _line(step)))
        if self._live:
            frame = self._spinner.render(self._console.get_time())
            assert isinstance(frame, Text)  # a spinner with no text of its own
            shown = islice(self._open.values(), _MOST_OPEN)
            lines = [Text.assemble(frame, " ", _line(step, timed=True)) for step in shown]
            if len(self._open) > _MOST_OPEN:
                lines.append(Text(f"  and {len(self._open) - _MOST_OPEN:,} more"))
            self._live.update(Group(*lines), refresh=True)

    def _note(self, event: Event) -> str | None:
        if event.type != "step_issued" or event.step in self._old_notes:
            return None
        return wording.script_note(event.data["kind"], event.data["name"], event.data["input"])

    def _apply(self, event: Event) -> _Step | None:
        """The step whose status the event changes."""
        key, data = event.step or "", event.data
        if (
            event.type == "step_issued"
            and data["kind"] not in MARKERS
            and not wording.is_accounting(data["kind"], data["name"])
        ):
            has_arguments = data["kind"] in (Kind.STEP, Kind.TOOL) and key != SCRIPT_KEY
            arguments = shorten(named(data["input"]), 60) if has_arguments else ""
            status = StepStatus.WAITING if data["kind"] in _WAITS_AT_ONCE else StepStatus.READY
            return self._open.setdefault(key, _Step(key, arguments, status, event.time))
        if (step := self._open.get(key)) is None:
            return None
        match event.type:
            case "step_started":
                step.status, step.began = StepStatus.RUNNING, event.time
            case "approval_requested" | "bad_edit":
                step.status = StepStatus.IN_DOUBT if data.get("of") == "result" else StepStatus.HELD
            case "decision" | "resolution":
                step.status = StepStatus.READY
            case "attempt":
                step.status = "unknown" if data["outcome"] == "unknown" else StepStatus.WAITING
            case "step_settled":
                step.status, step.ended = data["status"], event.time
                del self._open[key]
            case _:
                return None
        return step


def _line(step: _Step, timed: bool = False) -> Text:
    status = styled_status(step.status)
    status.align("left", len(StepStatus.SUCCEEDED))
    line = Text.assemble(status, " ", visible(step.key))
    if step.arguments:
        line.append(f"  {step.arguments}", "dim")
    if step.ended or timed:
        took = (step.ended or datetime.now(UTC)) - step.began
        line.append(f"  {length_of_time(max(took.total_seconds(), 0))}", "dim")
    return line
