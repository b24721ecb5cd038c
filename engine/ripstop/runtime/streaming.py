"""The text that one attempt streams, and the form in which it travels."""

import json
from typing import NamedTuple

from ripstop.journal.db.transactions import Journal
from ripstop.journal.encryption.keyring import MARK, Keyring
from ripstop.journal.records import Claim
from ripstop.redaction import scrub, secret_may_start
from ripstop.runtime.dispatch import Broker

_LONGEST_PIECE = 500  # characters, so that a bound on pieces is a bound on memory


class Piece(NamedTuple):
    step: str
    attempt: int
    offset: int  # the characters that the attempt streamed before it
    text: str

    def seal(self, keyring: Keyring) -> str:
        return keyring.encrypt(json.dumps(self)) or ""

    @classmethod
    def unseal(cls, keyring: Keyring, sealed: str) -> "Piece":
        step, attempt, offset, text = json.loads(keyring.decrypt(sealed) if sealed.startswith(MARK) else sealed)
        return cls(str(step), int(attempt), int(offset), str(text))


class Stream:
    __slots__ = ("_broker", "_claim", "_journal", "_offset", "_unsent")

    def __init__(self, journal: Journal, broker: Broker, claim: Claim) -> None:
        self._journal, self._broker, self._claim, self._offset = journal, broker, claim, 0
        self._unsent = ""  # kept back, since it may be the start of a secret

    def is_heard(self) -> bool:
        return self._broker.relay.is_heard(self._claim.run)

    def write(self, text: str) -> None:
        text = json.loads(scrub(json.dumps(self._unsent + text, ensure_ascii=False)))
        cut = secret_may_start(text)
        self._unsent = text[cut:]
        self._send(text[:cut])

    def close(self) -> None:
        if self._unsent:
            self._send(self._unsent)
        if self._offset:
            self._broker.relay.flush()

    def _send(self, text: str) -> None:
        claim = self._claim
        for start in range(0, len(text), _LONGEST_PIECE):
            piece = Piece(claim.key, claim.step.attempt, self._offset, text[start : start + _LONGEST_PIECE])
            self._offset += len(piece.text)
            self._broker.relay.send(claim.run, piece.seal(self._journal.keyring))
