"""Encrypts and decrypts one value. A payload is stored as `enc:KEY_ID:FERNET_TOKEN`, which no JSON text looks like."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from ripstop.base.lazy import require
from ripstop.errors import MissingKey

MARK = "enc:"
LOOKUP_MARK = "\x1f"  # a plain lookup has no control character: a key's are escaped, and an id's are refused


class DamagedPayload(MissingKey):
    """The key is there, and the payload is not as it was written."""


class StaleLookups(ConnectionError):
    """It counts as an outage, so the transaction is tried again, and by then with the journal's own lookup key."""

    def __init__(self) -> None:
        super().__init__("its business keys are not encrypted as they were a moment ago")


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


class LookupCipher:
    """AES-SIV, which gives equal text equal ciphertext. The stored form is `LOOKUP_MARK FINGERPRINT:BASE64`."""

    def __init__(self, fingerprint: str, secret: str) -> None:
        self.fingerprint, self.prefix = fingerprint, f"{LOOKUP_MARK}{fingerprint}:"
        self._cipher = require("cryptography.hazmat.primitives.ciphers.aead", "encryption").AESSIV(
            bytes.fromhex(secret)
        )

    def encrypt(self, text: str) -> str:
        if not text or text.startswith(LOOKUP_MARK):
            return text
        return self.prefix + base64.urlsafe_b64encode(self._cipher.encrypt(text.encode(), None)).decode()

    def decrypt(self, stored: str) -> str:
        """`stored` begins with LOOKUP_MARK."""
        if not stored.startswith(self.prefix):
            raise StaleLookups
        try:
            return str(self._cipher.decrypt(base64.urlsafe_b64decode(stored.removeprefix(self.prefix)), None).decode())
        except (require("cryptography.exceptions", "encryption").InvalidTag, ValueError):
            raise DamagedPayload("An encrypted business key or id is damaged. Restore it from a backup.") from None

    @staticmethod
    def fingerprint_in(stored: str) -> str | None:
        """None for plain text."""
        return stored[1:].partition(":")[0] if stored.startswith(LOOKUP_MARK) else None


def new_key() -> str:
    return str(_fernet().Fernet.generate_key().decode())


def _id_of(key: str) -> str:
    return hashlib.sha256(b"ripstop key id" + base64.urlsafe_b64decode(key)).hexdigest()[:8]


def _fernet() -> Any:
    return require("cryptography.fernet", "encryption")
