"""Where a run failed: its error, the steps that it came from, and the children that it came up through."""

from dataclasses import dataclass
from typing import NamedTuple

from ripstop.client.connection import Connection
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import run_page, views
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_line, place_of, traceback_of
from ripstop.kernel.states import RunStatus

_MOST_STEPS, _DEEPEST, _LOOK_BACK = 5, 10, 20


class Trace(NamedTuple):
    """A traceback, parted around the failing line. `source` is the code on that line."""

    place: str | None
    source: str | None
    before: str
    failing: str
    after: str


def trace_of(error: str | None) -> Trace | None:
    if (text := traceback_of(error)) is None:
        return None
    place, lines = place_of(error), text.split("\n")
    at = next((n for n, line in enumerate(lines) if place and line.strip().startswith(place) and line[0] == " "), None)
    if at is None:
        return Trace(place, None, text, "", "")
    deeper = " " * (len(lines[at]) - len(lines[at].lstrip()) + 1)
    source = next((line.strip() for line in lines[at + 1 : at + 2] if line.startswith(deeper)), None)
    end = at + 1 + (source is not None)
    return Trace(place, source, "\n".join(lines[:at]), "\n".join(lines[at:end]), "\n".join(lines[end:]))


@dataclass(frozen=True)
class Failure:
    """`position` is where in the run to look. `children` leads from the failed child to where its failure began."""

    error: str
    trace: Trace | None
    steps: list[StepRow]
    position: int | None
    children: list[RunRow]


def of(connection: Connection, run: RunRow) -> Failure | None:
    """Also for a run that is stuck or was stopped, which has only its error."""
    if run.error is None:
        return None
    journal, origin = connection.journal, codec.loads(run.error).get("origin")
    steps = _blamed(journal, run)
    position = steps[0].position if steps else origin and run_page.position_at(journal, run.id, origin["at"])
    children: list[RunRow] = []
    below = steps
    while len(children) < _DEEPEST and (child := _failed_child(connection, below)):
        children.append(child)
        below = _blamed(journal, child)
    errors = [run.error, *(step.error for step in steps), *(child.error for child in children)]
    trace = next(filter(None, map(trace_of, errors)), None) if connection.shows_tracebacks else None
    return Failure(error_line(run.error) or "", trace, steps, position, children)


def _blamed(journal: Journal, run: RunRow) -> list[StepRow]:
    if run.status != RunStatus.FAILED or (error := codec.loads(run.error)) is None:
        return []
    if origin := error.get("origin"):
        return run_page.by_keys(journal, run.id, origin["steps"][:_MOST_STEPS]) if origin["steps"] else []
    # Format 1 kept no origin, but its message names the step or the child.
    faults = run_page.last_faults(journal, run.id, _LOOK_BACK)
    return [step for step in faults if f" {step.child_id or step.key} " in error["message"]][:1]


def _failed_child(connection: Connection, steps: list[StepRow]) -> RunRow | None:
    """It may be pruned, or not the viewer's to read."""
    children = (views.run(connection.journal, step.child_id, connection.reader) for step in steps if step.child_id)
    return next(filter(None, children), None)
