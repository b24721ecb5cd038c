"""The page on which one approval or question is decided, by a viewer or through a notice's link.

It has one card, and what follows a decision has no other. So no slip of a finger or of the browser reaches a second.
"""

import time
from typing import Annotated, Any, NamedTuple

from fastapi import HTTPException, Query, Request, Response

from ripstop.client import ApprovalInfo, Client, reviews
from ripstop.errors import Conflict, Expired, InvalidValue, NotFound
from ripstop.journal.api_tokens import Bearer
from ripstop.notices import links
from ripstop.web import actions
from ripstop.web.access import journal_of
from ripstop.web.console import calls, cards, fields
from ripstop.web.console.login import Form, Viewer, ViewersClient, ViewersForm, check_origin, proof_of
from ripstop.web.console.pages import Urls, new_router, page, see, status_of
from ripstop.web.console.waiting import Place, ViewersPlace

Origin = Annotated[str, Query(alias="from")]

router = new_router()


class Back(NamedTuple):
    name: str
    url: str


class Visit(NamedTuple):
    """Who has a decision's page open, at which address. A link's holder has no way `back`."""

    client: Client
    bearer: Bearer
    approval: ApprovalInfo
    address: str
    back: Back | None


@router.get("/approvals/{id}")
def approval_page(
    request: Request, id: str, viewer: Viewer, client: ViewersClient, place: ViewersPlace, origin: Origin = ""
) -> Response:
    return _page(request, _visit(request, id, viewer, client, place, origin))


@router.post("/approvals/{id}")
def decide(
    request: Request,
    id: str,
    viewer: Viewer,
    client: ViewersClient,
    place: ViewersPlace,
    form: ViewersForm,
    origin: Origin = "",
) -> Response:
    visit = _visit(request, id, viewer, client, place, origin)
    in_inbox = Urls(request)("/", done=visit.approval.id, **place.query) + "#done"
    return _decide(request, visit, form) or see(visit.address if origin == "run" else in_inbox)


@router.get("/decide/{token}")
def link_page(request: Request, token: str) -> Response:
    return _page(request, _follow(request, token))


@router.post("/decide/{token}")
def decide_by_link(request: Request, token: str, form: Form) -> Response:
    visit = _follow(request, token)
    check_origin(request, form, token)
    return _decide(request, visit, form) or see(visit.address)


def _visit(request: Request, id: str, viewer: Bearer, client: Client, place: Place, origin: str) -> Visit:
    approval, url = actions.approval_for(client, viewer, id), Urls(request)
    if origin == "run":
        query, back = {"from": origin}, Back(approval.run, url.run(approval.run))
    else:
        query, back = place.query, Back("Inbox", url("/", **place.query) + f"#{approval.id}")
    return Visit(client, viewer, approval, url(f"/approvals/{approval.id}", **query), back)


def _follow(request: Request, token: str) -> Visit:
    """A notice's link lets its holder decide that one approval without the role."""
    settings = request.app.state.settings
    try:
        link = links.read(settings, token)
    except InvalidValue as error:
        raise NotFound(str(error)) from None
    request.state.csrf = proof_of(token)
    client, bearer = Client.from_settings(settings), Bearer(link.by, None, None, "decide")
    approval = actions.approval_for(client, bearer, link.approval)
    return Visit(client, bearer, approval, Urls(request)(f"/decide/{token}"), None)


def _decide(request: Request, visit: Visit, form: dict[str, str]) -> Response | None:
    """Gives a page only if the decision is refused. That page keeps what was typed."""
    client, bearer, approval, _, back = visit
    verdict: Any = form.get("decision")
    if verdict not in ("approve", "reject", "answer"):
        raise HTTPException(422, "Choose to approve, reject or answer.")
    id, revision, edit, value = approval.id, form.get("revision", ""), None, None
    try:
        if verdict == "approve" and approval.kind == "approval":
            # An old page is refused by its revision. Read against what was asked, it may prove a harmless repeat.
            shown = approval.arguments if revision == approval.revision else approval.asked
            edit = fields.edit_from(fields.for_edit(approval.schema, shown, id), form)
        elif verdict == "answer":
            value = fields.answer_from(approval.schema or {}, form, id)
        comment = fields.comment_from(form, id)
        actions.decide(
            client, bearer, id, verdict, edit=edit, value=value, comment=comment, revision=revision, anonymous=not back
        )
        now = reviews.approval_after_review(client, id)
        if now.problem and not reviews.has_approved(bearer.name, now):
            raise InvalidValue(now.problem)
    except (InvalidValue, Conflict, Expired) as error:
        return _page(request, visit, form, error)
    return None


def _page(
    request: Request, visit: Visit, form: dict[str, str] | None = None, error: Exception | None = None
) -> Response:
    journal, now, id = journal_of(request), time.time(), visit.approval.id
    if not (found := calls.read(journal, visit.bearer, [id])):
        raise NotFound(f"There is no approval {id!r}.")
    call, typed, refused = found[0], form or {}, None
    card = cards.of(journal, call.approval)
    if error:
        has_form = call.is_open(now) and not call.refusal
        lost, comment = {}, "" if has_form else fields.comment_from(typed, id)
        is_old = typed.get("revision") != call.approval.revision
        if is_old or not has_form:
            # An edit of another revision must not go into this one's form. A comment may.
            served = card.fields
            if is_old and call.replaced:
                served = fields.for_edit(call.approval.schema, call.approval.asked, id)
            lost = fields.typed_in(served, typed)
            typed = {f"comment.{id}": fields.comment_from(typed, id)} if has_form else {}
        refused = fields.Refused(fields.problems_in(error), lost, comment)
    return page(
        request,
        "approval",
        (error and status_of(error)) or 200,
        call=call,
        card=card,
        action=visit.address,
        back=visit.back,
        typed=typed,
        refused=refused,
        now=now,
    )
