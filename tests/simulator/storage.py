"""The real transactions, with faults before and after each."""

from ripstop.journal.db.transactions import Journal


class _ConnectionLost(Exception):
    pass


class FaultyJournal(Journal):
    """Others may run, and faults strike, before each transaction and between its commit and its news."""

    def __init__(self, sim, tell):
        super().__init__(sim.database, sim.settings, self._tell)
        self._sim, self._pass_on, self._untold = sim, tell, None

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

    def persist(self, attempt):
        """Retries as the real one does, in simulated time."""
        while True:
            try:
                return attempt()
            except _ConnectionLost:
                self._sim.faults.reconnect()
