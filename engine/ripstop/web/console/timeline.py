"""A stretch of a run's steps, and an overview of them all, ready to draw."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import console
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel.records import MARKERS
from ripstop.web.console import conversation
from ripstop.web.console.time_axis import Bar, Scale

STRETCH = 100
_MOST_BANDS = 25


class Lane(NamedTuple):
    """`before` is the time from being asked for to the last attempt: in a queue, held for a person, or retrying."""

    step: StepRow
    before: Bar | None
    during: Bar
    seconds: float


class Band(NamedTuple):
    steps: console.Band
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


def of(journal: Journal, run: RunRow, first: int | None, now: float) -> Timeline:
    """With no `first`, the newest steps."""
    first = max(run.issued - STRETCH + 1 if first is None else min(first, run.issued), 1)
    last, end = min(first + STRETCH - 1, run.issued), run.ended_at or now
    steps = [step for step in console.stretch(journal, run.id, first, last) if step.kind not in MARKERS]
    times = [(step.created_at, step.started_at or step.created_at, step.settled_at or end) for step in steps]
    scale = Scale(moment for three in times for moment in three)
    lanes = [
        Lane(step, scale.bar(asked, began) if began > asked else None, scale.bar(began, ended), ended - asked)
        for step, (asked, began, ended) in zip(steps, times, strict=True)
    ]
    bands = _bands(journal, run, end) if last - first + 1 < run.issued else []
    return Timeline(first, last, run.issued, scale, lanes, bands, list(conversation.lines(steps)))


def _bands(journal: Journal, run: RunRow, end: float) -> list[Band]:
    rows = console.bands(journal, run.id, STRETCH * math.ceil(run.issued / STRETCH / _MOST_BANDS))
    times = [(row.began, end if row.open else row.ended) for row in rows]
    scale = Scale((moment for pair in times for moment in pair), math.inf)  # a band hides the moments inside it
    return [Band(row, scale.bar(*pair)) for row, pair in zip(rows, times, strict=True)]
