"""The console: pages on which people decide, and watch runs."""

from fastapi import FastAPI

from ripstop.web.console import assets, decisions, gates, ladders, login, runs

__all__ = ["install"]


def install(app: FastAPI) -> None:
    for part in (assets, login, decisions, runs, gates, ladders):
        app.include_router(part.router, include_in_schema=False)
