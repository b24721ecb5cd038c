"""Finishes what no message will: timers, expiries and dead workers' steps. Every worker has one."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ripstop.errors import DatabaseUnavailable, NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import business_keys, due, leases, outcomes, stops, timers
from ripstop.journal.lifecycle.backlogs import Served
from ripstop.journal.lifecycle.due import Overdue
from ripstop.journal.lifecycle.entries import worker_of
from ripstop.kernel.records import Kind
from ripstop.kernel.schedules import Schedule
from ripstop.redaction import redact
from ripstop.runtime.dispatch import Pool
from ripstop.runtime.feeder import Feeder
from ripstop.runtime.lockout import Lockout
from ripstop.runtime.retention import Retention
from ripstop.runtime.run_limits import LimitReview
from ripstop.runtime.scheduler import Scheduler

_TICK = 0.1
_BUSY_TICK = 0.005
_LOCKED_OUT_TICK = 0.5
_BATCH = 200
_TIME_TO_RENEW = 1.0
log = logging.getLogger("ripstop.worker")


class Sweeper:
    def __init__(
        self,
        journal: Journal,
        served: Served,
        pool: Pool,
        result_schema: Callable[[str], dict[str, Any]],
        held_here: Callable[[], set[tuple[str, str, int]]],
        limits: LimitReview,
        schedules: Sequence[Schedule] = (),
    ) -> None:
        self._journal, self._result_schema = journal, result_schema
        self._held_here = held_here
        self._free_since: dict[str, dict[tuple[str, str, float], float]] = {}
        self.scheduler, self.lockout = Scheduler(journal, schedules), Lockout(journal)
        self._retention, self._limits = Retention(journal), limits
        self.random = random.Random()
        self.feeder = Feeder(journal, served, pool, self.lockout)

    def sweep(self) -> float:
        """Do all that is due, on one thread. Gives the seconds until the next sweep."""
        return min(self.keep_time(), self.feeder.feed())

    def keep_time(self) -> float:
        """Do what is due and needs no slot. Gives the seconds until it should be called again."""
        self.scheduler.declare()
        asked_at, lease = time.monotonic(), self._journal.settings.lease
        horizon = due.horizon(self._journal)
        if time.monotonic() - asked_at > lease / 4:  # an outage with no error, as when packets are dropped
            self._journal.failed_at = time.monotonic()
        if self.lockout.look(horizon.key_added):
            return _LOCKED_OUT_TICK
        self.scheduler.renew(horizon.now)
        overdue = {name for name, at in vars(horizon).items() if at is not None and at <= horizon.now}
        statuses = ["waiting", "held"]
        # After an outage every lease looks expired, though its worker may be well: give them time to renew.
        calm_for = min(time.monotonic() - self._journal.failed_at, horizon.now - horizon.database_started)
        if calm := calm_for > lease:
            statuses += ["running", "in_doubt"]
        done = timers.fire_sleeps(self._journal, _BATCH) if "waiting" in overdue else 0
        if done == _BATCH:  # there are more, which must not be taken one by one
            statuses.remove("waiting")
        done += sum(self._handle(status, calm) for status in statuses if status in overdue)
        if "deadlines" in overdue:
            for run in due.overdue_runs(self._journal, _BATCH):
                with suppress(NotFound):  # it has ended and been pruned since
                    stops.enforce_deadline(self._journal, run)
        if "schedules" in overdue:
            done += self.scheduler.fire()
        done += self._limits.carry_on(horizon.now)
        self._retention.prune(horizon.now)
        if done:
            return _BUSY_TICK
        times = horizon.waiting, horizon.held, horizon.next_tick
        coming = [at - horizon.now for at in times if at is not None and at > horizon.now]
        return float(min([_TICK, *coming]))

    def due_times(self) -> dict[str, float | None]:
        """The earliest due time of each kind of work that this worker can do."""
        return vars(due.horizon(self._journal)) | self.feeder.due_times()

    def _handle(self, status: str, calm: bool) -> int:
        rows = due.overdue_steps(self._journal, status, _BATCH)
        rows = [row for row in rows if not row.leased] + (self._abandoned(rows, status) if calm else [])
        rows = [row for row in rows if not row.run_is_locked]  # to wait for one run would delay all the others
        self.random.shuffle(rows)  # so that sweepers do not queue for the same locks
        handled = 0
        for row in rows:
            try:
                with suppress(NotFound):  # its run has ended and been pruned since
                    self._handle_step(row)
            except DatabaseUnavailable:
                raise
            except Exception as error:  # one bad row must not hold up the others
                log.error("Could not sweep step %r of run %r: %s", row.key, row.run_id, redact(repr(error)))
                with suppress(Exception):  # the same damage may stop this too
                    business_keys.pass_over(self._journal, row.run_id, row.key)
            else:
                handled += 1
        return handled

    def _abandoned(self, rows: list[Overdue], status: str) -> list[Overdue]:
        """The leases that ran out for want of a worker.

        Not this worker's own. Nor, at first sight, any on PostgreSQL: a lock on its row may have kept it from renewal.
        """
        spare_for = 0 if self._journal.database.is_sqlite else min(self._journal.settings.lease / 4, _TIME_TO_RENEW)
        free = {(row.run_id, row.key, row.due_at): row for row in rows if row.leased and not row.locked}
        seen = self._free_since.get(status, {})
        if spare_for and free.keys() - seen.keys():
            leases.wait_until_renewable(self._journal)
        now = time.monotonic()
        self._free_since[status] = since = {lease: seen.get(lease, now) for lease in free}
        old = [row for lease, row in free.items() if now - since[lease] >= spare_for]
        mine = self._held_here() if old else set()
        return [row for row in old if (row.run_id, row.key, row.attempt) not in mine]

    def _handle_step(self, row: Overdue) -> None:
        if row.kind == Kind.CHILD:
            timers.check_on_child(self._journal, row.run_id, row.key)
        elif not row.leased:
            timers.fire(self._journal, [(row.run_id, row.key)])
        else:
            for step in outcomes.reap(self._journal, [(row.run_id, row.key)], self._result_schema):
                who = "A worker that was reconciling" if step.ask_at else f"Worker {worker_of(step.holder)}"
                log.warning("%s went silent during step %r of run %r.", who, row.key, row.run_id)
