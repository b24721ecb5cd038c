"""Keeps the leases of the steps that this process is running, and enforces their deadlines."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ripstop.journal import claims, outcomes
from ripstop.journal.records import Claim
from ripstop.journal.transactions import Journal

_TIME_TO_RECONCILE = 60.0  # at least
_STUCK_AFTER = 60.0  # seconds past its deadline


@dataclass(eq=False, slots=True)
class Lease:
    claim: Claim
    renewed_at: float  # taken before the write that set it, so the lease lasts at least this plus its length
    deadline: float
    overrun: bool = False
    lost: bool = False


class Heartbeat:
    def __init__(
        self, journal: Journal, clock: Callable[[], float], result_schema: Callable[[str], dict[str, Any]]
    ) -> None:
        self._journal, self._clock, self._result_schema = journal, clock, result_schema
        self._renew_after = journal.settings.lease / 4
        self._leases: set[Lease] = set()
        self.interval = min(0.1, self._renew_after / 2)

    @contextmanager
    def holding(self, claim: Claim, claimed_at: float) -> Iterator[Lease]:
        timeout = claim.policy.timeout or math.inf
        lease = Lease(claim, claimed_at, self._clock() + max(timeout, _TIME_TO_RECONCILE * claim.unsure))
        self._leases.add(lease)
        try:
            yield lease
        finally:
            self._leases.discard(lease)

    def confirm(self, lease: Lease) -> bool:
        """Whether the step may be called now: its lease holds, with most of its length to run. Starts its deadline."""
        if lease.claim.unsure:  # the interrupted attempt may have reported while reconcile was looking
            self._renew(lease)
        while not lease.lost and self._clock() - lease.renewed_at > 2 * self._renew_after:
            self._renew(lease)
        lease.deadline = self._clock() + (lease.claim.policy.timeout or math.inf)
        return not (lease.lost or lease.overrun)

    def beat(self) -> None:
        for lease in self._leases.copy():
            if not lease.overrun and self._clock() >= lease.deadline:
                lease.overrun = True
                outcomes.overrun(self._journal, lease.claim, self._result_schema(lease.claim.handler))
            if not lease.lost and self._clock() - lease.renewed_at >= self._renew_after:
                self._renew(lease)

    def stuck_slots(self) -> int:
        """Threads cannot be killed, so a call that ignores its deadline keeps its slot."""
        return sum(self._clock() > lease.deadline + _STUCK_AFTER for lease in self._leases.copy())

    def _renew(self, lease: Lease) -> None:
        asked_at = self._clock()
        if claims.renew(self._journal, lease.claim):
            lease.renewed_at = asked_at
        else:
            lease.lost = True
