"""What every page shares: its template, its headers, its URLs and how it shows an error."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from ripstop.web import host_login
from ripstop.web.console import assets, filters
from ripstop.web.responses import as_problem, refusal_of

_HEADERS = {"Referrer-Policy": "no-referrer", "X-Robots-Tag": "noindex"}  # a notice's link is a secret
_TITLES = {
    401: "You are not logged in",
    403: "That is not allowed",
    404: "There is nothing here",
    405: "There is nothing here",
    410: "It is too late for this",
    429: "Wait a moment",
    503: "Try again soon",
}

_templates = Environment(
    loader=PackageLoader("ripstop.web.console"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(filters.FILTERS)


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

    def within(self, id: str, **query: Any) -> Callable[..., str]:
        """Makes addresses of a run's page that have these parameters, and more."""
        return partial(self.run, id, **query)

    def asset(self, name: str) -> str:
        return self(f"/static/{name}", v=assets.VERSION)


class Interruption(Exception):
    """Answers with another page than the one that was asked for."""

    def __init__(self, response: Response) -> None:
        self.response = response


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    state = request.state
    shared = {"url": Urls(request), "viewer": getattr(state, "viewer", None), "csrf": getattr(state, "csrf", "")}
    shared |= {"host_login": host_login.is_used(request), "posted": request.method == "POST"}
    html = _templates.get_template(f"{template}.html").render(shared | values)
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


def see(url: str) -> Response:
    return RedirectResponse(url, 303)


def status_of(error: Exception) -> int | None:
    """The status of a refusal whose text may be shown."""
    return refusal.status if (refusal := refusal_of(error)) else None


def _refusal(request: Request, error: Exception) -> Response:
    if (refusal := refusal_of(error)) is None:
        raise error
    title = _TITLES.get(refusal.status, "That did not work")
    response = page(request, "refusal", refusal.status, title=title, detail=refusal.detail)
    response.headers.update(refusal.headers or {})
    return response


async def no_such_route(request: Request, error: Any) -> Response:
    """A page for a browser, and a problem for a program."""
    if "text/html" not in request.headers.get("accept", ""):
        return await as_problem(request, error)
    response = _refusal(request, HTTPException(error.status_code, "No page has this address.", error.headers))
    response.headers.update(_HEADERS)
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
