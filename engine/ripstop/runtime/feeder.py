"""Brings a worker the work that no message has: lost hints, and a backlog, which it serves in the order of `turns`.

A broker's queue is first in, first out. So a worker with more work due than it has room for does without the broker.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import backlogs, due, runs
from ripstop.journal.lifecycle.backlogs import MOST_LINES, Backlog, Line, Served
from ripstop.journal.records import Hint
from ripstop.journal.tables import RunRow
from ripstop.kernel.records import Kind
from ripstop.runtime.dispatch import Job, Pool
from ripstop.runtime.lockout import Lockout
from ripstop.runtime.turns import Turns

_TICK = 0.1
_BUSY_TICK = 0.01
_BATCH = 200
_IN_RESERVE = 0.1  # seconds of work that wait here for a slot, so that takes are few and no slot idles during one
_PACE_OVER = 0.5  # seconds
_REVIEW_EVERY = 0.5
_TIME_TO_TAKE = 1.0  # for a worker that has a step's code, before one that lacks it looks at its run


class Feeder:
    def __init__(self, journal: Journal, served: Served, pool: Pool, lockout: Lockout) -> None:
        self._journal, self._served, self._pool, self._lockout = journal, served, pool, lockout
        self._turns = Turns()
        self._passed: dict[Backlog, str] = {}  # the tenant whose turn came last, in a backlog that has many
        self._behind = False
        self._due_since = 0.0  # of the oldest work, at the last take
        self._pace = 0.0  # jobs that end each second
        self._free_before, self._paced_at, self._looked_at = 0, time.monotonic(), -math.inf
        self._reviewed_at = self._stuck_seen = 0.0
        self._unserved_seen: dict[Backlog, float] = {}

    def feed(self) -> float:
        """Take what is due, as far as there is room. Gives the seconds until it should be called again."""
        if self._lockout.active:
            return _REVIEW_EVERY
        reserve = self._reserve(free := self._pool.free_slots())
        if free < -2 * reserve and (recalled := self._pool.recall()):  # jobs have turned slow since these were taken
            backlogs.give_back(self._journal, [job.hint for job in recalled], self._due_since)
            self._free_before, self._pace = free + len(recalled), 0.0
            return _BUSY_TICK
        room = min(free + reserve, _BATCH)
        if self._behind and room <= reserve // 2 and time.monotonic() - self._looked_at < _TICK:
            return _BUSY_TICK
        self._looked_at = time.monotonic()
        found, now = backlogs.find(self._journal, self._served)
        mine = self._served.among(found)
        overdue = [backlog for backlog, at in mine.items() if at <= now]
        lengths = self._lines(overdue, room) if overdue and room > 0 else {}
        self._fall_behind(bool(overdue) and (room <= 0 or sum(lengths.values()) > room))
        if overdue:  # a message for it would only double the work. Any other's work is about to be due
            self._pool.discard_messages()
        self._due_since = min(mine.values()) if lengths else self._due_since
        taken = self._take(lengths, room, now) if lengths else 0
        if room > 0 and now - self._reviewed_at >= _REVIEW_EVERY:
            self._reviewed_at = now
            self._review(found, now)
        if taken or self._behind:
            return _BUSY_TICK
        return min([_TICK, *(at - now for it, at in mine.items() if it.source == "inquiries" and at > now)])

    def due_times(self) -> dict[str, float]:
        mine = self._served.among(backlogs.find(self._journal, self._served)[0])
        return {backlog.source: at for backlog, at in reversed(mine.items())}

    def _reserve(self, free: int) -> int:
        """How many jobs may wait for a slot. None if jobs are slow, since an urgent one would wait behind them."""
        now = time.monotonic()
        ended = max(free - self._free_before, 0) if self._behind else 0
        self._pace = self._pace * math.exp((self._paced_at - now) / _PACE_OVER) + ended / _PACE_OVER
        self._free_before, self._paced_at = free, now
        return int(self._pace * _IN_RESERVE)

    def _fall_behind(self, behind: bool) -> None:
        if behind != self._behind:
            self._behind = behind
            self._journal.keep_hints = self._keep_hints if behind else None
            self._pool.pause_messages(behind)

    def _keep_hints(self, hints: Sequence[Hint]) -> None:
        """Their work joins the backlog. News of a child is in none: sweepers would see to it one at a time."""
        for hint in hints:
            if hint.kind == Kind.CHILD:
                self._deliver(hint)

    def _lines(self, overdue: list[Backlog], room: int) -> dict[Line, int]:
        after = {backlog: self._passed.get(backlog, "") for backlog in overdue}
        lengths = backlogs.lines(self._journal, after, room + 1)
        many = _with_many(lengths)
        if ended := {it: "" for it in overdue if after[it] and it not in many}:  # go round again
            lengths |= backlogs.lines(self._journal, ended, room + 1)
        return lengths

    def _take(self, lengths: dict[Line, int], room: int, now: float) -> int:
        shares = self._turns.share(lengths, room, now)
        many = _with_many(lengths)
        self._passed = {backlog: tenant for backlog, tenant in self._passed.items() if backlog in many}
        self._passed |= {line.backlog: line.tenant for line in lengths if line in shares and line.backlog in many}
        taken = 0
        for source in dict.fromkeys(line.backlog.source for line in shares):
            its_shares = [(line, share) for line, share in shares.items() if line.backlog.source == source]
            for hint in backlogs.take(self._journal, source, its_shares):
                self._deliver(hint, is_taken=True)
                taken += 1
        return taken

    def _deliver(self, hint: Hint, is_taken: bool = False) -> None:
        self._free_before -= 1
        self._pool.deliver(Job(hint, is_taken=is_taken))

    def _review(self, found: dict[Backlog, float], now: float) -> None:
        """Replay, once each, the runs that this worker's code might free or might show to be stuck.

        The second are those that wait on a step that it lacks, which may have been renamed.
        """
        stuck, self._stuck_seen = due.newly_stuck(self._journal, self._served, self._stuck_seen)
        self._replay(stuck)
        until, seen = now - _TIME_TO_TAKE, self._unserved_seen
        for backlog, earliest in found.items():
            if backlog.source == "ready" and earliest <= until and not self._served.has_code_for(backlog):
                rows, seen[backlog] = due.waiting_on(self._journal, self._served, backlog, seen.get(backlog, 0), until)
                self._replay(rows)

    def _replay(self, rows: list[RunRow]) -> None:
        for hint in dict.fromkeys(runs.hint(row) for row in rows):
            self._deliver(hint._replace(review=True))


def _with_many(lines: Iterable[Line]) -> set[Backlog]:
    """The backlogs that may have more lines than one look finds."""
    return {backlog for backlog, count in Counter(line.backlog for line in lines).items() if count >= MOST_LINES}
