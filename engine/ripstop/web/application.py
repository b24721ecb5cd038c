"""Puts the routes together."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import PlainTextResponse

from ripstop.journal import views
from ripstop.kernel.workflows import Registry
from ripstop.settings import Settings
from ripstop.web import approvals, console, runs
from ripstop.web.access import authenticate, journal_of
from ripstop.web.limits import Limits, Logins
from ripstop.web.metrics import metrics
from ripstop.web.responses import ERROR_HANDLERS, Json, ProblemDetails, SecurityHeaders, problems


def build(settings: Settings, registry: Registry | None, flower_url: str | None) -> FastAPI:
    app = FastAPI(
        title="ripstop",
        version=version("ripstop"),
        openapi_url=None,
        exception_handlers=ERROR_HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings, app.state.registry, app.state.flower_url = settings, registry, flower_url
    app.state.logins = Logins()
    app.add_middleware(Limits, largest_body=settings.max_payload)
    app.add_middleware(SecurityHeaders)
    app.add_api_route("/healthz", health, response_model=dict[str, str], responses=problems(429, 503))
    app.add_api_route("/healthz", health, methods=["HEAD"], include_in_schema=False)

    guarded = APIRouter(dependencies=[Depends(authenticate)], responses=problems(401, 413, 422, 429, 503))
    guarded.add_api_route("/metrics", metrics, response_class=PlainTextResponse)
    guarded.add_api_route("/openapi.json", openapi, response_model=dict[str, Any])
    guarded.include_router(approvals.router, prefix="/api")
    guarded.include_router(runs.router, prefix="/api")
    app.include_router(guarded)
    console.install(app)
    return app


def health(request: Request) -> Json:
    """Healthy means that the journal answers a query."""
    views.statuses(journal_of(request), [])
    return Json({"status": "ok"})


def openapi(request: Request) -> Json:
    """This description."""
    document = request.app.openapi()
    document["components"]["schemas"]["Problem"] = ProblemDetails.model_json_schema()
    return Json(document | {"servers": [{"url": request.scope.get("root_path") or "/"}]})
