"""The routes that show and release business keys."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from pydantic import BaseModel, Field

from ripstop.client import Client, KeyInfo
from ripstop.errors import NotFound
from ripstop.journal.api_tokens import Bearer
from ripstop.web import actions
from ripstop.web.access import Caller, client_of
from ripstop.web.bodies import JsonBody, Release
from ripstop.web.responses import Json, problems

router = APIRouter(prefix="/keys", tags=["keys"])


class Whose(BaseModel, extra="forbid"):
    tenant: str | None = Field(None, description="By default, the token's.")


@router.post(
    "/{key:path}/release",
    response_model=KeyInfo,
    responses=problems(403, 404, 409),
    dependencies=[actions.needs("release")],
    openapi_extra=Release.documented(),
)
def release_key(
    request: Request,
    key: str,
    caller: Caller,
    body: JsonBody,
    whose: Annotated[Whose, Query()],
    idempotency_key: Annotated[str | None, Header(description="A release with this key is made only once.")] = None,
) -> Json:
    """Free a key whose effect was undone, so that the next call with it runs."""
    comment, client = Release.parse(body).comment, _client(request, caller, whose, key)
    return Json(actions.release_key(client, caller, key, comment, idempotency_key).as_json())


@router.get("/{key:path}", response_model=KeyInfo, responses=problems(404))
def get_key(request: Request, key: str, caller: Caller, whose: Annotated[Whose, Query()]) -> Json:
    """What a key holds, and its releases."""
    return Json(_client(request, caller, whose, key).key(key).as_json())


def _client(request: Request, caller: Bearer, whose: Whose, key: str) -> Client:
    if caller.tenant is not None and whose.tenant not in (None, caller.tenant):
        raise NotFound(f"There is no key {key!r:.200}.")
    return client_of(request, caller, whose.tenant)
