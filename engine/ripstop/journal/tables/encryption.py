"""The encryption keys that payloads need, and the key that lookups are encrypted with."""

from ripstop.journal.tables.columns import Table, moment, payload, string


class CipherRow(Table, table=True):
    """An encryption key that payloads may need, by its fingerprint."""

    __tablename__ = "ripstop_ciphers"

    key_id: str = string(primary_key=True)
    added_at: float = moment()
    used_at: float = moment()


class LookupKeyRow(Table, table=True):
    """The table is empty until the journal is encrypted, and has one row from then on."""

    __tablename__ = "ripstop_lookup_keys"

    fingerprint: str = string(primary_key=True)
    secret: str = payload()
