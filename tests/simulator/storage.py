"""The real transactions and batches, with faults before and after each."""

import math
from collections import defaultdict
from dataclasses import dataclass

from greenlet import getcurrent

from ripstop.journal.db.transactions import Journal
from ripstop.journal.records import Claim, Hint
from tests.simulator.scheduler import Actor


class _ConnectionLost(Exception):
    pass


@dataclass(eq=False)
class _Waiter:
    actor: Actor
    item: object
    answer: dict | None = None


def _subject(item):
    """The run and the step that an item of a batch is about."""
    match item:
        case Hint(run=run, step=key), _:
            return run, key
        case Claim(run=run, key=key), _:
            return run, key
    return item.at.id, None


class FaultyJournal(Journal):
    """Others may run, and faults strike, before each transaction and between its commit and its news."""

    def __init__(self, sim, tell):
        super().__init__(sim.database, sim.settings, self._tell)
        self._sim, self._pass_on, self._untold = sim, tell, None
        self._waiting = defaultdict(list)  # by transition

    def _tell(self, news):
        if self._untold is None:
            self._pass_on(news)
        else:
            self._untold.append(news)

    def attempt(self, *args, **kwargs):
        sim = self._sim
        sim.faults.pause()
        if sim.faults.is_cut_off() or sim.faults.strikes("lost_request"):
            raise _ConnectionLost
        changes, untold = self.database.changes, []
        self._untold = untold
        try:
            result = super().attempt(*args, **kwargs)
        finally:
            self._untold = None
        if self.database.changes != changes:
            sim.committed()
            if sim.faults.strikes("lost_reply"):
                raise _ConnectionLost
        sim.faults.pause()
        for news in untold:
            self._pass_on(news)
        return result

    def in_batch(self, body, item, in_lane):
        """The first waiting thread to wake sends the batch for all of them."""
        sim, me = self._sim, _Waiter(getcurrent(), item)
        self._waiting[body, in_lane].append(me)
        # In production they gather while the batch before is under way.
        sim.scheduler.pause(sim.random.uniform(0, 0.2) if sim.faults.strikes("slow_batch") else 0)
        if me in self._waiting[body, in_lane]:
            self._send(body, self._waiting.pop((body, in_lane)))
        while me.answer is None:
            sim.scheduler.pause(math.inf)
        return me.answer

    def _send(self, body, batch):
        sim = self._sim
        if len(batch) > 1:
            self._count(body.__name__, [_subject(waiter.item) for waiter in batch])
        results = self.run_batch(body, [waiter.item for waiter in batch])
        if len(batch) > 1 and len(results) < len(batch):
            sim.seen["batch_missed_some" if results else "batch_missed_all"] += 1
        for index, waiter in enumerate(batch):
            waiter.answer = {0: results[index]} if index in results else {}
            sim.scheduler.wake(waiter.actor)

    def _count(self, transition, subjects):
        seen, runs = self._sim.seen, {run for run, _ in subjects}
        self._sim.note(f"sends {transition} for {subjects}")
        seen[f"batch_of_{transition}"] += 1
        seen["batch_across_runs"] += len(runs) > 1
        seen["batch_within_a_run"] += len(runs) < len(set(subjects))
        seen[f"batch_doubled_in_{transition}"] += len(set(subjects)) < len(subjects)

    def may_retry(self, error):
        """Any error of the real database is a bug."""
        return isinstance(error, _ConnectionLost)

    def persist(self, attempt, may_have_written=None):
        """Retries as the real one does, in simulated time."""
        while True:
            try:
                return attempt()
            except _ConnectionLost:
                self._sim.faults.reconnect()
