"""A worker's part in the catalogue: it says which servers it has, and lists their tools when it is asked."""

from ripstop.factory import catalogue
from ripstop.factory.servers import list_all, servers_in
from ripstop.journal.db.transactions import Journal
from ripstop.kernel.workflows import Registry

_LOOK_EVERY = 0.5


class Cataloguer:
    """No server is started or contacted until somebody needs the catalogue."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._servers = journal, servers_in(registry)

    def declare(self) -> None:
        """A worker that has just started may have other servers or rules than the last."""
        catalogue.outdate(self._journal, list(self._servers))
        self.vouch()

    def vouch(self) -> float:
        catalogue.vouch(self._journal, list(self._servers))
        return catalogue.VOUCH_EVERY

    def answer(self) -> float:
        states = catalogue.states(self._journal)
        if asked := {row.id: row.version for row in states if row.id in self._servers and row.asked > row.answered}:
            catalogue.answer(self._journal, asked, list_all([self._servers[id] for id in asked]))
        return _LOOK_EVERY
