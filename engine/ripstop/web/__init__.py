"""The web hook: the HTTP API, and the console on top of it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ripstop.web.identity import Identity

if TYPE_CHECKING:
    from fastapi import FastAPI, Request

    from ripstop.app import App
    from ripstop.settings import Settings

__all__ = ["Identity", "create_app"]


def create_app(
    settings_or_app: "Settings | App | None" = None,
    *,
    flower_url: str | None = None,
    authenticate: "Callable[[Request], Any] | None" = None,
) -> "FastAPI":
    """The web hook as an ASGI app, on these settings, an app's, or else the environment's.

    With an app, a run of an unknown workflow or with invalid inputs is refused at once.
    `authenticate(request)`, sync or async, gives the `Identity` of whoever the host application has logged in, or None.
    """
    from ripstop.app import App
    from ripstop.errors import UsageError
    from ripstop.settings import Settings
    from ripstop.web.application import build

    if authenticate is not None and not callable(authenticate):
        raise UsageError("authenticate must be a function that takes the request, and gives an Identity or None.")
    if isinstance(settings_or_app, App):
        return build(settings_or_app.settings, settings_or_app, flower_url, authenticate)
    return build(settings_or_app or Settings.load(), None, flower_url, authenticate)
