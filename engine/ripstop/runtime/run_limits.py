"""Applies the concurrency limits of workflows. A client may lack their definitions, so this is up to the workers."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import run_lines
from ripstop.journal.lifecycle.run_lines import Seat
from ripstop.journal.lifecycle.run_seats import Rule
from ripstop.journal.tables import RunRow
from ripstop.kernel.endings import failed_by
from ripstop.kernel.records import FORMAT
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.runtime import watchdog
from ripstop.runtime.cache import Warm
from ripstop.runtime.failures import reports

_REVIEW_EVERY = 5.0
_LANES_A_SWEEP = 20


def may_advance(journal: Journal, registry: Registry, head: RunRow, warm: Warm) -> bool:
    """False if the run must wait for a seat, or has failed for want of one. Raises Overrun."""
    if head.applied >= head.start_seq:
        return True
    if head.in_line_at is not None:
        if head.due_at is not None:
            run_lines.stay(journal, head.id)
        return False
    workflow = warm.execution.workflow
    if (rule := _rule_of(registry, workflow, head.version, head.queue)) is None:
        return head.seat_lane is None or run_lines.ask(journal, head, None)
    try:
        lane = _lane_of(head, warm)
    except watchdog.Overrun:
        raise
    except Exception as error:  # validators are the user's code
        failed = reports.of_run(journal, head.id, failed_by(error, head.start_seq), workflow.function)
        if run_lines.refuse(journal, head, failed.ending.error or ""):
            failed.log()
        return False
    # A run that continues as new is under way, so a lower limit does not take its seat.
    if lane == head.seat_lane and (head.seat_rule == rule.text or head.generation > 1):
        return True
    _let_rivals_ask(journal, workflow, head, seat := Seat(lane, rule))
    return run_lines.ask(journal, head, seat)


def _lane_of(head: RunRow, warm: Warm) -> str:
    """The inputs' validators get the deadline that they would have in the workflow."""
    execution, lanes = warm.execution, list[str]()
    warm.position.applied = head.applied  # where it is parked if they pass that
    watchdog.run(
        execution, warm.timeout, lambda: lanes.append(execution.workflow.lane(head.inputs, head.tenant, head.format))
    )
    return lanes[0]


def _let_rivals_ask(journal: Journal, workflow: Workflow[object], head: RunRow, seat: Seat) -> None:
    """Workers take up many runs at once, and a free seat must not go to whichever thread is quickest.

    A rival's validators are not run here, where this run would be blamed for them. Its own advance checks its lane.
    """
    if (limit := workflow.run_limit) and (ahead := run_lines.ahead_of(journal, head, seat)):
        own = limit.sources(head.inputs, head.tenant)
        rivals = (run for run in ahead if run.format <= FORMAT and limit.sources(run.inputs, run.tenant) == own)
        with suppress(NotFound):  # it has ended and been pruned since
            for rival in islice(rivals, seat.rule.concurrency):
                run_lines.ask(journal, rival, seat, will_advance=False)


def _rule_of(registry: Registry, workflow: Workflow[object], version: int, queue: str) -> Rule | None:
    """Versions that have the same key share their lanes, and so must share a number: the newest one's."""
    if (own := workflow.run_limit) is None:
        return None
    limits = [each.run_limit for _, each in sorted(registry.workflows[workflow.name].items())]
    newest = [each for each in limits if each and each.key_text == own.key_text][-1]
    return Rule(workflow.name, version, queue, newest.concurrency, own.key_text)


class LimitReview:
    """Finds runs that wait under a limit which this worker's code has changed or removed."""

    def __init__(self, journal: Journal, registry: Registry, queues: Sequence[str]) -> None:
        self._journal, self._registry, self._queues = journal, registry, queues
        self._reviewed_at = -math.inf
        self._changes: list[tuple[Rule, Rule | None]] = []

    def carry_on(self, now: float) -> bool:
        """Changes a few lanes, so that timers and leases never wait long. Gives whether there is more to do."""
        if not self._changes and now - self._reviewed_at >= _REVIEW_EVERY:
            rules = run_lines.rules_in_line(self._journal)
            self._reviewed_at, self._changes = now, [(old, new) for old in rules if (new := self._own(old)) != old]
        for _ in range(_LANES_A_SWEEP):
            if self._changes and not run_lines.change_rule(self._journal, *self._changes[-1]):
                self._changes.pop()
        return bool(self._changes)

    def _own(self, rule: Rule) -> Rule | None:
        workflow = self._registry.find(rule.workflow, rule.version)
        if workflow is None or rule.queue not in self._queues:
            return rule
        return _rule_of(self._registry, workflow, rule.version, rule.queue)
