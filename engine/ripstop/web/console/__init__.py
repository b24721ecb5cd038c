"""The console: pages on which people decide, and watch runs."""

from fastapi import FastAPI

from ripstop.web.console import (
    assets,
    bulk,
    decisions,
    doubts,
    inbox,
    login,
    overview,
    reports,
    run_list,
    runs,
    selection,
)
from ripstop.web.console.pages import no_such_route

__all__ = ["install"]


def install(app: FastAPI) -> None:
    for part in (assets, bulk, decisions, doubts, inbox, overview, run_list, runs, reports, selection):
        app.include_router(part.router, include_in_schema=False)
    if app.state.authenticate is None:
        app.include_router(login.router, include_in_schema=False)
    for status in (404, 405):
        app.add_exception_handler(status, no_such_route)
