"""Text that rows are found by, such as a business key. Under encryption, equal text is stored as equal ciphertext.

Looking a key up under another name would pay it twice, so a journal has one form for all lookups at any time:

- Its lookup key is made once, and is stored as a payload. Rotating the encryption keys leaves it the same.
- The transaction that makes it also encrypts every lookup that is there, with all writers shut out.
- Whoever takes a business key or a lane calls `check`, since another process may have done that a moment ago.
"""

import logging
import secrets

import sqlalchemy

from ripstop.journal.db.statements import Statements
from ripstop.journal.encryption import payloads
from ripstop.journal.encryption.keyring import LOOKUP_MARK, DamagedPayload, LookupCipher, StaleLookups
from ripstop.journal.tables import Table
from ripstop.journal.tables.columns import Stored
from ripstop.kernel import codec

_FINGERPRINT = "(SELECT min(fingerprint) FROM ripstop_lookup_keys)"
FORM = f"{_FINGERPRINT} AS form"  # a result column, for `check`
IN_FORM = f"coalesce({_FINGERPRINT}, '') = :fingerprint"  # `check` as a condition, for text that a workflow has made
_PAGE = 1000
log = logging.getLogger("ripstop.journal")


def check(tx: Statements, text: str, form: str | None) -> None:
    """Raise unless `text` was looked up in the journal's `form`. Read that after taking the run's lock.

    A process without the lookup key passes on the lookups that it read as they are, so it can record what it began.
    """
    if LookupCipher.fingerprint_in(tx.lookups.encrypt(text) if tx.lookups else text) != form:
        tx.keyring.require(tx.column(str, "SELECT key_id FROM ripstop_ciphers"))
        raise StaleLookups


def fingerprint(tx: Statements) -> str:
    """The parameter of IN_FORM."""
    return tx.lookups.fingerprint if tx.lookups else ""


def _read_form(tx: Statements) -> str | None:
    return tx.value(str, f"SELECT {FORM}")


def read_and_check(tx: Statements, text: str) -> None:
    check(tx, text, _read_form(tx))


def load(tx: Statements, known: LookupCipher | None) -> LookupCipher | None:
    """The journal's cipher, if it has one. A `known` one is not read again: its row may need a newer key by now."""
    if (form := _read_form(tx)) is None:
        return None
    if known and known.fingerprint == form:
        return known
    return LookupCipher(form, codec.loads(tx.value(str, "SELECT secret FROM ripstop_lookup_keys")))


def begin_encrypting(tx: Statements) -> LookupCipher:
    """Make the journal's lookup key, unless another process is first. Call it outside a transaction."""
    database = tx.database
    tables = [table for table in Table.metadata.sorted_tables if payloads.columns_of(table.name, Stored.LOOKUP)]
    with database.write_lock, database.however_long(tx.cursor.connection):
        tx.cursor.execute(database.begin)
        try:
            if not database.is_sqlite:
                tx.run("SET LOCAL statement_timeout = 0")
                # Runs first, as everywhere. Once no run is locked, no step is half way to its key.
                names = ", ".join(["ripstop_runs", "ripstop_lookup_keys", *(table.name for table in tables)])
                tx.run(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
            if (cipher := load(tx, None)) is None:
                cipher = LookupCipher(secrets.token_hex(4), secret := secrets.token_hex(64))
                insert = "INSERT INTO ripstop_lookup_keys (fingerprint, secret) VALUES (:fingerprint, :secret)"
                tx.run(insert, fingerprint=cipher.fingerprint, secret=codec.dumps(secret))
                # The search index has the words of inputs and keys. It is made again, in its encrypted form.
                tx.run("DELETE FROM ripstop_search")
                tx.run("UPDATE ripstop_runs SET indexed_revision = 0 WHERE indexed_revision <> 0")
                if count := sum(_encrypt_table(tx, cipher, table) for table in tables):
                    log.info("Encrypted the business keys, limits' keys and signals' ids in %s rows.", f"{count:,}")
            tx.cursor.connection.commit()
        except BaseException:
            tx.cursor.connection.rollback()
            raise
    return cipher


def _encrypt_table(tx: Statements, cipher: LookupCipher, table: sqlalchemy.Table) -> int:
    """It uses the driver's cursor directly, since it must find rows by the plain text of their lookups."""
    key, columns = table.primary_key.columns.keys(), payloads.columns_of(table.name, Stored.LOOKUP)
    translate, names = tx.database.translate, [*(f"was_{name}" for name in key), *columns]
    this_row = " AND ".join(f"{name} = :was_{name}" for name in key)
    update = f"UPDATE {table.name} SET {', '.join(f'{name} = :{name}' for name in columns)} WHERE {this_row}"
    to_do = " OR ".join(f"{name} <> '' AND substr({name}, 1, {len(cipher.prefix)}) <> :prefix" for name in columns)
    later, count = "", 0
    last: dict[str, str] = {}
    while True:
        select = f"""SELECT {", ".join([*key, *columns])} FROM {table.name} WHERE ({to_do}) {later}
                     ORDER BY {", ".join(f"{table.name}.{name}" for name in key)} LIMIT {_PAGE}"""
        found = tx.cursor.execute(translate(select), {**last, "prefix": cipher.prefix}).fetchall()
        if not (rows := [dict(zip(names, row, strict=True)) for row in found]):
            return count
        if any((row[name] or "").startswith(LOOKUP_MARK) for row in rows for name in columns):
            raise DamagedPayload(
                "The journal's business keys are encrypted, and ripstop_lookup_keys is empty. Restore it from a backup."
            )
        encrypted = [row | {name: row[name] and cipher.encrypt(row[name]) for name in columns} for row in rows]
        tx.cursor.executemany(translate(update), encrypted)
        later = f"AND ({', '.join(key)}) > ({', '.join(f':was_{name}' for name in key)})"
        last, count = rows[-1], count + len(rows)
