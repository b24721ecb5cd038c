"""The journal lists the keys that its payloads need, so a process learns that it lacks one before it acts."""

import math
import time

from ripstop.journal.db.statements import Statements
from ripstop.journal.encryption import lookups
from ripstop.journal.encryption.keyring import Keyring, LookupCipher

# Before a write, a process lists its first key again if this many seconds have passed. So a key that was last listed
# longer ago, and that no row uses, is out of use.
RELIST_EVERY = 1.0
# A condition on `:key_ids`, which is one text because a list would cost every claim more.
HAS_EVERY_KEY = "NOT EXISTS (SELECT 1 FROM ripstop_ciphers WHERE replace(:key_ids, key_id, '') = :key_ids)"
HORIZON = "(SELECT max(added_at) FROM ripstop_ciphers) AS key_added"
_LIST = """
    INSERT INTO ripstop_ciphers (key_id, added_at, used_at) VALUES (:id, {now}, {now})
    ON CONFLICT (key_id) DO UPDATE SET used_at = {now}"""


def require_every_key(tx: Statements) -> None:
    """Raises MissingKey."""
    tx.keyring.require(tx.column(str, "SELECT key_id FROM ripstop_ciphers"))


class KeyWatch:
    """Checks and lists the keys before each of one journal's transactions, for as long as that is `needed`."""

    def __init__(self, keyring: Keyring, is_client: bool) -> None:
        self.needed, self._is_client = True, is_client
        self._keyring, self._checked, self._listed_at = keyring, False, -math.inf
        self._lookups: tuple[LookupCipher | None, object, float] = None, None, 0.0  # with its epoch, and when

    def before(self, tx: Statements, writes: bool) -> None:
        now = time.monotonic()
        relists = writes and self._keyring.first is not None and now - self._listed_at >= RELIST_EVERY
        # Only a client checks again: a worker must still record the steps that it began before a key was added.
        if not self._checked or (relists and self._is_client):
            require_every_key(tx)
            self._checked, self.needed = True, self._keyring.first is not None
        if relists:
            with tx.database.write_lock:
                tx.run(_LIST, id=self._keyring.first)
            self._listed_at = now
        if self._keyring.first is not None:
            tx.lookups = self._lookup_cipher(tx, writes, now)

    def _lookup_cipher(self, tx: Statements, writes: bool, now: float) -> LookupCipher | None:
        """The cipher is read again on a new connection, and now and then, since a restored journal may have another."""
        (cipher, read_in, read_at), epoch = self._lookups, tx.database.epoch(tx.cursor.connection)
        if cipher is None or read_in != epoch or now - read_at >= RELIST_EVERY:
            cipher = lookups.load(tx, cipher) or (lookups.begin_encrypting(tx) if writes else None)
            self._lookups = cipher, epoch, now
        return cipher
