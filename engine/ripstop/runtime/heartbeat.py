"""Keeps the leases of the steps that this process is running, and enforces their deadlines."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ripstop.errors import DatabaseUnavailable
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import leases, outcomes
from ripstop.journal.records import Claim
from ripstop.redaction import redact
from ripstop.runtime.failures import reports
from ripstop.runtime.performer import call_in

_STUCK_AFTER = 60.0  # seconds past its deadline
log = logging.getLogger("ripstop.worker")


@dataclass(eq=False, slots=True)
class Lease:
    claim: Claim
    renewed_at: float  # taken before the write that set it, so the lease lasts at least this plus its length
    deadline: float
    began_at: float
    overrun: bool = False
    lost: bool = False
    thread: int = field(default_factory=threading.get_ident)


class Call(NamedTuple):
    claim: Claim
    age: float
    overdue: bool


class Heartbeat:
    def __init__(
        self, journal: Journal, clock: Callable[[], float], result_schema: Callable[[str], dict[str, Any]]
    ) -> None:
        self._journal, self._clock, self._result_schema = journal, clock, result_schema
        self._renew_after = journal.settings.lease / 4
        self._leases: set[Lease] = set()
        self._apart: Journal | None = None
        self._last_try: tuple[threading.Thread, float] | None = None
        self.failing: tuple[float, str] | None = None  # since when renewals have failed, and why
        self.interval = min(0.1, self._renew_after / 2)

    @contextmanager
    def holding(self, claim: Claim, claimed_at: float) -> Iterator[Lease]:
        lease = Lease(claim, claimed_at, self._clock() + (claim.timeout or math.inf), claimed_at)
        self._leases.add(lease)
        try:
            yield lease
        finally:
            self._leases.discard(lease)

    def held(self) -> set[tuple[str, str, int]]:
        """The run, step and attempt of each call that is under way here."""
        return {(it.claim.run, it.claim.key, it.claim.step.attempt) for it in self._leases.copy() if not it.lost}

    def confirm(self, lease: Lease) -> bool:
        """Whether the step may be called now: its lease holds, with most of its length to run. Starts its deadline."""
        while not lease.lost and self._clock() - lease.renewed_at > 2 * self._renew_after:
            if not self._renew(self._journal, [lease]):
                time.sleep(self.interval)
        lease.deadline = self._clock() + (lease.claim.timeout or math.inf)
        return not (lease.lost or lease.overrun)

    def keep_leases(self) -> float:
        """Never waits. A try that hangs on a silent connection is overtaken by the next, which takes another."""
        thread, began_at = self._last_try or (None, 0.0)
        may_try = thread is None or not thread.is_alive() or self._clock() - began_at >= self._renew_after / 2
        due = self._due()
        if may_try and (due or self._apart is None):  # the first try only connects, while the server has room
            if self._apart is None:
                self._apart = self._journal.apart()
            thread = threading.Thread(target=self._try, args=(self._apart, due), name="ripstop-renewal", daemon=True)
            self._last_try = thread, self._clock()
            thread.start()
        return self.interval

    def close(self) -> None:
        """Garbage collection would close the connection much later."""
        if self._apart:
            self._apart.database.engine.dispose()

    def enforce_deadlines(self) -> None:
        for lease in self._leases.copy():
            if not lease.overrun and self._clock() >= lease.deadline:
                lease.overrun = True
                self._tell_of_overrun(lease)

    def _tell_of_overrun(self, lease: Lease) -> None:
        overdue = reports.of_overdue(claim := lease.claim, call_in(lease.thread))
        if outcomes.overrun(self._journal, claim, self._result_schema(claim.handler), overdue.traceback):
            overdue.log()

    def calls(self) -> list[Call]:
        now = self._clock()
        return [Call(lease.claim, now - lease.began_at, now > lease.deadline) for lease in self._leases.copy()]

    def stuck_slots(self) -> int:
        """Threads cannot be killed, so a call that ignores its deadline keeps its slot."""
        return sum(self._clock() > lease.deadline + _STUCK_AFTER for lease in self._leases.copy())

    def _due(self) -> list[Lease]:
        """Those that soon would be due come along. So does a lost one: the journal must hear that its call goes on."""
        now, every = self._clock(), self._leases.copy()
        if all(now - lease.renewed_at < self._renew_after for lease in every):
            return []
        return [lease for lease in every if now - lease.renewed_at >= self._renew_after / 2]

    def _try(self, journal: Journal, due: Sequence[Lease]) -> None:
        try:
            self._renew(journal, due)
        except Exception as error:  # the worker's other threads report an outage
            level = logging.DEBUG if isinstance(error, DatabaseUnavailable) else logging.ERROR
            log.log(level, "Could not renew leases, and will try again: %s", redact(repr(error)))
            self.failing = self.failing or (self._clock(), redact(repr(error)))
        else:
            self.failing = None

    def _renew(self, journal: Journal, due: Sequence[Lease]) -> bool:
        """False if some were locked, and are still due."""
        asked_at = self._clock()
        answers = leases.renew(journal, [lease.claim for lease in due])
        for lease, renewed in zip(due, answers, strict=True):
            if renewed is not None:
                lease.lost |= not renewed
                lease.renewed_at = max(lease.renewed_at, asked_at)
        return None not in answers
