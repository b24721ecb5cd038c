"""Puts the routes together."""

from fastapi import Depends, FastAPI, Request

from ripstop.journal import views
from ripstop.kernel.workflows import Registry
from ripstop.settings import Settings
from ripstop.web import approvals
from ripstop.web.access import authenticate, journal_of
from ripstop.web.limits import Limits, Logins
from ripstop.web.metrics import metrics
from ripstop.web.responses import ERROR_HANDLERS, Json, SecurityHeaders


def build(settings: Settings, registry: Registry | None, flower_url: str | None) -> FastAPI:
    app = FastAPI(title="ripstop", openapi_url=None, exception_handlers=ERROR_HANDLERS)
    app.state.settings, app.state.registry, app.state.flower_url = settings, registry, flower_url
    app.state.logins = Logins()
    app.add_middleware(Limits, largest_body=settings.max_payload)
    app.add_middleware(SecurityHeaders)
    app.add_api_route("/healthz", health, methods=["GET", "HEAD"])
    app.add_api_route("/metrics", metrics)
    app.include_router(approvals.router, prefix="/api", dependencies=[Depends(authenticate)])
    return app


def health(request: Request) -> Json:
    """Healthy means that the journal answers a query."""
    views.statuses(journal_of(request), [])
    return Json({"status": "ok"})
