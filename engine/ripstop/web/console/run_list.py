"""The list of runs, and its filters."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Query, Request, Response

from ripstop.client import Client, RunInfo
from ripstop.client.input_summary import summary
from ripstop.client.run_query import WHAT_IS_SEARCHED, RunList, RunQuery
from ripstop.errors import InvalidValue
from ripstop.journal.reads import console
from ripstop.kernel.states import ENDED, RunStatus
from ripstop.web.access import journal_of
from ripstop.web.console.login import Viewer, ViewersClient
from ripstop.web.console.pages import new_router, page

PERIODS = {"1h": "Last hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days", "": "All time"}
_PAGE = 50
_HAVE_CONTROLS = ("status", "q", "since", "until")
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

    def with_label(self, name: str, value: str) -> "ListFilters":
        return self.but(label=tuple(dict.fromkeys([*self.label, f"{name}={value}"])))

    def without(self, name: str, value: str) -> "ListFilters":
        rest = tuple(each for each in self.label if each.strip() != value)
        return self.but(**{name: rest if name == "label" else ""})

    def link(self, path: str, **more: str) -> str:
        """`path` with these filters, and `more` parameters."""
        pairs = [*((name, value) for name, value in more.items() if value), *self.pairs()]
        return f"{path}?{urlencode(pairs)}" if pairs else path


GivenFilters = Annotated[ListFilters, Depends()]


@router.get("/runs")
def runs_page(
    request: Request, viewer: Viewer, client: ViewersClient, filters: GivenFilters, after: str = ""
) -> Response:
    found, problem = RunList(), None
    try:
        found = filters.query(client).page(after or None, _PAGE + 1)
    except InvalidValue as error:  # the form stays, so that it can be put right
        problem = error
    runs, is_narrowed = found[:_PAGE], bool(filters.but(status="").pairs())
    return page(
        request,
        "runs",
        422 if problem else 200,
        found=found,
        runs=runs,
        problem=problem,
        filters=filters,
        narrowed=[(*pair, filters.without(*pair)) for pair in filters.pairs() if pair[0] not in _HAVE_CONTROLS],
        statuses=list(RunStatus),
        periods=PERIODS,
        counts={} if is_narrowed else console.run_counts(journal_of(request), client._connection.reader, _OPEN),
        steering=_steering(runs) if filters.pairs() and viewer.scope == "all" else [],
        summary=summary,
        what_is_searched=WHAT_IS_SEARCHED,
        after=after,
        next=runs[-1].id if len(found) > _PAGE else None,
    )


def _steering(runs: list[RunInfo]) -> list[str]:
    """The bulk actions that apply to some of these runs."""
    applies = {"retry": ["failed"], "resume": ["stuck"], "resolve": ["in_doubt"], "cancel": _OPEN}
    return [action for action, statuses in applies.items() if any(run.status in statuses for run in runs)]
