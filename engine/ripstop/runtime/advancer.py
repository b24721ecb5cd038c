"""Feeds new settlements to a run's workflow, and stores the steps that it asks for."""

import logging
from collections.abc import Callable

from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import advances, claims, runs
from ripstop.journal.lifecycle.new_steps import HandOver
from ripstop.journal.reads import replay
from ripstop.journal.records import Claim, Hint, News, Settled
from ripstop.journal.tables import RunRow
from ripstop.kernel.records import Advance
from ripstop.kernel.replay import Mismatch
from ripstop.kernel.states import RunStatus
from ripstop.kernel.workflows import Registry
from ripstop.runtime import replayer, run_limits
from ripstop.runtime.cache import Cache, Warm

# Picks the step of an advance that this worker will run itself, given the run's queue.
ChooseHandOver = Callable[[Advance, str], HandOver | None]
log = logging.getLogger("ripstop.run")


class Advancer:
    """The workflow runs outside any transaction, so that a bug in it cannot roll back a payment's record."""

    def __init__(self, journal: Journal, registry: Registry, cache: Cache) -> None:
        self.journal, self.registry, self.cache = journal, registry, cache

    def advance(self, run: str, settled: Settled | None, choose: ChooseHandOver) -> Claim | None:
        """Advance a run as far as it goes. Gives the step that was handed over, if any."""
        while True:
            owned, warm = self.cache.own(run)
            if not owned:
                return None
            turn = _Turn(self, run, warm)
            try:
                turn.take(settled, choose)
            except BaseException:
                turn.discard()
                raise
            finally:
                again = self.cache.release(run, turn.warm) or turn.behind
            if turn.claim and again:  # a claimed step must start now, so another slot goes round again
                self.journal.tell(News([turn.hint]))
            if turn.claim or not again:
                return turn.claim
            settled = None


class _Turn:
    """One round of feeding and storing, by the thread that owns the run."""

    hint: Hint

    def __init__(self, advancer: Advancer, run: str, warm: Warm | None) -> None:
        self.journal, self.registry, self.run, self.warm = advancer.journal, advancer.registry, run, warm
        self.claim: Claim | None = None
        self.behind = False

    def take(self, settled: Settled | None, choose: ChooseHandOver) -> None:
        was_warm, head = self.warm is not None, None
        try:
            if settled and self.warm and _follows(self.warm, settled):
                self.warm.position.status = settled.status
                self.warm.execution.feed(settled.applied, (), (settled.settlement,))
            elif not self._catch_up(head := replay.read_head(self.journal, self.run)):
                return
        except Mismatch as mismatch:
            self.discard()
            # A warm execution may have run ahead on other code than the journal's. Only a cold one can tell.
            self.behind = was_warm
            if head and not was_warm:
                self._park(head, mismatch)
            return
        assert self.warm
        self._store(self.warm, choose)

    def discard(self) -> None:
        if self.warm:
            self.warm.execution.close()
        self.warm = None

    def _catch_up(self, head: RunRow | None) -> bool:
        """Whether there is anything to store."""
        if head is None or head.ended_at is not None or not run_limits.may_advance(self.journal, self.registry, head):
            self.discard()
            return False
        if self.warm and (self.warm.position.seed != head.seed or head.version not in (0, self.warm.position.version)):
            self.discard()
        self.warm = self.warm or replayer.begin(self.journal, self.registry, head)
        if self.warm is None:
            if head.due_at is not None:
                claims.leave_to_sweepers(self.journal, [runs.hint(head)])
            return False
        replayer.catch_up(self.journal, self.warm, head)
        return head.due_at is not None or head.status == RunStatus.STUCK

    def _park(self, head: RunRow, mismatch: Mismatch) -> None:
        explanation = replayer.explain(self.journal, self.run, mismatch)
        if runs.mark_stuck(self.journal, head, explanation):
            log.warning("%s", explanation)

    def _store(self, warm: Warm, choose: ChooseHandOver) -> None:
        execution, position = warm.execution, warm.position
        self.hint = Hint(self.run, None, "workflow", execution.workflow.name, position.queue)
        advance = execution.pending()
        hand_over = choose(advance, position.queue)
        stored = advances.store(self.journal, position, advance, hand_over)
        if stored is None:
            self.behind = True
            if hand_over:  # the commit may have been ours, with its reply lost
                self.claim = claims.claim(self.journal, self.hint._replace(step=hand_over.key), hand_over.holder)
            return
        execution.stored()
        position.status, position.applied = stored.status, advance.applied
        position.issued += len(advance.commands)
        self.claim, self.behind = stored.claim, advance.ending is None and stored.settled > advance.applied
        if stored.to_claim and hand_over:
            self.claim = claims.claim(self.journal, stored.to_claim, hand_over.holder)
        if advance.ending:
            self.discard()


def _follows(warm: Warm, settled: Settled) -> bool:
    """Whether this settlement is the only thing that the execution has missed, so that nothing need be read."""
    position = warm.position
    up_to_date = position.seed == settled.seed and position.applied == settled.applied == warm.execution.fed
    return up_to_date and settled.settlement.seq == settled.applied + 1
