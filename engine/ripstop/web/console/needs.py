"""All that an open run waits for, as `ripstop show` tells it."""

from dataclasses import dataclass, field
from typing import Any

from ripstop.client import Client, Run, StepInfo
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.reads import run_page, views
from ripstop.journal.tables import RunRow
from ripstop.kernel.records import error_line
from ripstop.kernel.states import Wait
from ripstop.web import actions
from ripstop.web.console import calls
from ripstop.web.console.doubts import Doubt, list_doubts

_MOST = 10  # of each kind


@dataclass(frozen=True)
class Needs:
    """Each of the `doubts` comes with why the viewer may not resolve it, and each of the `steps` with its queue.

    `below` has the descendants that cannot go on by themselves, with their errors.
    """

    calls: list[calls.Call]
    doubts: list[tuple[Doubt, str | None]]
    steps: list[tuple[StepInfo, str]]
    more_steps: int
    key_holder: str | None
    below: list[tuple[RunRow, str | None]] = field(default_factory=list)
    has_more_below: bool = False

    def __bool__(self) -> bool:
        return bool(self.calls or self.doubts or self.steps or self.below)


def of(client: Client, viewer: Bearer, run: Run[Any], has_open_children: bool, now: float) -> Needs:
    """A run that was terminated may still have a call under way."""
    journal, reader = client._connection.journal, client._connection.reader
    rows, count = run_page.needing_nobody(journal, run.id, _MOST)
    key = views.key_holder(journal, run.id) if any(row.waits_for == Wait.KEY for row in rows) else None
    below = run_page.needy_below(journal, run.id, reader, _MOST + 1) if has_open_children else []
    doubts = list_doubts(journal, run.id, _MOST)
    return Needs(
        calls=calls.read(journal, viewer, [each.id for each in client.approvals(run.id, limit=_MOST)]),
        doubts=[(doubt, actions.refusal(viewer, "resolve", run, doubt.step.key)) for doubt in doubts],
        steps=[(StepInfo.of(row, now), row.queue) for row in rows],
        more_steps=count - len(rows),
        key_holder=key.run_id if key and views.run(journal, key.run_id, reader) else None,
        below=[(each, error_line(each.error)) for each in below[:_MOST]],
        has_more_below=len(below) > _MOST,
    )
