"""Acting on every run of a list: a page that counts and asks, and one that shows the progress and then the outcome.

Each request does a little of the work. Its form carries the counted runs that are left, and the report so far.
"""

import json
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from pydantic import TypeAdapter, ValidationError

from ripstop.client.bulk import BulkReport
from ripstop.client.bulk.orders import DONE, USUAL_STATUSES, WOULD_REPEAT, Action, Order, Target
from ripstop.errors import DatabaseUnavailable
from ripstop.journal.lifecycle.resolutions import Resolution
from ripstop.web import actions
from ripstop.web.bulk import PAGE, Targets, bulk_for
from ripstop.web.console.login import Viewer, ViewersClient, ViewersForm
from ripstop.web.console.pages import Urls, new_router, page
from ripstop.web.console.run_list import GivenFilters, ListFilters
from ripstop.web.responses import refusal_of

_MOST_AT_ONCE, _SECONDS_AT_ONCE = 100, 1.0
_MOST_SHOWN = 50
_TARGETS: TypeAdapter[Any] = TypeAdapter(Targets)
_REPORT = TypeAdapter(BulkReport)

router = new_router()


@dataclass(frozen=True)
class Choice:
    """The query parameters beside the list's."""

    action: Action
    step: str = ""
    resolution: Resolution | None = None
    repeat_effects: bool = False
    counted_to: str = ""  # the last run of the page before

    @property
    def lacks_word(self) -> bool:
        return self.action == "resolve" and self.resolution is None

    @property
    def needs_tick(self) -> bool:
        return self.repeat_effects or self.action in ("resolve", "terminate")

    def order(self, filters: ListFilters, comment: str | None = None) -> Order:
        """Calls can be counted before a word is chosen, since "fail" fits them all."""
        word = "fail" if self.lacks_word else self.resolution
        statuses = filters.keywords()["status"]
        return Order(self.action, statuses, self.step.strip() or None, self.repeat_effects, word, comment=comment)


GivenChoice = Annotated[Choice, Depends()]


def _permit(viewer: Viewer) -> None:
    """As a dependency, so that 403 comes before the request is looked at."""
    actions.permit(viewer, "bulk")


@router.get("/bulk", dependencies=[Depends(_permit)])
def bulk_page(
    request: Request, viewer: Viewer, client: ViewersClient, filters: GivenFilters, choice: GivenChoice
) -> Response:
    order, bulk, plan = choice.order(filters), bulk_for(viewer, client), None
    if given := {name: value for name, value in filters.keywords().items() if value}:
        plan = bulk._count_page(bulk._match(order, None, given), choice.counted_to or None, PAGE)
    return page(
        request,
        "bulk",
        plan=plan,
        targets=plan and json.dumps(list(plan._work.targets())),
        shown=list(islice(plan.runs(), _MOST_SHOWN + 1)) if plan else [],
        most_shown=_MOST_SHOWN,
        next=plan and plan._last,
        usual=",".join(USUAL_STATUSES[choice.action] or ["in_doubt"]),
        **_shared(request, filters, choice, order),
    )


@router.post("/bulk", dependencies=[Depends(_permit)])
def act(
    request: Request,
    viewer: Viewer,
    client: ViewersClient,
    filters: GivenFilters,
    choice: GivenChoice,
    form: ViewersForm,
) -> Response:
    if choice.lacks_word or (choice.needs_tick and form.get("confirmed") != "yes"):
        raise HTTPException(422, "Nothing was done. Go back, and tick the box to confirm it.")
    try:
        targets = [Target(*each) for each in _TARGETS.validate_json(form.get("targets", ""))]
        report = _REPORT.validate_json(form.get("report", ""))
    except ValidationError:
        raise HTTPException(422, "This form is damaged. Reload its page and try again.") from None
    order, bulk = choice.order(filters, form.get("comment", "").strip() or None), bulk_for(viewer, client)
    plan = bulk._of_targets(order, targets)
    plan._report, report.left = report, len(targets)
    problem, deadline = None, time.monotonic() + _SECONDS_AT_ONCE
    try:
        for _ in islice(bulk._act(plan, viewer.name), _MOST_AT_ONCE):
            if time.monotonic() > deadline:
                break
    except DatabaseUnavailable as error:
        problem = refusal_of(error)
    total = form.get("total", "")
    return page(
        request,
        "bulk_report",
        problem.status if problem else 200,
        report=report,
        unfiltered=ListFilters(),
        targets=json.dumps(targets[len(targets) - report.left :]),
        total=int(total) if total.isdecimal() and len(total) < 10 else len(targets),
        next=form.get("next", ""),
        problem=problem and problem.detail,
        **_shared(request, filters, choice, order),
    )


def _shared(request: Request, filters: ListFilters, choice: Choice, order: Order) -> dict[str, Any]:
    link = partial(_link, Urls(request)("/bulk"), choice)
    return {
        "filters": filters,
        "choice": choice,
        "order": order,
        "done": DONE[choice.action],
        "link": link,
        "would_repeat": WOULD_REPEAT.reason,
    }


def _link(path: str, choice: Choice, filters: ListFilters, **changes: Any) -> str:
    given = asdict(replace(choice, **changes))
    return filters.link(path, **{name: "yes" if value is True else value or "" for name, value in given.items()})
