"""Feeds new settlements to a run's workflow, and stores the steps that it asks for."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import advances, claims, parking, reviews, runs
from ripstop.journal.lifecycle.new_steps import HandOver
from ripstop.journal.lifecycle.steps import SUSPECT_AFTER
from ripstop.journal.reads import replay
from ripstop.journal.records import Claim, Hint, News, Position, Settled
from ripstop.journal.tables import RunRow
from ripstop.kernel.records import Advance
from ripstop.kernel.replay import Mismatch
from ripstop.kernel.states import PARKED, RunStatus, Stuck
from ripstop.kernel.workflows import Registry
from ripstop.runtime import advance_claims, replayer, run_limits, stuck_reasons, watchdog
from ripstop.runtime.advance_claims import AdvanceClaim
from ripstop.runtime.cache import Cache, Warm
from ripstop.runtime.failures import reports
from ripstop.runtime.isolation import Isolation
from ripstop.runtime.watchdog import Overrun, Watch

# Picks the step of an advance that this worker will run itself, given the run's queue.
ChooseHandOver = Callable[[Advance, str], HandOver | None]
log = logging.getLogger("ripstop.run")


class Advancer:
    """The workflow runs outside any transaction, so that a bug in it cannot roll back a payment's record."""

    def __init__(
        self,
        journal: Journal,
        registry: Registry,
        clock: Callable[[], float],
        new_holder: Callable[[], str],
        has_steps: Callable[[], bool],
    ) -> None:
        self.journal, self.registry, self.clock, self.new_holder = journal, registry, clock, new_holder
        self.cache, self.isolation = Cache(journal.settings.cache_size), Isolation(journal, clock, has_steps)
        self.is_supervised = False
        self.put_off: dict[str, Hint] = {}  # by run: what must wait for a claim or a suspect to end
        self._turns: set[_Turn] = set()
        self._hung: list[Watch] = []

    def advance(self, hint: Hint, settled: Settled | None, choose: ChooseHandOver) -> Claim | None:
        """Advance a run as far as it goes. Gives the step that was handed over, if any."""
        watchdog.this_thread.is_supervised = self.is_supervised
        while True:
            turn = _Turn(self, hint.run, hint.review)
            self.isolation.enter(turn)
            owned, turn.warm = self.cache.own(hint.run)
            if not owned:
                self.isolation.leave(turn)
                if hint.review:  # the owner goes round again only for what is due
                    self.put_off[hint.run] = hint
                return None
            self._turns.add(turn)
            try:
                turn.take(settled, choose)
            except BaseException as error:
                turn.fail(error)
                raise
            finally:
                try:
                    again = turn.end(turn.warm) or turn.behind
                finally:
                    self._turns.discard(turn)
            if turn.claim and again:  # a claimed step must start now, so another slot goes round again
                self.journal.tell(News([turn.hint]))
                if self.journal.keep_hints:  # no message is sent, and the run is not due while it is in hand
                    self.put_off[hint.run] = turn.hint
            if turn.claim or not again:
                return turn.claim
            settled = None

    def supervise(self) -> None:
        """Called often, from another thread: it acts for the advances that are too busy to act for themselves."""
        for turn in self._turns.copy():
            watch = watchdog.watch_of(turn.thread)
            with suppress(NotFound):
                turn.supervise(watch)
            if watch and watch.is_hung:
                self._turns.discard(turn)
                self._hung = [*self.hung(), watch]
                turn.end(None)
        self.isolation.update_alibi()

    def hung(self) -> list[Watch]:
        """The workflow code that no interruption has stopped. Each keeps a slot."""
        return [watch for watch in self._hung if not watch.is_over]

    def overdue(self) -> list[Watch]:
        """The workflow code that is hung, or has had a slot for longer than its deadline by the clock."""
        watches = [watchdog.watch_of(turn.thread) for turn in self._turns.copy()]
        return self.hung() + [it for it in watches if it and it.elapsed >= self.journal.settings.advance_timeout]

    def stop(self) -> None:
        """A worker that stops in good order has not crashed, whatever it was advancing."""
        with suppress(Exception):  # in an outage the claims lapse
            for turn in self._turns.copy():
                turn.give_back()
        self.cache.clear()


class _Turn:
    """One round of feeding and storing, by the thread that owns the run."""

    hint: Hint

    def __init__(self, advancer: Advancer, run: str, is_review: bool) -> None:
        self.advancer, self.journal, self.isolation = advancer, advancer.journal, advancer.isolation
        self.run, self.is_review, self.thread = run, is_review, threading.get_ident()
        self.warm: Warm | None = None
        self.claim: Claim | None = None
        self.behind = self._is_parked = False
        self._evidence = AdvanceClaim(self.journal, advancer.new_holder)
        self._ending = threading.Lock()

    @property
    def is_claimed(self) -> bool:
        return self._evidence.is_held

    def take(self, settled: Settled | None, choose: ChooseHandOver) -> None:
        was_warm, head = self.warm is not None, None
        try:
            if settled and self.warm and _follows(self.warm, settled):
                self.warm.position.status = settled.status
                self.isolation.update_alibi()
                self.warm.feed(settled.applied, (), (settled.settlement,))
                has_news = True
            else:
                has_news = self._catch_up(head := replay.read_head(self.journal, self.run))
        except Mismatch as mismatch:
            self._discard()
            # A warm execution may have run ahead on other code than the journal's. Only a cold one can tell.
            self.behind = was_warm
            if head and not was_warm:
                self._stick(head, replayer.explain(self.journal, self.run, mismatch), Stuck.MISMATCH)
        except Overrun as overrun:
            assert self.warm
            self._park_for_overrun(self.warm.position, str(overrun))
            self._discard()
        else:
            if has_news and self.warm:
                self._store(self.warm, choose)
        self._evidence.end()

    def fail(self, error: BaseException) -> None:
        """What is no Exception counts as a crash, so the claim is left to lapse."""
        self._discard()
        if stuck_reasons.may_last(error):
            explanation = stuck_reasons.failure(self.run, error)
            with suppress(Exception):  # the same fault may stop this too, and the caller reports it
                if parking.mark_failing(self.journal, self.run, explanation):
                    log.warning("%s", explanation)
        if isinstance(error, Exception):
            with suppress(Exception):
                self._evidence.end()

    def end(self, warm: Warm | None) -> bool:
        """Give the run up, once: it may have been done for a thread that was hung. True if another came for it."""
        if not self._ending.acquire(blocking=False):
            self._discard()
            return False
        try:
            return self.advancer.cache.release(self.run, warm)
        finally:
            self.isolation.leave(self)

    def give_back(self) -> None:
        self._evidence.give_back()

    def supervise(self, watch: Watch | None) -> None:
        if watch and time.monotonic() - watch.began >= self.isolation.time_alone(self):
            self._evidence.admit_company()
            self.isolation.end_alone(self)
        if (warm := self.warm) is None:
            return
        if watch and (watch.execution is not warm.execution or warm.is_closed):
            watch = None
        if watch and watch.place is not None:  # its own thread may never come back
            self._park_for_overrun(warm.position, watch.place)
            self._evidence.end()
            self.isolation.end_alone(self)
        else:
            self._evidence.keep(warm.position, watch)

    def _discard(self) -> None:
        if self.warm:
            self.warm.close()
        self.warm = None

    def _catch_up(self, head: RunRow | None) -> bool:
        """Whether there is anything to store."""
        if head is None or head.ended_at is not None or head.stuck_for in PARKED:
            self._discard()
            if head and head.due_at is not None:
                parking.keep_parked(self.journal, self.run)
            return False
        has_news = head.due_at is not None or head.status == RunStatus.STUCK
        if not (has_news or self.is_review):
            return False
        if self.warm and (self.warm.position.seed != head.seed or head.version not in (0, self.warm.position.version)):
            self._discard()
        warm = self.warm or replayer.begin(self.journal, self.advancer.registry, head)
        if warm is None:
            if head.due_at is not None:
                claims.leave_to_sweepers(self.journal, [runs.hint(head)])
            return False
        if advance_claims.is_needed(head) and not self._claim(head):
            return False
        self.isolation.update_alibi()
        self.warm = warm
        if not run_limits.may_advance(self.journal, self.advancer.registry, head, warm):
            self._discard()
            return False
        replayer.catch_up(self.journal, warm, head)
        if head.has_reviews:
            reviews.store(self.journal, self.run, warm.review(reviews.waiting(self.journal, self.run)))
        return has_news

    def _claim(self, head: RunRow) -> bool:
        """Whether the code may run. Takes are weak evidence, so only a crash under a claim isolates a run."""
        # After an outage every lease looks expired, though its worker may be well.
        is_calm = self.advancer.clock() - self.journal.failed_at > self.journal.settings.lease
        if head.advancer is not None and (head.advancer_until is not None or not is_calm):
            if head.due_at is not None:  # so a sweeper brings it back
                return False
        elif head.advance_crashes >= advance_claims.PARKED_AFTER:
            self._stick(head, stuck_reasons.crashes(self.run, head.advancer), Stuck.CRASHES)
            return False
        elif head.advance_crashes >= SUSPECT_AFTER:
            if self.isolation.begin_alone(self) and self._evidence.take(head, is_alone=True):
                return True
        elif self._evidence.take(head):
            return True
        self.advancer.put_off[self.run] = runs.hint(head)._replace(review=self.is_review)
        return False

    def _park_for_overrun(self, at: Position, place: str) -> None:
        if not (self._evidence.is_refused or self._is_parked):  # else it was given far less than its deadline
            self._stick(
                at, stuck_reasons.timeout(self.run, self.journal.settings.advance_timeout, place), Stuck.TIMEOUT
            )
            self._is_parked = True

    def _stick(self, at: RunRow | Position, explanation: str, reason: Stuck) -> None:
        if not parking.mark_stuck(self.journal, at, explanation, reason):
            return
        if threading.get_ident() == self.thread:
            log.warning("%s", explanation)
        else:  # the code that overran may hold the log's lock
            threading.Thread(target=log.warning, args=("%s", explanation), name="ripstop-log", daemon=True).start()

    def _store(self, warm: Warm, choose: ChooseHandOver) -> None:
        execution, position = warm.execution, warm.position
        self.hint = Hint(self.run, None, "workflow", execution.workflow.name, position.queue)
        advance, failed = execution.pending(), None
        if advance.ending and advance.status == RunStatus.FAILED:
            failed = reports.of_run(self.journal, self.run, advance.ending, execution.workflow.function)
            advance.ending = failed.ending
        hand_over = None if self.isolation.is_closed else choose(advance, position.queue)
        stored = advances.store(self.journal, position, advance, hand_over)
        if stored is None:
            self.behind = True
            if hand_over:  # the commit may have been ours, with its reply lost
                self.claim = claims.claim(self.journal, self.hint._replace(step=hand_over.key), hand_over.holder)
            return
        if failed:
            failed.log()
        execution.stored()
        position.status, position.applied = stored.status, advance.applied
        position.issued += len(advance.commands)
        self.claim, self.behind = stored.claim, advance.ending is None and stored.settled > advance.applied
        if stored.to_claim and hand_over:
            self.claim = claims.claim(self.journal, stored.to_claim, hand_over.holder)
        if advance.ending:
            self._discard()


def _follows(warm: Warm, settled: Settled) -> bool:
    """Whether this settlement is the only thing that the execution has missed, so that nothing need be read."""
    position = warm.position
    up_to_date = position.seed == settled.seed and position.applied == settled.applied == warm.execution.fed
    return up_to_date and settled.settlement.seq == settled.applied + 1 and settled.status != RunStatus.STUCK
