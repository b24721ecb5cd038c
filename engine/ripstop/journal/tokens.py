"""The web hook's bearer tokens. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from ripstop.journal.transactions import Journal, Transaction, query, statement
from ripstop.kernel import codec
from ripstop.kernel.names import check_label


@dataclass(frozen=True)
class Bearer:
    """Whom a token stands for. With no `tenant`, they see every tenant's runs."""

    name: str
    roles: tuple[str, ...]
    tenant: str | None


def create(journal: Journal, name: str, roles: Iterable[str] = (), tenant: str | None = None) -> str:
    """A new token. It cannot be read back."""
    bearer = Bearer(
        check_label(name, "A token's name"),
        tuple(sorted({check_label(role, "A role") for role in roles})),
        None if tenant is None else check_label(tenant, "The tenant"),
    )
    token = f"ripstop_{secrets.token_urlsafe(32)}"
    _store(journal, _hash(token), bearer)
    return token


@query
def find(tx: Transaction, token: str) -> Bearer | None:
    row = tx.first(
        "SELECT name, roles, tenant FROM ripstop_tokens WHERE hash = :hash AND revoked_at IS NULL", hash=_hash(token)
    )
    return None if row is None else Bearer(row.name, tuple(codec.loads(row.roles)), row.tenant)


@statement
def _store(tx: Transaction, hash: str, bearer: Bearer) -> None:
    tx.run(
        """INSERT INTO ripstop_tokens (hash, name, roles, tenant, created_at)
           VALUES (:hash, :name, :roles, :tenant, {now}) ON CONFLICT (hash) DO NOTHING""",
        hash=hash,
        name=bearer.name,
        roles=codec.dumps(bearer.roles),
        tenant=bearer.tenant,
    )


def _hash(token: str) -> str:
    # A token is 256 random bits, so a salt or a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
