"""The routes that list and decide approvals."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ripstop.client import ApprovalInfo
from ripstop.errors import InvalidValue
from ripstop.web import actions
from ripstop.web.access import Caller, CallersClient, client_of
from ripstop.web.bodies import Decide, JsonBody
from ripstop.web.responses import Json, Page, problems

router = APIRouter(prefix="/approvals", tags=["approvals"])


class ApprovalFilters(Page):
    run: str | None = None
    tenant: str | None = None


@router.get("", response_model=list[ApprovalInfo], responses=problems(403, 404))
def list_approvals(request: Request, caller: Caller, given: Annotated[ApprovalFilters, Query()]) -> Json:
    """The open approvals and questions that ask for one of the token's roles or for none, oldest first."""
    actions.permit(caller, "decide")
    if caller.tenant is not None and given.tenant not in (None, caller.tenant):
        return Json([])
    client = client_of(request, caller, given.tenant)
    found = client.approvals(given.run, roles=caller.roles, after=given.after, limit=given.limit + 1)
    return given.answer(request, found)


@router.get("/{id}", response_model=ApprovalInfo, responses=problems(403, 404))
def get_approval(id: str, caller: Caller, client: CallersClient) -> Json:
    """An approval or question, open or not."""
    return Json(actions.approval_for(client, caller, id).as_json())


@router.post(
    "/{id}", response_model=ApprovalInfo, responses=problems(403, 404, 409, 410), openapi_extra=Decide.documented()
)
def decide(id: str, caller: Caller, client: CallersClient, body: JsonBody) -> Json:
    """Approve, reject or answer. The same person may repeat their decision.

    A call that still lacks approvers stays `open`, with those so far in `approved_by`. One rejection ends it.
    Whoever started the run, is its user or signalled it gets 403, unless they have the role self-approve.
    """
    try:
        given = Decide.parse(body)
    except InvalidValue:
        actions.decidable(client, caller, id)  # 404 and 403 come before 422
        raise
    made = actions.decide(
        client,
        caller,
        id,
        given.decision,
        edit=given.edit,
        value=given.value,
        comment=given.comment,
        revision=given.revision,
    )
    return Json(made.as_json())
