"""Callers whom the host application has logged in."""

import inspect
import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast, get_args
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from ripstop.errors import InvalidValue
from ripstop.journal.api_tokens import Bearer, Scope
from ripstop.kernel.names import check_label

Authenticate = Callable[[Request], Any]

NOT_LOGGED_IN = "Log in to the application first."
_FIELDS = ("name", "roles", "tenant", "scope")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
log = logging.getLogger("ripstop.web")


def is_used(request: Request) -> bool:
    return request.app.state.authenticate is not None


async def caller(request: Request) -> Bearer | None:
    """Whom the host's function names. What it raises is passed on, so that it can redirect to its login."""
    found = await run_in_threadpool(request.app.state.authenticate, request)
    if inspect.isawaitable(found):
        found = await found
    try:
        return None if _is_nobody(found) else _bearer(found)
    except InvalidValue as error:
        log.error("authenticate= returned a %s that is refused. %s", type(found).__name__, error)
        raise HTTPException(500, "The application's login gave no usable caller. Its log has the cause.") from None


def _is_nobody(found: Any) -> bool:
    """Frameworks give a stranger a user object too."""
    if callable(is_authenticated := getattr(found, "is_authenticated", True)):
        raise InvalidValue("Its is_authenticated is a method. Call it, and return a ripstop.web.Identity or None.")
    return found is None or not is_authenticated


def _fields(found: Any) -> Mapping[str, Any]:
    """A tenant or a scope under another name must not pass for none, which gives the most."""
    if isinstance(found, Mapping):
        if unknown := sorted(str(key) for key in found if key not in _FIELDS):
            raise InvalidValue(f"It has the unknown key {unknown[0]!r:.80}. Its keys may be: {', '.join(_FIELDS)}.")
        given, needed = found, ["name", "roles"]
    else:
        given = {field: getattr(found, field) for field in _FIELDS if hasattr(found, field)}
        needed = ["name", "roles", "tenant"]
    if missing := [field for field in needed if field not in given]:
        raise InvalidValue(f"It has no {missing[0]}. Return a ripstop.web.Identity, or None for a stranger.")
    return given


def _bearer(found: Any) -> Bearer:
    """Anything unclear is refused, since a guess could give a caller more than was meant."""
    given = _fields(found)
    name, roles, tenant, scope = given["name"], given["roles"], given.get("tenant"), given.get("scope", "all")
    if isinstance(roles, str | bytes | Mapping) or not isinstance(roles, Collection | None):
        raise InvalidValue(f'Its roles are a {type(roles).__name__}. Give a list of names, such as ["manager"].')
    if scope not in get_args(Scope):
        raise InvalidValue(f"Its scope must be one of: {', '.join(get_args(Scope))}.")
    return Bearer(
        check_label(name, "Its name"),
        tuple(sorted({check_label(role, "A role") for role in roles or ()})),
        None if tenant is None else check_label(tenant, "Its tenant"),
        cast(Scope, scope),
    )


def is_marked_foreign(request: Request) -> bool:
    """Whether the browser says that another origin made the request. It says so only over HTTPS and to localhost."""
    return request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")


def _is_own_origin(request: Request, origin: str) -> bool:
    """A proxy may rewrite Host, so the address at which people reach the server counts too."""
    if origin.partition("://")[2] == request.headers.get("host"):
        return True
    if (public_url := request.app.state.settings.public_url) is None:
        return False
    public = urlsplit(public_url.lower())
    return origin == f"{public.scheme}://{public.netloc.removesuffix(_DEFAULT_PORTS[public.scheme])}"


def refuse_other_sites(request: Request) -> None:
    """For the API. A browser adds the host's cookie to any site's request, which it never does with a token."""
    if request.method in ("GET", "HEAD"):
        return
    headers = request.headers
    if is_marked_foreign(request):
        raise HTTPException(403, "This request came from another site. Send it from the application's own pages.")
    if "sec-fetch-site" not in headers and "origin" in headers and not _is_own_origin(request, headers["origin"]):
        raise HTTPException(
            403,
            "This request's Origin is not the server's. If it came from the application's own pages through a proxy, "
            "set RIPSTOP_PUBLIC_URL to the address at which people reach ripstop, or have the proxy keep Host.",
        )
    # No form can send this type, and another site's script must ask first.
    is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
    if request.method == "POST" and not is_json:
        raise HTTPException(403, "Under the application's login, send the header Content-Type: application/json.")
