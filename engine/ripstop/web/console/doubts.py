"""The card of a step in doubt, and the form that resolves it."""

import hashlib
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException, Request, Response

from ripstop.client import DoubtInfo, Run
from ripstop.errors import Conflict, InvalidValue
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import console, views
from ripstop.journal.tables import StepRow
from ripstop.kernel.records import error_line
from ripstop.web import actions
from ripstop.web.access import journal_of
from ripstop.web.console import conversation, fields
from ripstop.web.console.login import Viewer, ViewersClient, ViewersForm
from ripstop.web.console.pages import Urls, new_router, page, see, status_of

router = new_router()


@dataclass(frozen=True)
class Doubt:
    step: StepRow
    arguments: dict[str, Any]
    error: str | None
    wait: DoubtInfo | None

    @property
    def id(self) -> str:
        return _card(self.step.run_id, self.step.key, self.step.attempt)


def _card(run: str, step: str, attempt: int) -> str:
    return "doubt-" + hashlib.sha256(repr((run, step, attempt)).encode()).hexdigest()[:16]


def list_doubts(journal: Journal, viewer: Bearer, run: str | None, limit: int) -> list[Doubt]:
    """Those of a run, or else all that the viewer may resolve."""
    if run is None and viewer.scope != "all":
        return []
    roles = None if run is not None or viewer.roles is None else list(viewer.roles)
    steps = console.doubts(journal, viewer.tenant, roles, run, limit)
    now = views.now(journal) if steps else 0.0
    return [
        Doubt(step, conversation.arguments_used(step), error_line(step.error), DoubtInfo.of(step, now))
        for step in steps
    ]


@router.get("/resolve")
def resolve_page(request: Request, run: str, _: Viewer) -> Response:
    return see(Urls(request).run(run))


@router.post("/resolve")
def resolve(request: Request, run: str, viewer: Viewer, client: ViewersClient, form: ViewersForm) -> Response:
    handle, step = client.get(run), form.get("step", "")
    if form.get("operation") not in ("happened", "retry", "fail"):
        raise HTTPException(422, "Say whether the step happened.")
    try:
        actions.resolve(viewer, handle, step, **_outcome(handle, form))
    except (InvalidValue, Conflict) as error:
        doubts = list_doubts(journal_of(request), viewer, handle.id, 1000)
        each = next((each for each in doubts if each.step.key == step), None)
        return page(request, "doubt", status_of(error) or 200, each=each, run=handle.id, typed=form, error=error)
    return see(Urls(request).run(handle.id))


def _outcome(run: Run[Any], form: dict[str, str]) -> dict[str, Any]:
    """The form names the attempt that its page showed, so that an old page cannot answer for a later one."""
    attempt = form.get("attempt", "")
    if not (attempt.isdecimal() and len(attempt) < 10):
        raise InvalidValue("The form names no attempt. Reload its page.")
    card = _card(run.id, form.get("step", ""), int(attempt))
    result = form.get(f"result.{card}", "").strip()
    outcome = {form["operation"]: True, "attempt": int(attempt), "comment": fields.comment_from(form, card)}
    if result and form["operation"] != "happened":
        raise InvalidValue("A result goes only with a step that happened. Clear it, or say that it happened.")
    return outcome | {"result": run._read_result(form.get("step", ""), result)} if result else outcome
