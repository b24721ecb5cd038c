"""The console's logins. Each has a secret of its own, which is no token, and only its hash is stored."""

import secrets

from ripstop.journal import api_tokens
from ripstop.journal.db.transactions import Journal, Transaction, query, statement, transaction


def begin(journal: Journal, token: str, lasts: float) -> str:
    """The secret of a new login, which stands for a token for so many seconds."""
    _store(journal, api_tokens.hash_of(secret := secrets.token_urlsafe(32)), api_tokens.hash_of(token), lasts)
    return secret


def find(journal: Journal, secret: str) -> api_tokens.Bearer | None:
    """None once the login has ended or expired, or its token is revoked."""
    token_hash = _token_hash(journal, api_tokens.hash_of(secret))
    return None if token_hash is None else api_tokens.find_by_hash(journal, token_hash)


@statement
def end(tx: Transaction, secret: str) -> None:
    tx.run("DELETE FROM ripstop_logins WHERE hash = :hash", hash=api_tokens.hash_of(secret))


@query
def _token_hash(tx: Transaction, hash: str) -> str | None:
    row = tx.first("SELECT token_hash FROM ripstop_logins WHERE hash = :hash AND expires_at > {now}", hash=hash)
    return None if row is None else str(row.token_hash)


@transaction
def _store(tx: Transaction, hash: str, token_hash: str, lasts: float) -> None:
    tx.run("DELETE FROM ripstop_logins WHERE expires_at <= {now}")
    tx.run(
        """INSERT INTO ripstop_logins (hash, token_hash, expires_at) VALUES (:hash, :token_hash, {now} + :lasts)
           ON CONFLICT (hash) DO NOTHING""",
        hash=hash,
        token_hash=token_hash,
        lasts=lasts,
    )
