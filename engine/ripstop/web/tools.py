"""The routes of the catalogue from which agents get their tools. All tenants share it."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel

from ripstop.client import ServerInfo, ToolInfo
from ripstop.web import actions
from ripstop.web.access import Caller, CallersClient
from ripstop.web.responses import Json, problems

router = APIRouter(
    prefix="/tools", tags=["tools"], responses=problems(403), dependencies=[actions.needs("read agents")]
)


class ToolFilters(BaseModel, extra="forbid"):
    category: str | None = None


@router.get("", response_model=list[ToolInfo])
def list_tools(client: CallersClient, given: Annotated[ToolFilters, Query()]) -> Json:
    """The tools that the servers offered when they were last asked."""
    return Json([tool.as_json() for tool in client.tools.list(category=given.category)])


@router.get("/categories", response_model=dict[str, list[ToolInfo]])
def list_categories(client: CallersClient) -> Json:
    """The same tools, by category."""
    return Json({name: [tool.as_json() for tool in tools] for name, tools in client.tools.categories().items()})


@router.post(
    "/refresh", response_model=list[ServerInfo], responses=problems(409), dependencies=[actions.needs("change agents")]
)
def refresh_tools(caller: Caller, client: CallersClient) -> Json:
    """Ask every server for its tools again. One that is down has a `problem`."""
    if caller.tenant is not None:
        raise HTTPException(403, "All tenants share the catalogue. Refresh it with a token that has no tenant.")
    return Json([server.as_json() for server in client.tools.refresh()])
