"""What an erasure leaves behind. Neither table says whom it was about."""

from ripstop.journal.tables.columns import Table, lookup, moment, payload, string


class ErasureRow(Table, table=True):
    """For the audit: who erased, and how much."""

    __tablename__ = "ripstop_erasures"

    id: str = string(primary_key=True)
    tenant: str = string()
    data: str = payload()
    at: float = moment()


class ErasedRunRow(Table, table=True):
    """A run that was erased in whole or in part. Its id is never given out again, and its code never runs again."""

    __tablename__ = "ripstop_erased_runs"

    erased_id: str = lookup(primary_key=True)  # see `erased.name_of`
    tenant: str = string()
