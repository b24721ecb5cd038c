"""Encrypts and decrypts one payload. Its stored form is `enc:KEY_ID:FERNET_TOKEN`, which no JSON text looks like."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from ripstop.errors import MissingKey
from ripstop.extras import require

MARK = "enc:"


class DamagedPayload(MissingKey):
    """The key is there, and the payload is not as it was written."""


class Keyring:
    """The first key encrypts, and all decrypt. With none, payloads are written plain."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers = {_id_of(key): _fernet().Fernet(key) for key in keys}
        self.first = next(iter(self._ciphers), None)
        self.ids = " ".join(self._ciphers)

    def encrypt(self, text: str | None) -> str | None:
        if text is None or self.first is None:
            return text
        return f"{MARK}{self.first}:{self._ciphers[self.first].encrypt(text.encode()).decode()}"

    def decrypt(self, stored: str) -> str:
        """`stored` begins with MARK."""
        id, _, token = stored.removeprefix(MARK).partition(":")
        self.require([id])
        try:
            return str(self._ciphers[id].decrypt(token).decode())
        except (_fernet().InvalidToken, ValueError):
            raise DamagedPayload(f"A payload encrypted with key {id} is damaged. Restore it from a backup.") from None

    def require(self, ids: Iterable[str]) -> None:
        if missing := [id for id in ids if id not in self._ciphers]:
            have = f"has only {', '.join(self._ciphers)}" if self._ciphers else "is not set"
            raise MissingKey(
                f"The journal is encrypted with key {missing[0]:.16}, and RIPSTOP_ENCRYPTION_KEYS {have}. Add that key."
            )


def new_key() -> str:
    return str(_fernet().Fernet.generate_key().decode())


def _id_of(key: str) -> str:
    return hashlib.sha256(b"ripstop key id" + base64.urlsafe_b64decode(key)).hexdigest()[:8]


def _fernet() -> Any:
    return require("cryptography.fernet", "encryption")
