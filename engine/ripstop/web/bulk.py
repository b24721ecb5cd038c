"""The routes that count many runs, and then act on those.

The server keeps nothing between the two. The caller sends back what was counted, and each run is examined again.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from pydantic import Field, StrictBool, StrictInt, StringConstraints

from ripstop.base.typed.exact_json import untyped
from ripstop.client import Client, Run
from ripstop.client.bulk import Bulk, BulkReport
from ripstop.client.bulk.orders import DONE, Action, Finding, Order, Target
from ripstop.client.bulk.reports import Skipped
from ripstop.errors import DatabaseUnavailable
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.lifecycle.resolutions import Resolution
from ripstop.web import actions
from ripstop.web.access import Caller, CallersClient
from ripstop.web.bodies import Body, GivenId, InAnyCase, JsonBody
from ripstop.web.responses import Json, problems, refusal_of

PAGE = 1000
MOST_TARGETS = 20_000  # a page ends with a whole run, which may have many calls in doubt

router = APIRouter(prefix="/bulk", tags=["runs"], dependencies=[actions.needs("bulk")], responses=problems(403))

_Text = Annotated[str, StringConstraints(max_length=2000)]
Targets = Annotated[list[tuple[_Text, _Text | None, _Text]], Field(max_length=MOST_TARGETS)]


class _Ordered(Body):
    action: Annotated[Action, InAnyCase]
    status: list[str] | str | None = Field(None, description="Any of these.")
    step: str | None = Field(None, description="With retry, the step to go on from. With resolve, only its calls.")
    repeat_effects: StrictBool = Field(False, description="With retry: go on although effects followed the failure.")
    resolution: Annotated[Resolution | None, InAnyCase] = None
    result: Any = Field(None, description="With happened: the result of a single call.")
    comment: str | None = Field(None, description="With cancel, terminate and resolve.")

    def order(self) -> Order:
        statuses = [self.status] if isinstance(self.status, str) else self.status or ()
        how = self.step, self.repeat_effects, self.resolution, untyped(self.result), self.comment
        return Order(self.action, statuses, *how)


class PlanBulk(_Ordered):
    runs: list[str] | None = Field(None, max_length=PAGE, description="Their ids, in place of filters.")
    workflow: str | None = None
    labels: dict[str, str] | None = None
    user: GivenId = None
    tenant: GivenId = None
    parent: str | None = None
    since: str | None = None
    until: str | None = None
    prefix: str | None = None
    search: str | None = None
    error: str | None = None
    failed_tool: str | None = None
    limit: StrictInt = Field(PAGE, ge=1, le=PAGE)
    after: str | None = Field(None, description="The `next` of the plan before.")


class ApplyBulk(_Ordered):
    targets: Targets = Field(description="A run, a step or null, and a revision, as the plan gave them.")


@dataclass(frozen=True)
class BulkPlan:
    """Of all the runs that `matched`, it covers the oldest `limit`. To carry it out, post `apply` as it is."""

    action: Action
    matched: int
    count: int
    steps: dict[str, int]
    unsure: int
    stuck: int
    repeating: int
    effects: dict[str, int]
    skipped: list[Skipped]
    unsearched: str | None
    next: str | None
    apply: dict[str, Any]


def bulk_for(bearer: Bearer, client: Client) -> Bulk:
    """It checks for each run what the route of a single run checks. `client` is the bearer's."""

    def guard(order: Order, run: Run[Any], found: Finding) -> str | None:
        if order.action == "retry":
            return actions.cannot_repeat(bearer, run, found.effects)
        return actions.refusal(bearer, order.action, run, found.target.step)

    return Bulk(client._connection, guard)


@router.post("/plan", response_model=BulkPlan, openapi_extra=PlanBulk.documented())
def plan_bulk(caller: Caller, client: CallersClient, body: JsonBody) -> Json:
    """Count what an action would do to the runs that match. It changes nothing."""
    given, bulk = PlanBulk.parse(body), bulk_for(caller, client)
    filters = given.model_dump(exclude={*_Ordered.model_fields, "runs", "limit", "after"}) | {"status": given.status}
    plan = bulk._count_page(bulk._match(given.order(), given.runs, filters), given.after, given.limit)
    ordered = given.model_dump(include=set(_Ordered.model_fields) - {"result"}, exclude_defaults=True)
    if given.result is not None:
        ordered["result"] = client._connection.pack(untyped(given.result), "The result").plain
    return Json(plan.as_json() | {"next": plan._last, "apply": ordered | {"targets": list(plan._work.targets())}})


@router.post("/apply", response_model=BulkReport, openapi_extra=ApplyBulk.documented())
def apply_bulk(caller: Caller, client: CallersClient, body: JsonBody) -> Json:
    """Act on what a plan counted. What has changed since is skipped, so sending it again is safe."""
    given, bulk = ApplyBulk.parse(body), bulk_for(caller, client)
    plan = bulk._of_targets(given.order(), [Target(*each) for each in given.targets])
    try:
        return Json(bulk.apply(plan, by=caller.name).as_json())
    except DatabaseUnavailable as error:
        refusal = refusal_of(error)
        assert refusal
        so_far = f"{plan.report.done:,} of {plan.count:,} were {DONE[given.action]}. The same request does the rest."
        raise HTTPException(refusal.status, f"{refusal.detail} {so_far}", refusal.headers) from None
