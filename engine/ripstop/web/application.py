"""Puts the routes together."""

from functools import lru_cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from ripstop.app import App
from ripstop.client import Client
from ripstop.client.overview import Overview
from ripstop.journal.reads import views
from ripstop.settings import Settings
from ripstop.web import actions, agents, approvals, bulk, console, keys, runs, tools
from ripstop.web.access import CallersClient, authenticate, journal_of
from ripstop.web.host_login import Authenticate
from ripstop.web.limits import Guesses, Limits
from ripstop.web.responses import ERROR_HANDLERS, Json, ProblemDetails, SecurityHeaders, problems

_CLIENTS_KEPT = 1000


def build(settings: Settings, code: App | None, flower_url: str | None, host_login: Authenticate | None) -> FastAPI:
    app = FastAPI(
        title="ripstop",
        version=version("ripstop"),
        openapi_url=None,
        exception_handlers=ERROR_HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings, app.state.app, app.state.flower_url = settings, code, flower_url
    app.state.guesses, app.state.authenticate = Guesses(), host_login
    # An app's client is kept, since a new one would ask the app's servers for their tools again.
    app.state.clients = lru_cache(_CLIENTS_KEPT)(code.client) if code else partial(Client.from_settings, settings)
    app.add_middleware(Limits, largest_body=settings.max_payload)
    app.add_middleware(SecurityHeaders)
    app.add_api_route("/healthz", health, response_model=dict[str, str], responses=problems(429, 503))
    app.add_api_route("/healthz", health, methods=["HEAD"], include_in_schema=False)

    guarded = APIRouter(dependencies=[Depends(authenticate)], responses=problems(401, 413, 422, 429, 503))
    counts_all = [actions.needs("read metrics")]
    guarded.add_api_route(
        "/metrics", metrics, response_class=PlainTextResponse, responses=problems(403), dependencies=counts_all
    )
    sees_all = [actions.needs("read overview")]
    guarded.add_api_route(
        "/api/overview", overview, response_model=Overview, responses=problems(403), dependencies=sees_all
    )
    guarded.add_api_route("/openapi.json", openapi, response_model=dict[str, Any])
    for part in (approvals, runs, bulk, keys, agents, tools):
        guarded.include_router(part.router, prefix="/api")
    app.include_router(guarded)
    console.install(app)
    return app


def health(request: Request) -> Json:
    """Healthy means that the journal answers a query."""
    views.statuses(journal_of(request), [])
    return Json({"status": "ok"})


def metrics(client: CallersClient) -> Response:
    """The journal's figures for Prometheus, or those of the token's tenant."""
    return Response(client.metrics(), media_type="text/plain; version=0.0.4")


def overview(client: CallersClient, since: str | None = None) -> Json:
    """What needs attention. `since` is a time, or a duration before now."""
    return Json(client.overview(since=since).as_json())


def openapi(request: Request) -> Json:
    """This description."""
    document = request.app.openapi()
    document["components"]["schemas"]["Problem"] = ProblemDetails.model_json_schema()
    return Json(document | {"servers": [{"url": request.scope.get("root_path") or "/"}]})
