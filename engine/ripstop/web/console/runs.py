"""The pages of one run and one step, and the confirmations of what is done to a run."""

import time
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from ripstop.client import Client, Run, StepInfo, Usage, waits
from ripstop.client.connection import Connection
from ripstop.errors import Conflict, InvalidValue, NotFound
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.reads import console, run_page, views
from ripstop.journal.reads.readers import OPERATOR
from ripstop.kernel.states import RunStatus
from ripstop.web import actions
from ripstop.web.console import failure, history, needs, operations, timeline
from ripstop.web.console.login import Viewer, ViewersClient, ViewersForm
from ripstop.web.console.pages import Urls, new_router, page, see, status_of

_MOST_CHILDREN, _MOST_PAGES = 10, 10**6

router = new_router()


@router.get("/runs/{id:path}")
def page_of_run(
    request: Request,
    id: str,
    viewer: Viewer,
    client: ViewersClient,
    first: Annotated[int | None, Query(alias="from")] = None,
    older: Annotated[int, Query(alias="history", ge=1, le=_MOST_PAGES)] = 1,
    step: str = "",
    confirm: Literal["retry", "terminate"] | None = None,
) -> Response:
    if not id:
        return see(Urls(request)("/runs"))
    run = client.get(id)
    if confirm:
        return _confirmation(request, viewer, client, run, confirm)
    return _step(request, run, step, older) if step else _run(request, viewer, client, run, first, older)


@router.post("/runs/{id:path}")
def operate(request: Request, id: str, viewer: Viewer, client: ViewersClient, form: ViewersForm) -> Response:
    run = client.get(id)
    try:
        operations.carry_out(viewer, run, client._connection.run(run.id), form)
    except (InvalidValue, Conflict) as error:
        return _confirmation(request, viewer, client, run, form["operation"], error)
    return see(Urls(request).run(run.id))


def _confirmation(
    request: Request, viewer: Bearer, client: Client, run: Run[Any], operation: str, error: Exception | None = None
) -> Response:
    """It is the run's own page, with the reason, if the operation cannot work or has no page."""
    row, status = client._connection.run(run.id), (error and status_of(error)) or 200
    try:
        if operation == "retry":
            actions.permit(viewer, "retry")
            return page(request, "retry", status, run=row, retry=operations.retry_of(viewer, run, row), error=error)
        if operation == "terminate":
            actions.permit(viewer, "terminate", run)
            if row.ended_at is not None:
                raise Conflict(f"Run {run.id} has ended ({row.status}), so there is nothing to stop.")
            return page(request, "terminate", status, run=row, error=error)
    except Conflict as conflict:
        error = conflict
    return _run(request, viewer, client, run, None, 1, error)


def _run(
    request: Request,
    viewer: Bearer,
    client: Client,
    run: Run[Any],
    first: int | None,
    older: int,
    error: Exception | None = None,
) -> Response:
    connection, now = client._connection, time.time()
    journal, row = connection.journal, connection.run(run.id)
    (info,), failed = connection.describe([row]), failure.of(connection, row)
    steps = timeline.of(journal, row, first, failed.position if failed else None, now)
    children = list(client.runs(parent=run.id, limit=_MOST_CHILDREN + 1))
    has_more = len(children) > _MOST_CHILDREN
    if has_more:  # those that failed come first, wherever they are
        children = [*client.runs(RunStatus.FAILED, parent=run.id, limit=_MOST_CHILDREN), *children]
    failed_tools = run_page.last_faults(journal, run.id, 1, only_tools=True) if steps.bands else []
    return page(
        request,
        "run",
        (error and status_of(error)) or 200,
        run=info,
        failure=failed,
        seat=run._wait_for_seat() if row.in_line_at is not None else None,
        unserved=waits.lacks_a_worker(info),
        is_cancelling=row.cancel_seq is not None and row.ended_at is None,
        cancelling=operations.cancelling(row),
        offers=operations.offers(viewer, run, row),
        needs=needs.of(client, viewer, run, bool(children) and row.ended_at is None, now),
        timeline=steps,
        stretch=timeline.STRETCH,
        first=first,
        failed_tool=next((it for it in failed_tools if not steps.first <= (it.position or 0) <= steps.last), None),
        history=history.of(journal, run.id, None, older, connection.shows_tracebacks),
        duplicates=history.duplicates(journal, run.id),
        children=list({child.id: child for child in children}.values())[:_MOST_CHILDREN],
        has_more_children=has_more,
        spent_below=Usage.total(run_page.usages_below(journal, run.id, connection.reader) if children else ()),
        flower=_in_flower(request, connection, run.id),
        can_open=partial(_can_open, connection),
        error=error,
        now=now,
    )


def _step(request: Request, run: Run[Any], key: str, older: int) -> Response:
    connection, journal = run._connection, run._journal
    row = console.step(journal, run.id, key) if key.isprintable() else None
    if row is None:
        raise NotFound(f"Run {run.id} has no step {key!r:.200}.")
    return page(
        request,
        "step",
        run=run.id,
        step=StepInfo.of(row, views.now(journal)),
        first=timeline.first_around(run._connection.run(run.id), row.position),
        trace=failure.trace_of(row.error) if connection.shows_tracebacks else None,
        history=history.of(journal, run.id, key, older, connection.shows_tracebacks),
        can_open=partial(_can_open, connection),
    )


def _can_open(connection: Connection, run: str) -> bool:
    """A related run may be pruned, or not the viewer's to read. Its id is then no link."""
    return views.run(connection.journal, run, connection.reader) is not None


def _in_flower(request: Request, connection: Connection, run: str) -> str | None:
    """Flower lists every run, so a viewer who reads only some gets no link to it."""
    from ripstop_workers.events import run_row_id

    flower, row = request.app.state.flower_url, run_row_id(run, connection.settings.app_name)
    return f"{flower.rstrip('/')}/task/{row}" if flower and connection.reader == OPERATOR else None
