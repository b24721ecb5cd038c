"""The key that lookups are encrypted with."""

from ripstop.journal.tables.columns import Table, payload, string


class LookupKeyRow(Table, table=True):
    """There is none until the journal is encrypted, and from then on one."""

    __tablename__ = "ripstop_lookup_keys"

    fingerprint: str = string(primary_key=True)
    secret: str = payload()
