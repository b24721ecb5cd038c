"""The web hook through which people decide approvals."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI

    from ripstop.settings import Settings

__all__ = ["create_app"]


def create_app(settings: "Settings | None" = None) -> "FastAPI":
    """The web hook as an ASGI app, on `settings` or else on the environment's."""
    from ripstop.settings import Settings
    from ripstop.web.application import build

    return build(settings or Settings.load())
