"""Keeps a worker from taking work while the journal needs an encryption key that the worker lacks."""

import logging

from ripstop.errors import MissingKey
from ripstop.journal.db.transactions import Journal, query
from ripstop.journal.encryption import required_keys

log = logging.getLogger("ripstop.worker")
check_keys = query(required_keys.require_every_key)


class Lockout:
    def __init__(self, journal: Journal) -> None:
        self.active = False
        self._journal = journal
        self._key_added: float | None = None

    def look(self, key_added: float | None) -> bool:
        if self.active or key_added != self._key_added:
            try:
                check_keys(self._journal)
            except MissingKey as error:
                if not self.active:
                    log.error("%s Until it is restarted with that key, this worker takes no work.", error)
                self.active = True
            else:
                self.active, self._key_added = False, key_added
        return self.active
