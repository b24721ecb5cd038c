"""Logging in and out, and refusing forms that another site posted.

The cookie holds a login's secret, whose token is looked up again for each page. Under a host application's
login, the console has no cookie and none of these routes.
"""

import hmac
import json
import re
import secrets
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.requests import ClientDisconnect

from ripstop.client import Client
from ripstop.journal import api_tokens
from ripstop.web import host_login
from ripstop.web.access import client_of, identify, journal_of
from ripstop.web.console.pages import Interruption, Urls, new_router, page, see

_LOGIN, _VISIT = "ripstop_login", "ripstop_visit"  # the second ties the login form to a browser
_LASTS = 14 * 24 * 3600
_ENDED = "Your login has ended, so nothing was done."
_CHALLENGE = {"WWW-Authenticate": 'Cookie realm="ripstop"'}
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")

router = new_router()
_MOST_FIELDS = 1000


async def _read_form(request: Request) -> dict[str, str]:
    try:
        body = await request.body()
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS)
    except (ValueError, ClientDisconnect):
        raise HTTPException(400, f"Send a whole form in UTF-8, with at most {_MOST_FIELDS:,} fields.") from None
    return {name: value.replace("\r\n", "\n") for name, value in pairs}  # a browser sends every line end as CRLF


Form = Annotated[dict[str, str], Depends(_read_form)]


def proof_of(secret: str) -> str:
    """The CSRF token, which shows that a form came from a page that was served to the holder of `secret`."""
    return hmac.new(secret.encode(), b"ripstop console form", "sha256").hexdigest()


def check_origin(request: Request, form: dict[str, str], secret: str | None) -> None:
    from_here = not host_login.is_marked_foreign(request)
    if not (from_here and secret and hmac.compare_digest(form.get("csrf", "").encode(), proof_of(secret).encode())):
        raise HTTPException(403, "This form is out of date or came from another site. Reload its page and try again.")


async def _viewer(request: Request) -> api_tokens.Bearer:
    if host_login.is_used(request):
        bearer = await _hosts_viewer(request)
        # No cookie is part of it, since a neighbouring site can plant one. Every server process makes the same.
        key = await run_in_threadpool(lambda: api_tokens.form_key(journal_of(request)))
        secret = json.dumps([key, bearer.name, bearer.tenant])
    else:
        secret = request.cookies.get(_LOGIN, "")
        bearer = await run_in_threadpool(_own_viewer, request, secret)
    request.state.viewer, request.state.form_secret, request.state.csrf = bearer, secret, proof_of(secret)
    return bearer


async def _hosts_viewer(request: Request) -> api_tokens.Bearer:
    try:
        bearer = await host_login.caller(request)
    except StarletteHTTPException as error:
        if request.method != "POST" or not (location := Headers(error.headers or {}).get("location")):
            raise
        # A browser would block this redirect if it leaves the site, and otherwise drop the form with no word.
        ended = page(request, "refusal", 401, title="You are not logged in", detail=_ENDED, log_in=location)
        ended.headers.update({name: value for name, value in Headers(error.headers).items() if name != "location"})
        ended.headers.update(_CHALLENGE)
        raise Interruption(ended) from None
    if bearer is None:
        raise HTTPException(401, _ENDED if request.method == "POST" else host_login.NOT_LOGGED_IN, _CHALLENGE)
    if bearer.scope == "start":
        raise HTTPException(403, f"{bearer.name} may only start and read runs, and may not use the console.")
    return bearer


def _own_viewer(request: Request, secret: str) -> api_tokens.Bearer:
    if not secret or (bearer := api_tokens.find_login(journal_of(request), secret)) is None:
        raw_path = request.scope.get("raw_path", b"").decode("latin-1")
        asked = raw_path + (f"?{request.url.query}" if request.url.query else "")
        raise Interruption(_form(request, 401, asked, _ENDED if request.method == "POST" else None))
    return bearer


Viewer = Annotated[api_tokens.Bearer, Depends(_viewer)]


def _client(request: Request, viewer: Viewer) -> Client:
    return client_of(request, viewer)


ViewersClient = Annotated[Client, Depends(_client)]


def _checked(request: Request, _: Viewer, form: Form) -> dict[str, str]:
    check_origin(request, form, request.state.form_secret)
    return form


ViewersForm = Annotated[dict[str, str], Depends(_checked)]


@router.get("/login")
def login_page(request: Request) -> Response:
    return _form(request, 200, "", None)


@router.post("/login")
def log_in(request: Request, form: Form) -> Response:
    check_origin(request, form, request.cookies.get(_VISIT))
    token, asked, home = form.get("token", "").strip(), form.get("next", ""), Urls(request)("/")
    if (bearer := identify(request, token)) is None:
        return _form(request, 401, asked, "This token is unknown or revoked.")
    if bearer.scope == "start":
        return _form(request, 403, asked, "This token is for a service that starts runs. Log in with a person's token.")
    is_ours = _OWN_PATH.fullmatch(asked) and asked.startswith(home) and asked != Urls(request)("/logout")
    first = home if bearer.scope == "decide" else Urls(request)("/overview")
    response = see(asked if is_ours and asked != home else first)
    _set_cookie(request, response, _LOGIN, api_tokens.begin_login(journal_of(request), token, _LASTS), _LASTS)
    return response


@router.post("/logout")
def log_out(request: Request, _: ViewersForm) -> Response:
    api_tokens.end_login(journal_of(request), request.cookies[_LOGIN])
    response = see(Urls(request)("/login"))
    _set_cookie(request, response, _LOGIN, "", 0)
    return response


def _form(request: Request, status: int, asked: str, problem: str | None) -> Response:
    visit = request.cookies.get(_VISIT) or secrets.token_urlsafe()
    response = page(request, "login", status, csrf=proof_of(visit), next=asked, problem=problem)
    if visit != request.cookies.get(_VISIT):
        _set_cookie(request, response, _VISIT, visit, None)
    if status == 401:
        response.headers.update(_CHALLENGE)
    return response


def _set_cookie(request: Request, response: Response, name: str, value: str, lasts: int | None) -> None:
    # Lax, so that a link from a notice to a run opens it.
    secure = request.url.scheme == "https"
    response.set_cookie(name, value, lasts, path=Urls(request)("/"), secure=secure, httponly=True, samesite="lax")
