"""What every page shares: its template, its headers, its URLs and how it tells of an error."""

import logging
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from ripstop import errors
from ripstop.web.console import assets, showing

log = logging.getLogger("ripstop.web")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "no-referrer",  # a notice's link is a secret
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Cross-Origin-Opener-Policy": "same-origin",
}
_STATUSES = {errors.NotFound: 404, errors.Conflict: 409, errors.Expired: 410, errors.InvalidValue: 422}

_templates = Environment(
    loader=PackageLoader("ripstop.web.console"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(showing.FILTERS)


class Urls:
    """Paths under the prefix at which the app is mounted."""

    def __init__(self, request: Request) -> None:
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))

    def __call__(self, path: str, **query: Any) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return self._root + path + (f"?{urlencode(given)}" if given else "")

    def run(self, id: str, **query: Any) -> str:
        # A browser would resolve the ids "." and ".." as folders. The space is stripped when the id is read.
        return self("/runs/" + quote(f"{id} " if id in (".", "..") else id, safe=""), **query)

    def asset(self, name: str) -> str:
        return self(f"/static/{name}", v=assets.VERSION)


class Interruption(Exception):
    """Answers with another page than the one that was asked for."""

    def __init__(self, response: Response) -> None:
        self.response = response


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    state = request.state
    shared = {"url": Urls(request), "viewer": getattr(state, "viewer", None), "csrf": getattr(state, "csrf", "")}
    html = _templates.get_template(f"{template}.html").render(shared | values)
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


def see(url: str) -> Response:
    return RedirectResponse(url, 303)


def status_of(error: Exception) -> int | None:
    """The status of a refusal whose text may be shown."""
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)


def _refusal(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, detail = 422, "The address is refused: {loc[1]}: {msg}.".format(**error.errors()[0])
    elif isinstance(error, errors.DatabaseUnavailable | errors.SchemaMismatch):
        log.warning("%s", error)  # it names the database, which is not the reader's business
        status, detail = 503, "The journal's database is not available. Try again."
    elif known := status_of(error):
        status, detail = known, str(error)
    else:
        raise error
    response = page(request, "refusal", status, title=HTTPStatus(status).phrase, detail=detail)
    response.headers.update(headers or {})
    return response


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handle(request)
            except Interruption as interruption:
                response = interruption.response
            except Exception as error:
                response = _refusal(request, error)
            response.headers.update(_HEADERS)
            return response

        return answer


def new_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)
