"""The journal lists the keys that its payloads need, so a process learns that it lacks one before it acts."""

import math
import time
from typing import TYPE_CHECKING

from ripstop.journal.encryption import lookups
from ripstop.journal.encryption.keyring import Keyring, LookupCipher

if TYPE_CHECKING:
    from ripstop.journal.db.transactions import Transaction

# A process lists its first key at least this recently before any write. So a key that was not listed for longer,
# and that no row has, is out of use.
RELIST_EVERY = 1.0
# A condition on `:key_ids`, which is one text because a list would cost every claim more.
HAS_EVERY_KEY = "NOT EXISTS (SELECT 1 FROM ripstop_ciphers WHERE replace(:key_ids, key_id, '') = :key_ids)"
HORIZON = "(SELECT max(added_at) FROM ripstop_ciphers) AS key_added"
_LIST = """
    INSERT INTO ripstop_ciphers (key_id, added_at, used_at) VALUES (:id, {now}, {now})
    ON CONFLICT (key_id) DO UPDATE SET used_at = {now}"""


def require_every_key(tx: "Transaction") -> None:
    """Raises MissingKey."""
    tx.journal.keyring.require(row.key_id for row in tx.all("SELECT key_id FROM ripstop_ciphers"))


class KeyWatch:
    """Stands before one journal's transactions, while it is `needed`."""

    def __init__(self, keyring: Keyring) -> None:
        self.needed = True
        self._keyring, self._checked, self._listed_at = keyring, False, -math.inf
        self._lookups: tuple[LookupCipher | None, int, float] = None, 0, 0.0  # with the connections made then, and when

    def before(self, tx: "Transaction", writes: bool) -> None:
        now = time.monotonic()
        relists = writes and self._keyring.first is not None and now - self._listed_at >= RELIST_EVERY
        # A worker, which has endless patience, must still record the steps that it began before a key was added.
        if not self._checked or (relists and tx.journal.patience not in (0, math.inf)):
            require_every_key(tx)
            self._checked, self.needed = True, self._keyring.first is not None
        if relists:
            with tx.journal.database.write_lock:
                tx.run(_LIST, id=self._keyring.first)
            self._listed_at = now
        if self._keyring.first is not None:
            tx.lookups = self._lookup_cipher(tx, writes, now)

    def _lookup_cipher(self, tx: "Transaction", writes: bool, now: float) -> LookupCipher | None:
        """It is looked at again on a new connection, and now and then, since a restored journal may have another."""
        (cipher, connections, read_at), made = self._lookups, tx.journal.database.connect.made
        if cipher is None or connections != made or now - read_at >= RELIST_EVERY:
            cipher = lookups.load(tx, cipher) or (lookups.begin_encrypting(tx) if writes else None)
            self._lookups = cipher, made, now
        return cipher
