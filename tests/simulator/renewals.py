"""The heartbeat's own threads and connections, in simulated time."""

from greenlet import getcurrent

from ripstop.errors import DatabaseUnavailable
from ripstop.journal.db.transactions import Journal


class RenewalThread:
    """Stands in for the thread that the heartbeat starts for each try."""

    def __init__(self, sim, *, target, args, name, daemon):
        self._sim, self._target, self._due, self._alive = sim, target, args[1], True

    def start(self):
        self._sim.scheduler.spawn(getcurrent().process, "renewal", self._run)

    def is_alive(self):
        return self._alive

    def _run(self):
        self._target(_RenewalJournal(self._sim, [lease.claim for lease in self._due]), self._due)
        self._alive = False


class _RenewalJournal(Journal):
    """It tries once. No two tries in a row go wrong unless the worker is cut off, so a well worker has no excuse."""

    def __init__(self, sim, claims):
        super().__init__(sim.database, sim.settings, tell=print)  # a renewal has no news
        self._sim, self._claims = sim, claims

    def persist(self, attempt, may_have_written=None):
        sim, node = self._sim, getcurrent().process
        exposed, node.renewal_failed = not node.renewal_failed, True
        if exposed and sim.faults.strikes("silent_connection"):
            sim.scheduler.pause(sim.settings.lease * sim.random.uniform(1, 4))
        if sim.faults.is_cut_off() or (exposed and sim.faults.strikes("lost_request")):
            raise DatabaseUnavailable("the connection was lost")
        answers = attempt()
        sim.world.hear(self._claims)
        if exposed and sim.faults.strikes("lost_reply"):
            raise DatabaseUnavailable("the connection was lost")
        node.renewal_failed = False
        sim.scheduler.pause()
        return answers
