"""The routes that create, show and run stored agents."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool

from ripstop.base.durations import seconds
from ripstop.client import AgentInfo, AsyncRun, Run, RunInfo
from ripstop.client.agents import Agents
from ripstop.errors import InvalidValue
from ripstop.journal.api_tokens import Bearer
from ripstop.web import actions
from ripstop.web.access import Caller, client_of
from ripstop.web.agent_requests import LONGEST_WAIT, AgentFilters, AgentQuery, NewAgent, Session, Whose
from ripstop.web.bodies import JsonBody
from ripstop.web.responses import Json, problems

router = APIRouter(prefix="/agents", tags=["agents"], responses=problems(403, 404, 409))

_READ, _CHANGE, _START = ([actions.needs(each)] for each in ("read agents", "change agents", "start"))
_Whose = Annotated[Whose, Query()]

_threads = ThreadPoolExecutor(4, "ripstop-waits")  # for the queries of a wait, which itself holds no thread


@dataclass(frozen=True)
class AgentRun(RunInfo):
    """`warning` says so if no live worker has the agent's servers. The run then waits for one."""

    warning: str | None


@dataclass(frozen=True)
class ClearedSession:
    """How many turns were removed."""

    turns: int


def _agents(request: Request, caller: Bearer, given: Whose) -> Agents:
    agents = client_of(request, caller, given.tenant).agents
    return agents if given.owner is None else agents.of(given.owner)


@router.get("", response_model=list[AgentInfo], dependencies=_READ)
def list_agents(request: Request, caller: Caller, given: Annotated[AgentFilters, Query()]) -> Json:
    """The agents that match every filter, newest first."""
    agents = _agents(request, caller, given)
    return given.answer(request, agents.list(status=given.status, after=given.after, limit=given.limit + 1))


@router.post(
    "",
    status_code=201,
    response_model=AgentInfo,
    responses={200: {"model": AgentInfo, "description": "The owner already has an agent with these tools."}},
    openapi_extra=NewAgent.documented(),
    dependencies=_CHANGE,
)
def create_agent(request: Request, caller: Caller, body: JsonBody) -> Json:
    """Turn a description into a stored agent. If it matches no tool, nothing is created."""
    given = NewAgent.parse(body)
    agent, created = _agents(request, caller, given).create(**given.model_dump(exclude={"tenant", "owner"}))
    return Json(agent.as_json(), 201 if created else 200, {"Location": _path(request, "agents", agent.id)})


@router.get("/{id}", response_model=AgentInfo, dependencies=_READ)
def get_agent(request: Request, id: str, caller: Caller, given: _Whose) -> Json:
    """An agent, with its tools and the reason for each."""
    return Json(_agents(request, caller, given).get(id).as_json())


@router.delete("/{id}", response_model=AgentInfo, dependencies=_CHANGE)
def delete_agent(request: Request, id: str, caller: Caller, given: _Whose) -> Json:
    """Start no more runs of an agent. Its open runs go on."""
    return Json(_agents(request, caller, given).delete(id).as_json())


@router.get("/{id}/config", response_model=dict[str, Any], dependencies=_READ)
def get_agent_config(request: Request, id: str, caller: Caller, given: _Whose) -> Json:
    """The goal, instructions, permissions and limits that were derived from the description."""
    return Json(_agents(request, caller, given).config(id))


@router.post(
    "/{id}/run", status_code=201, response_model=AgentRun, openapi_extra=AgentQuery.documented(), dependencies=_START
)
async def run_agent(request: Request, id: str, caller: Caller, body: JsonBody) -> Json:
    """Queue a run. With `wait`, the reply comes when the run ends or needs a person, or when that time is over."""
    given = AgentQuery.parse(body)
    if given.auto_approve:
        actions.permit_auto_approval(caller)
    if (wait := seconds(given.wait or 0, "wait")) > LONGEST_WAIT:
        raise InvalidValue(f"wait is past the limit of {LONGEST_WAIT} seconds. For longer, follow the run's events.")
    run, warning = await run_in_threadpool(_start, request, id, caller, given)
    if wait:
        with suppress(TimeoutError):
            await AsyncRun(run, _threads).wait(wait)
    info = await run_in_threadpool(run.info)
    return Json(info.as_json() | {"warning": warning}, 201, {"Location": _path(request, "runs", run.id)})


def _start(request: Request, id: str, caller: Bearer, given: AgentQuery) -> tuple[Run[Any], str | None]:
    agents = _agents(request, caller, given)
    warning = agents.unserved(id)
    run = agents.run(
        id,
        by=caller.name,
        auto_approve_by=caller.name if given.auto_approve else None,
        roles=caller.roles,
        **given.model_dump(include={"query", "user", "session", "max_turns", "run_id", "priority"}),
    )
    return run, warning


@router.delete("/{id}/session", response_model=ClearedSession, dependencies=_CHANGE)
def clear_agent_session(
    request: Request, id: str, caller: Caller, in_query: Annotated[Session, Query()], body: JsonBody
) -> Json:
    """Forget a session's turns. The parameters may be sent as a JSON body instead."""
    if body and in_query.model_dump(exclude_none=True):
        raise InvalidValue("Name the session in the query or in the body, not in both.")
    given = Session.parse(body) if body else in_query
    agents = _agents(request, caller, given)
    if given.session is None:
        agents.get(id)  # 404 comes before 422
        raise InvalidValue("Say which session to clear, with ?sessionId=NAME.")
    return Json({"turns": agents.clear_session(id, given.session, user=given.user)})


def _path(request: Request, collection: str, id: str) -> str:
    return f"{quote(request.scope.get('root_path', '').rstrip('/'))}/api/{collection}/{quote(id, safe='')}"
