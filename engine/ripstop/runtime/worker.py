"""The path of a step through one worker: claim, perform, record, advance."""

import itertools
import logging
import os
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from ripstop.base.typed.schemas import NEEDS_REVIEW
from ripstop.errors import NotFound
from ripstop.journal.db.apps import open_app
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import children, claims, new_steps, outcomes, parking, timers
from ripstop.journal.lifecycle.backlogs import Served
from ripstop.journal.lifecycle.new_steps import HandOver
from ripstop.journal.lost_commits import RestoreDetector
from ripstop.journal.records import Absent, Claim, Failed, Hint, NotStarted, Outcome, Settled, Succeeded, Unknown
from ripstop.kernel.records import Advance, Kind
from ripstop.kernel.workflows import Registry
from ripstop.redaction import redact
from ripstop.runtime import stuck_reasons, worker_presence
from ripstop.runtime.advancer import Advancer
from ripstop.runtime.dispatch import Broker, Job, Pool, Report
from ripstop.runtime.heartbeat import Heartbeat
from ripstop.runtime.indexer import Indexer
from ripstop.runtime.lockout import check_keys
from ripstop.runtime.performer import Stores, perform
from ripstop.runtime.publish import journal_with_broker
from ripstop.runtime.repeater import Repeater
from ripstop.runtime.roll_call import RollCall
from ripstop.runtime.run_limits import LimitReview
from ripstop.runtime.sweeper import Sweeper
from ripstop.runtime.telemetry import log_context, tracing
from ripstop.settings import Settings

# While no other slot is free, a run keeps its slot through hand-overs for this many seconds. A run that gives it up may
# be replayed on another worker, which a worker that is short of CPU can least afford. So it may also take this
# many steps, if their calls are quick.
_LONGEST_STREAK = 0.5
_QUICK_CALLS = 25
_MOST_REFUSALS = 10_000
_RETRY_EVERY = 0.3  # seconds, for the advances that were put off
_OUTCOME_WORDS = {
    Succeeded: "succeeded",
    Failed: "failed",
    Unknown: "outcome unknown",
    Absent: "not found",
    NotStarted: "not started",
}
log = logging.getLogger("ripstop.worker")


class Features(NamedTuple):
    """What the features hand to a worker. `ripstop.features` lists them."""

    stores: Stores
    starters: Sequence[Callable[["Worker"], None]]  # each begins its background work, with `repeat` or `on_stop`


class Worker:
    """`journal` and `clock` are for simulations, which call `attach` and then drive each part by hand."""

    def __init__(
        self,
        registry: Registry,
        settings: Settings,
        broker: Broker,
        features: Features,
        *,
        queues: Sequence[str],
        journal: Journal | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        registry.check()
        self.name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self.registry, self.settings, self.queues, self._clock = registry, settings, list(queues), clock
        self.journal = journal or journal_with_broker(
            open_app(settings, to_work=True)[1], settings, broker, patient=True
        )
        self._restores = RestoreDetector(self.name)
        if journal is None:
            self.journal.watch = self._restores.before
            check_keys(self.journal)
            tracing.trace_endings(self.journal)
        log_context.mark_records()
        self.heartbeat = Heartbeat(self.journal, clock, self._result_schema)
        self.advancer = Advancer(self.journal, registry, clock, self._new_holder, lambda: bool(self.heartbeat.calls()))
        self.perform: Callable[..., Outcome] = partial(perform, features.stores)  # a rehearsal puts its own here
        self.new_context: Callable[[], Context] = Context
        self.on_stop: list[Callable[[], None]] = []
        self.repeaters: list[Repeater] = []
        self._broker, self._features = broker, features
        self._claims = itertools.count()
        self._isolation, self._retried_at = self.advancer.isolation, 0.0
        self._refusals: Counter[tuple[str, str | None]] = Counter()  # of claims, by run and step
        self._draining, self._stopped = threading.Event(), threading.Event()
        self._end_serving = worker_presence.begin(self)

    def work(self, job: Job) -> Report:
        """The body of the Celery task. It never raises: the journal still has the work, and a sweeper finds it."""
        log_context.working.run = job.hint.run
        try:
            return self._work(job)
        except NotFound:
            return Report("pruned")
        except Exception as error:
            work = "advance" if job.hint.step is None else f"finish {job.hint.step!r} of"
            log.error("Could not %s run %r: %s", work, job.hint.run, redact(repr(error)))
            log.debug("The failure in full", exc_info=True)
            return Report(f"interrupted by {type(error).__name__}", failed=True)
        finally:
            log_context.working.run = None

    def _work(self, job: Job) -> Report:
        hint = job.hint
        if hint.kind == Kind.CHILD and hint.step is not None:
            if settled := children.take_result(self.journal, hint.run, hint.step, self._serves):
                return Report("checked", successor=self._advance(job, settled))
            timers.check_on_child(self.journal, hint.run, hint.step)
            return Report("checked")
        if job.claim is None and not self._takes(job):
            claims.leave_to_sweepers(self.journal, [hint])
            return Report("left for another worker")
        if hint.step is None:
            return Report("advanced", successor=self._advance(job, None))

        if not hint.suspect:
            self._isolation.before_step(is_claimed=job.claim is not None)
        elif not self._isolation.begin_suspect_step():
            return Report("waits to run apart")  # it is still due, so a sweeper brings it back
        try:
            attempt = self._attempt(job)
        finally:
            if hint.suspect:
                self._isolation.end_suspect_step()
        if attempt is None:
            return Report("already taken")
        outcome, settled, took = attempt
        successor = self._advance(job, settled, took) if settled else None
        return Report(_OUTCOME_WORDS[type(outcome)], isinstance(outcome, Failed | Unknown), successor)

    def _attempt(self, job: Job) -> tuple[Outcome, Settled | None, float] | None:
        """Claim, perform and record. It also gives the seconds that the call took."""
        claimed_at = job.claimed_at if job.claim else self._clock()
        if (claim := job.claim or self._claim(job.hint)) is None:
            return None
        if job.hint.suspect:
            self._isolation.claimed_suspect_step(claim)
        self._restores.remember(claim, claimed_at)
        with self.heartbeat.holding(claim, claimed_at) as lease:
            step = self.registry.steps[claim.handler]
            lease_holds = partial(self.heartbeat.confirm, lease)
            context = self.new_context()  # this thread's last step may have been another tenant's
            began = self._clock()
            outcome: Outcome = context.run(self.perform, self.journal, self._broker, step, claim, lease_holds)
            took = self._clock() - began
            return outcome, outcomes.record(self.journal, claim, outcome), took

    def _claim(self, hint: Hint) -> Claim | None:
        """A claim that the database keeps refusing leaves no trace on its step, so it is shown on the run."""
        try:
            return claims.claim(self.journal, hint, self._new_holder())
        except Exception as error:
            if len(self._refusals) >= _MOST_REFUSALS:
                self._refusals.clear()
            self._refusals[hint[:2]] += stuck_reasons.may_last(error)
            if self._refusals[hint[:2]] > 1 and stuck_reasons.may_last(error):
                parking.mark_refused(self.journal, hint.run, stuck_reasons.refusal(hint.run, str(hint.step), error))
            raise

    def _takes(self, job: Job) -> bool:
        """Another app may have a step of the same name, so a step's worker must have its workflow too."""
        hint, registry = job.hint, self.registry
        has_workflow = (
            hint.workflow is None or hint.workflow in registry.workflows or hint.workflow in registry.built_in
        )
        return self._is_open() and (hint.step is None or (hint.handler in registry.steps and has_workflow))

    def _serves(self, run: Hint) -> bool:
        return self._is_open() and run.queue in self.queues and run.name in self.registry.workflows

    def _is_open(self) -> bool:
        return not (self._draining.is_set() or self.sweeper.lockout.active)

    def _advance(self, job: Job, settled: Settled | None, call_took: float = 0.0) -> Job | None:
        now = self._clock()
        began, used = job.streak or (now, 0.0)
        used += max(call_took, _LONGEST_STREAK / _QUICK_CALLS)
        may_go_on = min(now - began, used) < _LONGEST_STREAK or self._pool.free_slots() > 0
        choose = self._hand_over if self.settings.hand_over and may_go_on else _no_hand_over
        claim = self.advancer.advance(job.hint, settled, choose)
        return Job(claim.hint, claim, claimed_at=now, streak=(began, used)) if claim else None

    def _hand_over(self, advance: Advance, queue: str) -> HandOver | None:
        """The first new step that can start at once on this worker."""
        if not self._is_open() or advance.ending:
            return None
        withdrawn = set(advance.withdrawals)
        for command in advance.commands:
            unhindered = new_steps.can_be_handed_over(command) and command.key not in withdrawn
            if unhindered and command.handler in self.registry.steps and (command.queue or queue) in self.queues:
                return HandOver(command.key, self._new_holder())
        return None

    def _new_holder(self) -> str:
        return f"{self.name}/{next(self._claims)}"

    def _result_schema(self, handler: str) -> dict[str, Any]:
        step = self.registry.steps.get(handler)
        return step.code.signature.result_schema() if step else {NEEDS_REVIEW: True}

    def attach(self, pool: Pool) -> None:
        every = self.registry.workflows | self.registry.built_in
        workflows = [f"{name}@{n}" for name, versions in every.items() for n in (0, *versions)]
        self._served = served = Served(list(self.registry.steps), workflows, self.queues)
        self._pool = pool
        schedules = list(self.registry.schedules.values())
        limits = LimitReview(self.journal, self.registry, self.queues)
        self.sweeper = Sweeper(self.journal, served, pool, self._result_schema, self.heartbeat.held, limits, schedules)

    def start(self, pool: Pool) -> None:
        self.attach(pool)
        self.advancer.is_supervised = True
        self.sweeper.scheduler.declare()
        for start_feature in self._features.starters:
            start_feature(self)
        self.repeat("heartbeat", self.heartbeat.keep_leases, while_draining=True)
        self.repeat("deadlines", self._watch_deadlines, while_draining=True)
        self.repeat("sweeper", self.sweeper.keep_time)
        self.repeat("feeder", self.sweeper.feeder.feed)
        self.repeat("advances", self._watch_advances, while_draining=True)
        self.repeat("indexer", Indexer(self.journal, self._is_open, lambda: pool.free_slots() < pool.slots).index)
        roll_call = RollCall(self.journal, self.name, self._served, pool, self._is_open)
        self.repeat("roll-call", roll_call.report, while_draining=True)
        self.on_stop.append(roll_call.leave)

    def repeat(self, name: str, turn: Callable[[], float], *, while_draining: bool = False) -> None:
        """Call `turn` again and again on a thread of its own. It returns the seconds to pause before the next call."""
        until = self._stopped if while_draining else self._draining
        self.repeaters.append(Repeater(name, turn, until))

    def _watch_deadlines(self) -> float:
        self.heartbeat.enforce_deadlines()
        if not self._draining.is_set() and (reason := self._reason_to_restart()):
            self._pool.abandon(reason)
        return self.heartbeat.interval

    def _reason_to_restart(self) -> str | None:
        hung = self.advancer.hung()
        if any(watch.spins for watch in hung):  # even one slows every other slot
            return "workflow code is in a loop that cannot be interrupted"
        if (stuck := self.heartbeat.stuck_slots() + len(hung)) * 2 > self._pool.slots:
            return f"{stuck} of {self._pool.slots} slots are stuck in calls long past their deadlines"
        return None

    def _watch_advances(self) -> float:
        self.advancer.supervise()
        if self._is_open() and not self._isolation.is_closed and self._clock() - self._retried_at >= _RETRY_EVERY:
            self._retried_at = self._clock()
            for run in list(self.advancer.put_off):
                self._pool.deliver(Job(self.advancer.put_off.pop(run)))
        return self.heartbeat.interval

    def begin_drain(self) -> None:
        """Start nothing more. Leases are renewed until `stop`."""
        self._draining.set()

    def stop(self) -> None:
        self._draining.set()
        self._stopped.set()
        self.journal.patience = 0
        for finish in self.on_stop:
            finish()
        self.heartbeat.close()
        self.advancer.stop()
        self.journal.batchers.clear()
        self._end_serving()


def _no_hand_over(advance: Advance, queue: str) -> None:
    return None
