"""The web hook's bearer tokens, and the console's logins, which stand for them. Only hashes are stored."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, cast

from ripstop.errors import Conflict, NotFound, suggestion
from ripstop.journal.db.transactions import Journal, Transaction, query, statement, transaction
from ripstop.journal.tables.access import TokenRow
from ripstop.journal.tables.identity import JournalRow
from ripstop.kernel import codec
from ripstop.kernel.names import check_label

Scope = Literal["all", "decide", "start"]

PREFIX = "ripstop_"
_ID_LENGTH = 12


@dataclass(frozen=True)
class Bearer:
    """Whom a token stands for. With no `tenant`, they see every tenant's runs."""

    name: str
    roles: tuple[str, ...] | None  # None is every role
    tenant: str | None
    scope: Scope = "all"


@dataclass(frozen=True)
class Issued:
    """A token as it is listed. Its `id` is the start of its hash, and no secret."""

    hash: str
    bearer: Bearer
    created_at: float
    revoked_at: float | None

    @property
    def id(self) -> str:
        return self.hash[:_ID_LENGTH]


_of_this_process: dict[str, Bearer] = {}  # by hash


def create(
    journal: Journal, name: str, roles: Iterable[str] = (), tenant: str | None = None, *, scope: Scope = "all"
) -> str:
    """A new token. It cannot be read back."""
    bearer = Bearer(
        check_label(name, "A token's name"),
        tuple(sorted({check_label(role, "A role") for role in roles})),
        None if tenant is None else check_label(tenant, "The tenant"),
        scope,
    )
    _store(journal, hash_of(token := _new()), bearer)
    return token


def for_this_process(name: str) -> str:
    """A token with every role that is never stored, and so ends with the process."""
    _of_this_process[hash_of(token := _new())] = Bearer(name, None, None)
    return token


def find(journal: Journal, token: str) -> Bearer | None:
    return _of_this_process.get(hash := hash_of(token)) or query(_bearer_of)(journal, hash)


def _bearer_of(tx: Transaction, hash: str) -> Bearer | None:
    row = tx.first(TokenRow, "SELECT * FROM ripstop_tokens WHERE hash = :hash AND revoked_at IS NULL", hash=hash)
    return _of_this_process.get(hash) if row is None else _bearer(row)


@query
def listed(tx: Transaction) -> list[Issued]:
    """Oldest first, with the revoked."""
    rows = tx.all(TokenRow, "SELECT * FROM ripstop_tokens ORDER BY created_at, hash")
    return [Issued(row.hash, _bearer(row), row.created_at, row.revoked_at) for row in rows]


def revoke(journal: Journal, which: str) -> list[Issued]:
    """Revoke a token given by its id or as itself, or every token of a name. Doing so again changes nothing."""
    which, issued = which.strip(), listed(journal)
    chosen = [each for each in issued if which.lower() == each.id or hash_of(which) == each.hash]
    if not chosen:
        chosen = [each for each in issued if each.bearer.name == which]
        if len({each.bearer.tenant for each in chosen if each.revoked_at is None}) > 1:
            raise Conflict(f"Tokens of several tenants are named {which}. Give an id from: ripstop token list")
    if not chosen:  # `which` is not repeated, since it may be another journal's token
        raise NotFound(f"No token has that id or name. {suggestion(which, {each.bearer.name for each in issued})}")
    _revoke(journal, hashes := [each.hash for each in chosen])
    return [each for each in listed(journal) if each.hash in hashes]


@transaction
def begin_login(tx: Transaction, token: str, lasts: float) -> str:
    """The secret of a new login, which stands for `token` for `lasts` seconds and is not itself a token."""
    secret = secrets.token_urlsafe(32)
    tx.run("DELETE FROM ripstop_logins WHERE expires_at <= {now}")
    sql = "INSERT INTO ripstop_logins (hash, token_hash, expires_at) VALUES (:hash, :token_hash, {now} + :lasts)"
    tx.run(sql, hash=hash_of(secret), token_hash=hash_of(token), lasts=lasts)
    return secret


@query
def find_login(tx: Transaction, secret: str) -> Bearer | None:
    """None once the login has ended or expired, or its token is revoked."""
    sql = "SELECT token_hash FROM ripstop_logins WHERE hash = :hash AND expires_at > {now}"
    return next((_bearer_of(tx, hash) for hash in tx.column(str, sql, hash=hash_of(secret))), None)


@statement
def end_login(tx: Transaction, secret: str) -> None:
    tx.run("DELETE FROM ripstop_logins WHERE hash = :hash", hash=hash_of(secret))


def form_key(journal: Journal) -> str:
    """A random key that all of a journal's servers share. The first to need it makes it."""
    if (key := _form_key(journal)) is None:
        _offer_form_key(journal, secrets.token_urlsafe(32))
    return key or form_key(journal)


@query
def _form_key(tx: Transaction) -> str | None:
    return tx.one(JournalRow, "SELECT form_key FROM ripstop_journal").form_key


@statement
def _offer_form_key(tx: Transaction, form_key: str) -> None:
    tx.run("UPDATE ripstop_journal SET form_key = :form_key WHERE form_key IS NULL", form_key=form_key)


def hash_of(token: str) -> str:
    # A token is 256 random bits, so a salt or a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _new() -> str:
    return f"{PREFIX}{secrets.token_urlsafe(32)}"


def _bearer(row: TokenRow) -> Bearer:
    return Bearer(row.name, tuple(codec.loads(row.roles)), row.tenant, cast(Scope, row.scope))


@statement
def _store(tx: Transaction, hash: str, bearer: Bearer) -> None:
    tx.run(
        """INSERT INTO ripstop_tokens (hash, name, roles, tenant, scope, created_at)
           VALUES (:hash, :name, :roles, :tenant, :scope, {now}) ON CONFLICT (hash) DO NOTHING""",
        **vars(bearer) | {"hash": hash, "roles": codec.dumps(bearer.roles)},
    )


@statement
def _revoke(tx: Transaction, hashes: list[str]) -> None:
    tx.run("UPDATE ripstop_tokens SET revoked_at = {now} WHERE hash IN :hashes AND revoked_at IS NULL", hashes=hashes)
