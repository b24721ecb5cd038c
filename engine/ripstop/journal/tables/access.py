"""Who may use the web hook."""

from ripstop.journal.tables.columns import Table, flag, moment, string


class TokenRow(Table, table=True):
    __tablename__ = "ripstop_tokens"

    hash: str = string(primary_key=True)
    name: str = string()
    roles: str = string()
    tenant: str | None = string()
    decide_only: bool = flag()
    created_at: float = moment()
    revoked_at: float | None = moment()
