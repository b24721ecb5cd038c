"""Lays out a stretch of a run's steps, and an overview of them all, on a time axis in percent of its width."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import run_page
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel.records import MARKERS, Kind
from ripstop.web.console import conversation
from ripstop.web.console.rounds import Surroundings

STRETCH = 100
_LEAD = 50  # steps that are shown before the one that is looked for
_MOST_BANDS = 25
_LONG_WAIT = 60.0
_THINNEST = 0.5  # percent, so that the quickest step can be seen


class Bar(NamedTuple):
    x: str
    width: str


class Scale:
    """Linear, except that a long time in which nothing begins or ends is cut short: three days of waiting for a
    manager would leave no room for the steps around them."""

    def __init__(self, moments: Iterable[float], long_wait: float = _LONG_WAIT) -> None:
        self._moments = sorted(set(moments)) or [0.0]
        self.length = self._moments[-1] - self._moments[0]
        gaps = [later - earlier for earlier, later in pairwise(self._moments)]
        long = [gap for gap in gaps if gap > long_wait]
        cut_to = min(max(self.length - sum(long), 0.001) / (len(long) + 1), long_wait)
        self._places = [0.0, *accumulate(cut_to if gap > long_wait else gap for gap in gaps)]
        self.cuts = [self.bar(start, end) for start, end in pairwise(self._moments) if end - start > long_wait]

    def bar(self, start: float, end: float) -> Bar:
        """`start` and `end` must be among the moments that the scale was made from."""
        left, right = self._percent(start), self._percent(end)
        return Bar(f"{min(left, 100 - _THINNEST):.2f}%", f"{max(right - left, _THINNEST):.2f}%")

    def _percent(self, moment: float) -> float:
        return 100 * self._places[bisect_right(self._moments, moment) - 1] / (self._places[-1] or 1)


class Lane(NamedTuple):
    """`before` is the time from being asked for to the last attempt: in a queue, held for a person, or retrying."""

    step: StepRow
    before: Bar | None
    during: Bar
    seconds: float


class Band(NamedTuple):
    steps: run_page.Band
    bar: Bar


@dataclass(frozen=True)
class Timeline:
    """The steps from position `first` to `last`, of `total`. There are `bands` only if those are not all."""

    first: int
    last: int
    total: int
    scale: Scale
    lanes: list[Lane]
    bands: list[Band]
    transcript: list[conversation.Line]


def first_around(run: RunRow, position: int | None) -> int | None:
    """Where a stretch that has this position begins. None if the newest has it."""
    return max(position - _LEAD, 1) if position and position <= run.issued - STRETCH else None


def of(journal: Journal, run: RunRow, first: int | None, focus: int | None, now: float) -> Timeline:
    """With no `first`, the newest steps, unless the one at the position `focus` is not among them."""
    first = first_around(run, focus) if first is None else first
    first = max(run.issued - STRETCH + 1 if first is None else min(first, run.issued), 1)
    last, end = min(first + STRETCH - 1, run.issued), run.ended_at or now
    steps = [step for step in run_page.stretch(journal, run.id, first, last) if step.kind not in MARKERS]
    times = [(step.created_at, step.started_at or step.created_at, step.settled_at or end) for step in steps]
    scale = Scale(moment for three in times for moment in three)
    lanes = [
        Lane(step, scale.bar(asked, began) if began > asked else None, scale.bar(began, ended), ended - asked)
        for step, (asked, began, ended) in zip(steps, times, strict=True)
    ]
    bands = _bands(journal, run, end) if last - first + 1 < run.issued else []
    spoken = [step for step in steps if step.kind in (Kind.AGENT, Kind.MODEL, Kind.TOOL) and not step.superseded]
    transcript = conversation.lines(spoken, Surroundings.read(journal, run, spoken, last))
    return Timeline(first, last, run.issued, scale, lanes, bands, transcript)


def _bands(journal: Journal, run: RunRow, end: float) -> list[Band]:
    rows = run_page.bands(journal, run.id, STRETCH * math.ceil(run.issued / STRETCH / _MOST_BANDS))
    times = [(row.began, end if row.open else row.ended) for row in rows]
    scale = Scale((moment for pair in times for moment in pair), math.inf)  # a band hides the moments inside it
    return [Band(row, scale.bar(*pair)) for row, pair in zip(rows, times, strict=True)]
