"""Callers whom the host application has logged in."""

import inspect
import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, cast, get_args

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from ripstop.errors import InvalidValue
from ripstop.journal.api_tokens import Bearer, Scope
from ripstop.kernel.names import check_label

Authenticate = Callable[[Request], Any]

NOT_LOGGED_IN = "Log in to the application first."
_ABSENT = object()
log = logging.getLogger("ripstop.web")


def is_used(request: Request) -> bool:
    return request.app.state.authenticate is not None


async def caller(request: Request) -> Bearer | None:
    """Whom the host's function names. What it raises is passed on, so that it can redirect to its login."""
    found = await run_in_threadpool(request.app.state.authenticate, request)
    if inspect.isawaitable(found):
        found = await found
    try:
        return None if found is None else _bearer(found)
    except InvalidValue as error:
        log.error("authenticate= returned a %s that is refused. %s", type(found).__name__, error)
        raise HTTPException(500, "The application's login gave no usable caller. Its log has the cause.") from None


def _bearer(found: Any) -> Bearer:
    """Anything unclear is refused, since a guess could give a caller more than was meant."""
    get: Callable[[str, Any], Any] = found.get if isinstance(found, Mapping) else partial(getattr, found)
    name, roles, tenant, scope = get("name", None), get("roles", _ABSENT), get("tenant", _ABSENT), get("scope", "all")
    if name is None or roles is _ABSENT:
        raise InvalidValue("It needs a name and roles. Return a ripstop.web.Identity, or None for a stranger.")
    if isinstance(roles, str | bytes | Mapping) or not isinstance(roles, Collection | None):
        raise InvalidValue(f'Its roles are a {type(roles).__name__}. Give a list of names, such as ["manager"].')
    if tenant is _ABSENT:
        for field in map(str, found if isinstance(found, Mapping) else dir(found)):
            if field.lower().startswith("tenant"):
                raise InvalidValue(f"It has {field} and no tenant, and so would see every tenant. Give it a tenant.")
    if scope not in get_args(Scope):
        raise InvalidValue(f"Its scope must be one of: {', '.join(get_args(Scope))}.")
    return Bearer(
        check_label(name, "Its name"),
        tuple(sorted({check_label(role, "A role") for role in roles or ()})),
        None if tenant is None or tenant is _ABSENT else check_label(tenant, "Its tenant"),
        cast(Scope, scope),
    )


def refuse_other_sites(request: Request) -> None:
    """For the API. A browser adds the host's cookie to any site's request, which it never does with a token."""
    if request.method in ("GET", "HEAD"):
        return
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        from_here = site in ("same-origin", "none")
    else:  # a browser sends that header only over HTTPS and to localhost
        from_here = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not from_here:
        raise HTTPException(403, "This request came from another site. Send it from the application's own pages.")
    # No form can send this type, and another site's script must ask first.
    is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
    if request.method == "POST" and not is_json:
        raise HTTPException(403, "Under the application's login, send the header Content-Type: application/json.")
