"""JSON responses, lists in pages, and errors as the problem details of RFC 9457."""

import json
import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ripstop import errors
from ripstop.client import AgentInfo, ApprovalInfo, RunInfo

log = logging.getLogger("ripstop.web")

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # a signed link must not leak, and no-referrer would blank a form's Origin
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_STATUSES = {errors.NotFound: 404, errors.Conflict: 409, errors.Expired: 410, errors.InvalidValue: 422}


class SecurityHeaders:
    """Gives every response those of the headers that it has not set itself."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self._app(scope, receive, send_with_headers)


class Json(Response):
    """Encoded as ASCII, so that it can carry text that is not valid Unicode."""

    media_type = "application/json"

    def __init__(self, content: Any, status_code: int = 200, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(json.dumps(content), status_code, {**_HEADERS, **(headers or {})})  # a 500 skips middleware


class Page(BaseModel, extra="forbid"):
    """Unknown parameters are refused: a misspelt filter would list everything."""

    limit: int = Field(100, ge=1, le=1000)
    after: str | None = Field(None, description="The last id of the page before.")

    def answer(self, request: Request, found: Sequence[RunInfo | ApprovalInfo | AgentInfo]) -> Json:
        """A JSON array, with the next page in a Link header. `found` has one more than the limit if a page follows."""
        shown, headers = found[: self.limit], {}
        if len(found) > self.limit:
            headers["Link"] = f'<{request.url.include_query_params(after=shown[-1].id)}>; rel="next"'
        return Json([each.as_json() for each in shown], headers=headers)


class ProblemDetails(BaseModel, title="Problem"):
    """An error, as in RFC 9457. A decision that came second is told the first's `by` and `decision`.

    A retry that is refused because it would repeat effects is told those `effects`.
    """

    type: str
    title: str
    status: int
    detail: str
    by: str | None = None
    decision: str | None = None
    effects: list[str] | None = None


class Problem(Json):
    media_type = "application/problem+json"

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any) -> None:
        standard = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
        super().__init__(standard | members, status, headers)


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    content = {Problem.media_type: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def first_problem(found: Sequence[Any]) -> str:
    """The first of pydantic's errors, as a phrase."""
    return f"{': '.join([*map(str, found[0]['loc']), found[0]['msg'].removeprefix('Value error, ')]):.300}"


class Refusal(NamedTuple):
    status: int
    detail: str
    headers: Mapping[str, str] | None = None


def refusal_of(error: Exception) -> Refusal | None:
    """What the caller is told, as JSON or on a page. None for a fault of the server's."""
    match error:
        case HTTPException():
            return Refusal(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return Refusal(422, f"The request is refused: {first_problem(error.errors())}.")
        case errors.DatabaseUnavailable() | errors.SchemaMismatch():
            log.warning("%s", error)  # it names the database, which is not the caller's business
            unsure = " The request may yet take effect." if getattr(error, "may_have_written", False) else ""
            return Refusal(503, f"The journal's database is not available.{unsure} Try again.", {"Retry-After": "5"})
    return next((Refusal(status, str(error)) for kind, status in _STATUSES.items() if isinstance(error, kind)), None)


async def as_problem(request: Request, error: Exception) -> Problem:
    winner = {"by": error.by, "decision": error.decision} if isinstance(error, errors.AlreadyDecided) else {}
    effects = {"effects": error.effects} if isinstance(error, errors.WouldRepeat) else {}
    status, detail, headers = refusal_of(error) or Refusal(500, "The server failed. Its log has the cause.")
    return Problem(status, detail, headers, **winner, **effects)


ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys(
    [
        HTTPException,
        RequestValidationError,
        *_STATUSES,
        errors.DatabaseUnavailable,
        errors.SchemaMismatch,
        Exception,  # Starlette answers with this handler, then logs the traceback
    ],
    as_problem,
)
