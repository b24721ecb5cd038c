"""The list of runs, and its filters."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Query, Request, Response

from ripstop.client import Client
from ripstop.client.run_query import RunQuery
from ripstop.journal.reads import console
from ripstop.kernel.states import ENDED, RunStatus
from ripstop.web.access import journal_of
from ripstop.web.console.login import Viewer, ViewersClient
from ripstop.web.console.pages import new_router, page

_PAGE = 50
_OPEN = [status.value for status in RunStatus if status not in ENDED]  # ended runs are too many to count

router = new_router()


@dataclass(frozen=True)
class ListFilters:
    """The list's query parameters. One that is empty is not given."""

    status: str = ""  # or several, with commas
    q: str = ""
    workflow: str = ""
    label: Annotated[tuple[str, ...], Query()] = ()  # NAME=VALUE
    user: str = ""
    tenant: str = ""
    parent: str = ""
    error: str = ""
    failed_tool: str = ""
    since: str = ""
    until: str = ""

    def pairs(self) -> list[tuple[str, str]]:
        """Those that are given."""
        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        every = ((name, one) for name, value in given for one in ([value] if isinstance(value, str) else value))
        return [(name, value.strip()) for name, value in every if value.strip()]

    def keywords(self) -> dict[str, Any]:
        """As `Client.runs` takes them."""
        given: dict[str, Any] = {"search" if name == "q" else name: value for name, value in self.pairs()}
        if given.pop("label", None):
            given["labels"] = dict(value.partition("=")[::2] for name, value in self.pairs() if name == "label")
        return given | {"status": [each for each in self.status.split(",") if each.strip()]}

    def query(self, client: Client) -> RunQuery:
        return RunQuery(client._connection, **self.keywords())

    def but(self, **changes: Any) -> "ListFilters":
        return replace(self, **changes)

    def link(self, path: str, **more: str) -> str:
        """`path` with these filters, and `more` parameters."""
        pairs = [*((name, value) for name, value in more.items() if value), *self.pairs()]
        return f"{path}?{urlencode(pairs)}" if pairs else path


GivenFilters = Annotated[ListFilters, Depends()]


@router.get("/runs")
def runs_page(
    request: Request, viewer: Viewer, client: ViewersClient, filters: GivenFilters, after: str = ""
) -> Response:
    runs = filters.query(client).page(after or None, _PAGE + 1)
    return page(
        request,
        "runs",
        runs=runs[:_PAGE],
        filters={"status": filters.status, "q": filters.q.strip(), "parent": filters.parent},
        statuses=list(RunStatus),
        counts=console.run_counts(journal_of(request), client._connection.reader, _OPEN),
        after=after,
        next=runs[_PAGE - 1].id if len(runs) > _PAGE else None,
    )
