"""The pages on which people decide: the inbox, one approval, and a notice's link."""

import time
from typing import Any

from fastapi import HTTPException, Request, Response

from ripstop.client import ApprovalInfo, Client
from ripstop.errors import Conflict, Expired, InvalidValue, NotFound
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.reads import console
from ripstop.kernel.states import RunStatus
from ripstop.notices import links
from ripstop.web import actions
from ripstop.web.access import journal_of
from ripstop.web.console import cards, fields
from ripstop.web.console.doubts import list_doubts
from ripstop.web.console.login import Form, Viewer, ViewersClient, ViewersForm, check_origin, proof_of
from ripstop.web.console.pages import Urls, new_router, page, see, status_of

_PAGE, _MOST_DOUBTS = 20, 5

router = new_router()


@router.get("/")
def inbox_page(request: Request, viewer: Viewer, client: ViewersClient, after: str = "", done: str = "") -> Response:
    journal = journal_of(request)
    approvals = client.approvals(roles=viewer.roles, after=after or None, limit=_PAGE + 1)
    doubts = [] if after else list_doubts(journal, viewer, None, _MOST_DOUBTS + 1)
    return page(
        request,
        "inbox",
        cards=cards.cards(journal, approvals[:_PAGE], cards.IN_A_LIST),
        doubts=doubts[:_MOST_DOUBTS],
        more_doubts=len(doubts) > _MOST_DOUBTS,
        stuck=console.run_counts(journal, client._connection.reader, [RunStatus.STUCK.value]).get(RunStatus.STUCK, 0),
        after=after,
        next=approvals[_PAGE - 1].id if len(approvals) > _PAGE else None,
        done=actions.approval_for(client, viewer, done) if done else None,
        now=time.time(),
    )


@router.get("/approvals/{id}")
def approval_page(request: Request, id: str, viewer: Viewer, client: ViewersClient) -> Response:
    approval = actions.approval_for(client, viewer, id)
    return _alone(request, approval, Urls(request)(f"/approvals/{approval.id}"))


@router.post("/approvals/{id}")
def decide(request: Request, id: str, viewer: Viewer, client: ViewersClient, form: ViewersForm) -> Response:
    approval, url = actions.approval_for(client, viewer, id), Urls(request)
    onward = url.run(approval.run) if form.get("from") == "run" else url("/", done=approval.id)
    return _decide(request, client, viewer, approval, form, url(f"/approvals/{approval.id}")) or see(onward)


@router.get("/decide/{token}")
def link_page(request: Request, token: str) -> Response:
    _, _, approval = _follow(request, token)
    return _alone(request, approval, Urls(request)(f"/decide/{token}"))


@router.post("/decide/{token}")
def decide_by_link(request: Request, token: str, form: Form) -> Response:
    client, bearer, approval = _follow(request, token)
    check_origin(request, form, token)
    here = Urls(request)(f"/decide/{token}")
    return _decide(request, client, bearer, approval, form, here) or see(here)


def _follow(request: Request, token: str) -> tuple[Client, Bearer, ApprovalInfo]:
    """A notice's link lets its holder decide that one approval without the role."""
    settings = request.app.state.settings
    try:
        link = links.read(settings, token)
    except InvalidValue as error:
        raise NotFound(str(error)) from None
    request.state.csrf = proof_of(token)
    client, bearer = Client.from_settings(settings), Bearer(link.by, None, None, "decide")
    return client, bearer, actions.approval_for(client, bearer, link.approval)


def _decide(
    request: Request, client: Client, bearer: Bearer, approval: ApprovalInfo, form: dict[str, str], action: str
) -> Response | None:
    """Gives a page only if the decision is refused. That page keeps what was typed."""
    verdict: Any = form.get("decision")
    if verdict not in ("approve", "reject", "answer"):
        raise HTTPException(422, "Choose to approve, reject or answer.")
    edit = value = None
    try:
        if verdict == "approve" and approval.kind == "approval":
            edit = fields.edit_from(fields.for_edit(approval.schema, approval.arguments, approval.id), form)
        elif verdict == "answer":
            value = fields.answer_from(approval.schema or {}, form, approval.id)
        comment = fields.comment_from(form, approval.id)
        actions.decide(client, bearer, approval.id, verdict, edit=edit, value=value, comment=comment)
    except (InvalidValue, Conflict, Expired) as error:
        return _alone(request, client.approval(approval.id), action, form, error)
    return None


def _alone(
    request: Request,
    approval: ApprovalInfo,
    action: str,
    typed: dict[str, str] | None = None,
    error: Exception | None = None,
) -> Response:
    (card,) = cards.cards(journal_of(request), [approval], cards.ALONE)
    status = (error and status_of(error)) or 200
    return page(request, "approval", status, card=card, action=action, typed=typed or {}, error=error, now=time.time())
