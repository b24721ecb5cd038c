"""The routes that start, show and steer runs."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import Field
from starlette.routing import Match
from starlette.types import Scope

from ripstop.base.typed.exact_json import typed, untyped
from ripstop.client import Client, Run, RunInfo, StepInfo
from ripstop.errors import InvalidValue, NotFound
from ripstop.kernel.workflows import Registry
from ripstop.web import actions, events
from ripstop.web.access import Caller, CallersClient, Login
from ripstop.web.bodies import Cancel, JsonBody, Resolve, Retry, Start
from ripstop.web.responses import Json, Page, problems


class _RunRoute(APIRoute):
    """An escaped slash is part of the id: /runs/a%2Fsignals/cancel cancels a/signals, and sends no signal to a."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if b"%2f" in (raw := scope.get("raw_path") or b"").lower():
            path = "/".join(unquote(part).replace("/", "%2F") for part in raw.split(b"/"))
            if super().matches({**scope, "path": path})[0] == Match.NONE:
                return Match.NONE, {}
        return super().matches(scope)


router = APIRouter(prefix="/runs", tags=["runs"], route_class=_RunRoute)

_RUN = "/{id:path}"  # an id may have slashes, so the route of the run itself comes last
_REFUSALS = problems(403, 404, 409)
_SIGNAL, _CANCEL, _RESOLVE, _RESUME = ([actions.needs(it)] for it in ("signal", "cancel", "resolve", "resume"))
_TERMINATE, _RETRY = [actions.needs("terminate")], [actions.needs("retry")]
_ANY_JSON: dict[str, Any] = {"requestBody": {"content": {"application/json": {"schema": {}}}}}


@dataclass(frozen=True)
class RunWithSteps(RunInfo):
    steps: list[StepInfo]


@dataclass(frozen=True)
class SignalReceipt:
    """`new` is false if the run already had a signal of this name with this Idempotency-Key."""

    new: bool


class RunFilters(Page):
    status: list[str] = Field([], description="Any of these.")
    workflow: str | None = None
    label: list[str] = Field([], description="NAME=VALUE")
    tenant: str | None = None
    parent: str | None = None
    since: str | None = Field(None, description="A time, or a duration before now.")
    until: str | None = Field(None, description="A time, or a duration before now.")
    prefix: str | None = Field(None, description="The start of an id.")
    search: str | None = Field(
        None, description="A part of an id, workflow, user or label, or words of inputs or keys."
    )
    user: str | None = None
    error: str | None = Field(None, description="The id of a group of failures in the overview.")
    failed_tool: str | None = Field(None, description="A tool that failed in a run that succeeded.")


def _run(id: str, client: CallersClient) -> Run[Any]:
    try:
        return client.get(id)
    except (NotFound, InvalidValue):
        raise NotFound(f"There is no run {id!r:.220}.") from None


CallersRun = Annotated[Run[Any], Depends(_run)]


@router.get("", response_model=list[RunInfo], responses=problems(404))
def list_runs(request: Request, client: CallersClient, given: Annotated[RunFilters, Query()]) -> Json:
    """The runs that match every filter, newest first.

    If a search did not read all encrypted inputs, the header Ripstop-Inputs-Searched-Since has the `until` to go on at.
    """
    found = client.runs(
        [status for several in given.status for status in several.split(",") if status],
        labels={name: value for name, _, value in (label.partition("=") for label in given.label)},
        limit=given.limit + 1,
        **given.model_dump(exclude={"status", "label", "limit"}),
    )
    answer = given.answer(request, found)
    if found.searched_since:
        answer.headers["Ripstop-Inputs-Searched-Since"] = found.searched_since.isoformat()
    return answer


@router.post(
    "", status_code=201, response_model=RunInfo, responses=problems(403, 409), openapi_extra=Start.documented()
)
def start_run(request: Request, caller: Caller, body: JsonBody) -> Json:
    """Queue a run. The same id again gives the same run; with other inputs, a conflict."""
    actions.permit(caller, "start")
    given = Start.parse(body)
    if caller.tenant is not None and given.tenant not in (None, caller.tenant):
        raise HTTPException(403, f"{caller.name} starts runs only for the tenant {caller.tenant}.")
    workflow, inputs = given.workflow.strip(), untyped(given.inputs or {})
    if request.app.state.app is not None:
        _check(request.app.state.app.registry, workflow, inputs)
    client = Client.from_settings(request.app.state.settings, tenant=caller.tenant or given.tenant)
    run = client.start(workflow, inputs, by=caller.name, **given.model_dump(exclude={"workflow", "inputs", "tenant"}))
    return Json(run.info().as_json(), 201, {"Location": f"{quote(request.scope['path'])}/{quote(run.id, safe='')}"})


def _check(registry: Registry, workflow: str, inputs: dict[str, Any]) -> None:
    try:
        registry.workflow(workflow).signature.admit(inputs)
    except NotFound as unknown:
        raise InvalidValue(f"{unknown!s:.1000}") from None


@router.post(
    f"{_RUN}/signals/{{name}}",
    response_model=SignalReceipt,
    responses=_REFUSALS,
    openapi_extra=_ANY_JSON,
    dependencies=_SIGNAL,
)
def signal_run(
    name: str,
    caller: Caller,
    run: CallersRun,
    body: JsonBody,
    idempotency_key: Annotated[str | None, Header(description="A signal with this key is sent only once.")] = None,
) -> Json:
    """Send the body to `ctx.receive(name)`. It is refused if it does not fit the schema of a receive that waits."""
    is_new = run._signal(
        name, lambda schema: typed(body, schema) if schema else untyped(body), idempotency_key, caller.name
    )
    return Json({"new": is_new})


@router.post(
    f"{_RUN}/cancel",
    response_model=RunInfo,
    responses=_REFUSALS,
    openapi_extra=Cancel.documented(),
    dependencies=_CANCEL,
)
def cancel_run(caller: Caller, run: CallersRun, body: JsonBody) -> Json:
    """Ask the run to stop. It ends once its effects and its `finally` blocks have finished."""
    actions.permit(caller, "cancel", run)
    run.cancel(by=caller.name, reason=Cancel.parse(body).reason)
    return Json(run.info().as_json())


@router.post(
    f"{_RUN}/terminate",
    response_model=RunInfo,
    responses=_REFUSALS,
    openapi_extra=Cancel.documented(),
    dependencies=_TERMINATE,
)
def terminate_run(caller: Caller, run: CallersRun, body: JsonBody) -> Json:
    """End the run and its children now, with no `finally`."""
    actions.terminate(caller, run, Cancel.parse(body).reason)
    return Json(run.info().as_json())


@router.post(
    f"{_RUN}/retry", response_model=RunInfo, responses=_REFUSALS, openapi_extra=Retry.documented(), dependencies=_RETRY
)
def retry_run(caller: Caller, run: CallersRun, body: JsonBody) -> Json:
    """Have a failed run go on from its failure. If that would repeat effects, the 409 lists them as `effects`."""
    given = Retry.parse(body)
    actions.retry(caller, run, given.repeat_effects, given.step)
    return Json(run.info().as_json())


@router.post(
    f"{_RUN}/resolve",
    response_model=RunInfo,
    responses=_REFUSALS,
    openapi_extra=Resolve.documented(),
    dependencies=_RESOLVE,
)
def resolve_step(caller: Caller, run: CallersRun, body: JsonBody) -> Json:
    """Say what became of a step that is in doubt or waits for reconcile."""
    given = Resolve.parse(body)
    happened = given.resolution == "happened"
    outcome: dict[str, Any] = {"result": untyped(given.result)} if happened else {given.resolution: True}
    actions.resolve(caller, run, given.step, attempt=given.attempt, comment=given.comment, **outcome)
    return Json(run.info().as_json())


@router.post(f"{_RUN}/resume", response_model=RunInfo, responses=_REFUSALS, dependencies=_RESUME)
def resume_run(caller: Caller, run: CallersRun) -> Json:
    """Replay a stuck run again, once its code is fixed."""
    run.resume(by=caller.name)
    return Json(run.info().as_json())


@router.get(f"{_RUN}/events", response_class=Response, responses=problems(404) | events.DOCUMENTED)
def follow_run(
    login: Annotated[Login, Depends()],
    run: CallersRun,
    last_event_id: Annotated[str | None, Header(description="Go on after this event.")] = None,
    after: Annotated[str | None, Query(description="The same, for a first connection.")] = None,
    follow: Annotated[bool, Query(description="False stops at the present.")] = True,
) -> Response:
    """Server-sent events, from the run's start to its end."""
    return events.stream(run, last_event_id or after or None, login, follow=follow)


@router.get(_RUN, response_model=RunWithSteps, responses=problems(404))
def get_run(run: CallersRun) -> Json:
    """A run with its steps."""
    return Json(run.info().as_json() | {"steps": [step.as_json() for step in run.steps()]})
