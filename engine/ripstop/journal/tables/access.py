"""Who may use the web hook."""

from ripstop.journal.tables.columns import Table, moment, string


class TokenRow(Table, table=True):
    __tablename__ = "ripstop_tokens"

    hash: str = string(primary_key=True)
    name: str = string()
    roles: str = string()
    tenant: str | None = string()
    scope: str = string()
    created_at: float = moment()
    revoked_at: float | None = moment()


class LoginRow(Table, table=True):
    __tablename__ = "ripstop_logins"

    hash: str = string(primary_key=True)
    token_hash: str = string()  # no foreign key: the token of `ripstop dev` is not stored
    expires_at: float = moment()
