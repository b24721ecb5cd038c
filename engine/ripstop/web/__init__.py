"""The web hook: the HTTP API, and the console on top of it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI

    from ripstop.app import App
    from ripstop.settings import Settings

__all__ = ["create_app"]


def create_app(settings_or_app: "Settings | App | None" = None, *, flower_url: str | None = None) -> "FastAPI":
    """The web hook as an ASGI app, on these settings, an app's, or else the environment's.

    With an app, a run of an unknown workflow or with invalid inputs is refused at once.
    """
    from ripstop.app import App
    from ripstop.settings import Settings
    from ripstop.web.application import build

    if isinstance(settings_or_app, App):
        return build(settings_or_app.settings, settings_or_app, flower_url)
    return build(settings_or_app or Settings.load(), None, flower_url)
