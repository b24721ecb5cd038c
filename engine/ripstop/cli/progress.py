"""A run's progress on standard error: a line for each step that ends and, on a terminal, the open ones below."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ripstop.cli.output import console, styled_status
from ripstop.cli.text import length_of_time, named, shorten, visible
from ripstop.client import StepInfo
from ripstop.kernel.records import Kind, StepStatus

_MOST_OPEN = 10


class Progress:
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._live: Live | None = None
        self._spinner = Spinner("dots")
        self._told: dict[str, str] = {}  # the last status printed, by step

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

    def update(self, steps: Sequence[StepInfo]) -> None:
        for step in steps:
            is_news = step.settled_at or not (self._live or step.status == StepStatus.READY)
            if is_news and self._told.get(step.key) != step.status:
                self._told[step.key] = step.status
                self._console.print(Text.assemble("  ", _line(step)))
        if self._live:
            frame = self._spinner.render(self._console.get_time())
            assert isinstance(frame, Text)  # a spinner with no text of its own
            lines = [Text.assemble(frame, " ", _line(step, timed=True)) for step in steps if not step.settled_at]
            if len(lines) > _MOST_OPEN:
                lines[_MOST_OPEN:] = [Text(f"  and {len(lines) - _MOST_OPEN:,} more")]
            self._live.update(Group(*lines), refresh=True)


def _line(step: StepInfo, timed: bool = False) -> Text:
    status = styled_status(step.status)
    status.align("left", len(StepStatus.SUCCEEDED))
    line = Text.assemble(status, " ", visible(step.key))
    if step.kind in (Kind.STEP, Kind.TOOL) and step.input:
        line.append(f"  {shorten(named(step.input), 60)}", "dim")
    if step.settled_at or timed:
        took = (step.settled_at or datetime.now(UTC)) - (step.started_at or step.created_at)
        line.append(f"  {length_of_time(max(took.total_seconds(), 0))}", "dim")
    return line
