"""The pages of one run and one step."""

import time
from functools import partial
from typing import Annotated, Any

from fastapi import HTTPException, Query, Request, Response

from ripstop.client import Run, StepInfo
from ripstop.client.connection import Connection
from ripstop.errors import Conflict, InvalidValue, NotFound
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.reads import console, views
from ripstop.journal.reads.readers import OPERATOR
from ripstop.kernel.states import RunStatus
from ripstop.web import actions
from ripstop.web.access import journal_of
from ripstop.web.console import calls, history, timeline
from ripstop.web.console.doubts import list_doubts
from ripstop.web.console.login import Viewer, ViewersClient, ViewersForm
from ripstop.web.console.pages import Urls, new_router, page, see, status_of

_MOST_ROWS = 10

router = new_router()


@router.get("/runs/{id:path}")
def run_page(
    request: Request,
    id: str,
    viewer: Viewer,
    client: ViewersClient,
    first: Annotated[int | None, Query(alias="from")] = None,
    step: str = "",
) -> Response:
    if not id:
        return see(Urls(request)("/runs"))
    run = client.get(id)
    return _step(request, run, step) if step else _run(request, viewer, client, run, first)


@router.post("/runs/{id:path}")
def operate(request: Request, id: str, viewer: Viewer, client: ViewersClient, form: ViewersForm) -> Response:
    run, comment = client.get(id), form.get("comment", "").strip()
    try:
        match form.get("operation"):
            case "cancel":
                actions.permit(viewer, "cancel", run)
                run.cancel(by=viewer.name, reason=comment)
            case "resume":
                actions.permit(viewer, "resume", run)
                run.resume(by=viewer.name)
            case _:
                raise HTTPException(422, "Choose to cancel or resume.")
    except (InvalidValue, Conflict) as error:
        return _run(request, viewer, client, run, None, error)
    return see(Urls(request).run(run.id))


def _run(
    request: Request,
    viewer: Bearer,
    client: ViewersClient,
    run: Run[Any],
    first: int | None,
    error: Exception | None = None,
) -> Response:
    connection, now = client._connection, time.time()
    journal, row = connection.journal, connection.run(run.id)
    doubts = list_doubts(journal, run.id, _MOST_ROWS)
    return page(
        request,
        "run",
        (error and status_of(error)) or 200,
        run=connection.describe([row])[0],
        seat=run._wait_for_seat() if row.in_line_at is not None else None,
        is_cancelling=row.cancel_seq is not None and row.ended_at is None,
        timeline=timeline.of(journal, row, first, now),
        stretch=timeline.STRETCH,
        first=first,
        calls=calls.read(journal, viewer, [each.id for each in client.approvals(run.id, limit=_MOST_ROWS)]),
        doubts=[(doubt, actions.refusal(viewer, "resolve", run, doubt.step.key)) for doubt in doubts],
        history=history.of(journal, run.id),
        children=client.runs(parent=run.id, limit=_MOST_ROWS + 1),
        most_rows=_MOST_ROWS,
        may_cancel=row.ended_at is None and not actions.refusal(viewer, "cancel", run),
        may_resume=row.status == RunStatus.STUCK and not actions.refusal(viewer, "resume", run),
        flower=_in_flower(request, connection, run.id),
        can_open=partial(_can_open, connection),
        error=error,
        now=now,
    )


def _step(request: Request, run: Run[Any], key: str) -> Response:
    journal = journal_of(request)
    row = console.step(journal, run.id, key) if key.isprintable() else None
    if row is None:
        raise NotFound(f"Run {run.id} has no step {key!r:.200}.")
    step = StepInfo.of(row, views.now(journal))
    can_open = partial(_can_open, run._connection)
    return page(request, "step", run=run.id, step=step, history=history.of(journal, run.id, key), can_open=can_open)


def _can_open(connection: Connection, run: str) -> bool:
    """A related run may be pruned, or not the viewer's to read. Its id is then no link."""
    return views.run(connection.journal, run, connection.reader) is not None


def _in_flower(request: Request, connection: Connection, run: str) -> str | None:
    """Flower lists every run, so a viewer who reads only some gets no link to it."""
    from ripstop_workers.events import run_row_id

    flower, row = request.app.state.flower_url, run_row_id(run, connection.settings.app_name)
    return f"{flower.rstrip('/')}/task/{row}" if flower and connection.reader == OPERATOR else None
