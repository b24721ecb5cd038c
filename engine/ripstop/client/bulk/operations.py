"""Counts the runs that match, and then acts on those. Each run is a transaction of its own."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, TypedDict, Unpack

from ripstop.client import filters as checks
from ripstop.client.bulk import orders
from ripstop.client.bulk.orders import CHANGED, USUAL_STATUSES, WOULD_REPEAT, Action, Finding, Order, Skip, Target
from ripstop.client.bulk.reports import BulkReport, Skipped, note_skip
from ripstop.client.bulk.worklist import Worklist
from ripstop.client.connection import Connection, person
from ripstop.client.run import Run
from ripstop.client.run_query import RunQuery
from ripstop.errors import DatabaseUnavailable, InvalidValue, RipstopError, SchemaMismatch
from ripstop.journal.lifecycle.resolutions import Resolution
from ripstop.journal.reads import heads
from ripstop.journal.reads.heads import Head
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.columns import row_of
from ripstop.kernel.names import check_label

# Why the caller may not do that to this run, or None. The client itself checks no rights.
Guard = Callable[[Order, Run[Any], Finding], str | None]

_PAGE = 5000
_NO_SUCH_RUN = Skip("There is no such run.")
_NO_DOUBT = Skip("It has no such call in doubt.")
_WITH_ANCESTOR = {
    "retry": Skip("Its parent or an ancestor matches too, and retries it if it needs it.", refused=False),
    "cancel": Skip("Its parent or an ancestor matches too, and cancels it unless it is a cleanup.", refused=False),
    "terminate": Skip("Its parent or an ancestor matches too, and takes it along.", refused=False),
}


class RunFilters(TypedDict, total=False):
    """Those of `Client.runs`."""

    status: str | Sequence[str] | None
    workflow: str | None
    labels: Mapping[str, str] | None
    parent: str | None
    tenant: str | None
    since: datetime | timedelta | str | None
    until: datetime | timedelta | str | None
    prefix: str | None
    search: str | None
    user: str | None
    error: str | None
    failed_tool: str | None


@dataclass
class BulkPlan:
    """What an operation would do. Of the runs that `matched`, it acts on `count` or, for resolve, on that many calls.

    `steps` counts those calls by name. `unsure` counts the runs in which a retry puts calls in doubt. `repeating`
    counts the runs in which effects followed the failure, and `effects` those runs by the effects' names: without
    `repeat_effects` they are among the `skipped`. `unsearched` says what a search could not look at.
    `stuck` counts the runs that a cancel cannot end until their code is fixed.
    """

    _order: Order = field(repr=False)
    _work: Worklist = field(default_factory=Worklist, repr=False)
    _last: str | None = field(default=None, repr=False)  # the last run that was counted, if more match
    _report: BulkReport | None = field(default=None, repr=False)
    _is_named: bool = field(default=False, repr=False)  # its runs were given by their ids
    matched: int = 0
    count: int = 0
    steps: Counter[str] = field(default_factory=Counter)
    unsure: int = 0
    stuck: int = 0
    repeating: int = 0
    effects: Counter[str] = field(default_factory=Counter)
    skipped: list[Skipped] = field(default_factory=list)
    unsearched: str | None = None

    @property
    def report(self) -> BulkReport:
        """How far `apply` has got, also after it has raised."""
        if self._report is None:
            self._report = BulkReport(self._order.action, left=self.count, skipped=copy.deepcopy(self.skipped))
        return self._report

    def runs(self) -> Iterator[str]:
        """The ids of the runs that it acts on, oldest first."""
        last = None
        for target in self._work.targets():
            if target.run != last:
                yield (last := target.run)

    def as_json(self) -> dict[str, Any]:
        shown = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"action": self._order.action} | shown | {"skipped": [asdict(each) for each in self.skipped]}

    def _note(self, found: Finding) -> None:
        if found.effects and found.skip in (None, WOULD_REPEAT):
            self.repeating += 1
            self.effects.update({orders.name_of(each) for each in found.effects})
        if found.skip:
            return note_skip(self.skipped, found)
        self._work.add_target(found.target)
        self.count += 1
        self.unsure += bool(found.unsure)
        self.stuck += found.stays_stuck
        self.steps.update([found.call.name] if found.call else [])


class Bulk:
    """Retries, cancels, terminates, resumes or resolves many runs."""

    def __init__(self, connection: Connection, guard: Guard | None = None) -> None:
        self._connection, self._guard = connection, guard

    def plan(
        self,
        action: Action,
        runs: str | Sequence[str] | None = None,
        *,
        step: str | None = None,
        repeat_effects: bool = False,
        resolution: Resolution | None = None,
        result: Any = None,
        comment: str | None = None,
        **filters: Unpack[RunFilters],
    ) -> BulkPlan:
        """Count what `action` would do to these `runs`, or to those that match every filter. It changes nothing.

        A retry goes on from `step`, and resolve covers only the calls of that name. `comment` is a cancel's reason.
        """
        order = Order(action, (), step, repeat_effects, resolution, result, comment)
        return self._count_page(self._match(order, runs, filters), None, None)

    def apply(
        self, plan: BulkPlan, *, by: str | None = None, progress: Callable[[BulkReport], object] | None = None
    ) -> BulkReport:
        """Act on what the plan counted, and skip what has changed since. `progress` is called after each.

        One run's refusal stops no other. After an error such as DatabaseUnavailable, the same call goes on from there.
        """
        for _ in self._act(plan, by):
            if progress:
                progress(plan.report)
        return plan.report

    def _match(self, order: Order, runs: str | Sequence[str] | None, filters: Mapping[str, Any]) -> BulkPlan:
        """A plan that has its matches, and has not looked at them yet."""
        given = _given(filters)
        if runs is not None and given:
            raise InvalidValue("Give runs or filters, and not both.")
        if runs is not None:
            return self._named(BulkPlan(order), [check_label(id, "A run's id") for id in checks.several(runs)])
        if not given:
            example = "--status " + (USUAL_STATUSES[order.action] or ("in_doubt",))[0]
            raise InvalidValue(f"Say which runs to {order.action}: give their ids, or a filter such as {example}.")
        query = RunQuery(self._connection, **({"status": USUAL_STATUSES[order.action], **given}))
        plan = BulkPlan(replace(order, statuses=query.filter.statuses if "status" in given else ()))
        last = None
        while page := self._heads(query._find(last, _PAGE).ids):
            last = row_of(RunRow, page[-1]._asdict())
            if order.action == "resolve":
                wanted = set(heads.with_unknown_outcomes(self._connection.journal, [each.id for each in page]))
                page = [each for each in page if each.id in wanted]
            plan.matched += plan._work.add_matches(page)
        plan.unsearched = query.unsearched
        return plan

    def _named(self, plan: BulkPlan, ids: list[str]) -> BulkPlan:
        for first in range(0, len(ids), _PAGE):
            plan.matched += plan._work.add_matches(self._heads(ids[first : first + _PAGE]))
        plan._is_named = True
        for id in dict.fromkeys(ids):
            if plan._work.match(id) is None:
                plan._note(orders.skipped(id, _NO_SUCH_RUN))
        return plan

    def _count(self, plan: BulkPlan, after: str | None = None, limit: int | None = None) -> Iterator[list[Finding]]:
        """Gives what it finds in each run. With a `limit`, it stops after the run that makes up that many."""
        place = self._head(check_label(after, "after")) if after else None
        if after and place is None:
            raise InvalidValue(f"There is no run {after!r} to go on after. Count from the start.")
        seen, last = 0, None
        for head in plan._work.matches(place):
            if limit is not None and seen >= limit:
                plan._last = last
                break
            if self._is_below_a_match(plan, head):
                findings = [orders.skipped(head.id, _WITH_ANCESTOR[plan._order.action])]
            else:
                findings = self._examine(plan._order, head)
            if plan._is_named and not findings:
                findings = [orders.skipped(head.id, _NO_DOUBT)]
            for found in findings:
                plan._note(found)
            seen, last = seen + max(len(findings), 1), head.id
            yield findings
        plan._order.check_count(plan.count)

    def _count_page(self, plan: BulkPlan, after: str | None, limit: int | None) -> BulkPlan:
        for _ in self._count(plan, after, limit):
            pass
        return plan

    def _is_below_a_match(self, plan: BulkPlan, head: Head) -> bool:
        """Done to a child first, it would look to the parent like the child's own doing, which it may act on."""
        action, parent = plan._order.action, head.parent_id
        while action in _WITH_ANCESTOR and parent is not None:
            if (above := plan._work.match(parent)) and above.status in USUAL_STATUSES[action]:
                return True
            parent = above.parent_id if (above := above or self._head(parent)) else None
        return False

    def _of_targets(self, order: Order, targets: Sequence[Target]) -> BulkPlan:
        """The plan that a caller over HTTP has confirmed. Nothing of it is trusted: each target is examined again."""
        order.check_count(len(targets))
        plan = BulkPlan(replace(order, statuses=[checks.status(each) for each in order.statuses]), count=len(targets))
        for target in targets:
            if (target.step is None) == (order.action == "resolve") or not (target.step or "").isprintable():
                raise InvalidValue(f"These targets are not those of a plan to {order.action}. Send them as they came.")
            plan._work.add_target(target._replace(run=check_label(target.run, "A run's id")))
        return plan

    def _act(self, plan: BulkPlan, by: str | None) -> Iterator[Finding]:
        by, report = person(by), plan.report
        for target in plan._work.targets(plan.count - report.left):
            report._note(found := self._act_on(plan._order, target, by))
            yield found

    def _act_on(self, order: Order, target: Target, by: str) -> Finding:
        if (head := self._head(target.run)) is None:
            return orders.skipped(target.run, _NO_SUCH_RUN, target.step)
        findings = self._examine(replace(order, step=target.step) if order.action == "resolve" else order, head)
        found = next((each for each in findings if each.target.step == target.step), None)
        if found is None or not (found.skip or found.target == target):
            return orders.skipped(target.run, CHANGED, target.step)
        if found.skip:
            return found
        try:
            orders.perform(order, Run(self._connection, head.id), head, found, by)
        except (DatabaseUnavailable, SchemaMismatch):
            raise
        except RipstopError as error:
            return found._replace(skip=orders.refused_by(error, head.id))
        return found

    def _examine(self, order: Order, head: Head) -> list[Finding]:
        run: Run[Any] = Run(self._connection, head.id)
        try:
            return [self._guarded(order, run, found) for found in orders.examine(order, run, head)]
        except (DatabaseUnavailable, SchemaMismatch):
            raise
        except RipstopError as error:
            return [orders.skipped(head.id, orders.refused_by(error, head.id))]

    def _guarded(self, order: Order, run: Run[Any], found: Finding) -> Finding:
        reason = self._guard(order, run, found) if self._guard and not found.skip else None
        return found._replace(skip=Skip(reason)) if reason else found

    def _heads(self, ids: list[str]) -> list[Head]:
        return heads.of(self._connection.journal, ids, self._connection.reader) if ids else []

    def _head(self, id: str) -> Head | None:
        return next(iter(self._heads([id])), None)


def _given(filters: Mapping[str, Any]) -> dict[str, Any]:
    """An empty filter is refused. It may be a variable that was not set, and a list would take it for no filter."""
    for name, value in filters.items():
        if name not in RunFilters.__annotations__:
            raise InvalidValue(f"There is no filter {name!r}. Give any of: {', '.join(RunFilters.__annotations__)}.")
        if isinstance(value, str | Sequence | Mapping) and not (value.strip() if isinstance(value, str) else value):
            raise InvalidValue(f"The filter {name} is empty. Give it a value, or leave it out.")
    return {name: value for name, value in filters.items() if value is not None}
