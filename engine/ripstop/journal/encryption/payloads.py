"""Decides, by its name, how each parameter of a statement is stored, and finds what is encrypted among the results.

A parameter with the name of a column is stored as that column is declared: see `tables/columns.py`. Text under any
other name is refused, unless `_PLAIN` has the name. So no shape of SQL can let a payload through by oversight.
A result column is decrypted if it has such a name, or an alias that ends in it, as `first_error` would.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy

from ripstop.journal.encryption.keyring import LOOKUP_MARK, MARK, Keyring, LookupCipher
from ripstop.journal.tables import CORE_TABLES, Table
from ripstop.journal.tables.columns import Stored

# Parameters that no column is named after, and that hold only ids, statuses and the names of definitions.
_PLAIN = """
    after agent approvals beyond cases declared ends first fork graph group handlers hashes identity ids index
    key_ids keys names notice numbers of of_name of_tenant of_workflow open positions prefix queues reader_roles
    reader_tenant route runs statuses step_name taker turn user was workflows""".split()  # noqa: SIM905
_LOOKUPS = ("spellings",)  # the same, for lists of lookups
RECORD_SETS = ("rows", "steps", "new_keys", "children")  # lists of rows, whose fields are named like parameters
_NOT_TEXT = int | float | None


class UnknownParameter(TypeError):
    """A fault in ripstop's own SQL. The statement was not sent."""


@cache
def columns_of(table: str, *kinds: Stored) -> tuple[str, ...]:
    return tuple(column.name for column in Table.metadata.tables[table].columns if _kind_of(column) in kinds)


def encrypt_parameters(
    keyring: Keyring, lookups: LookupCipher | None, sql: str, values: Mapping[str, Any]
) -> dict[str, Any]:
    """Values that the statement does not name are left out."""
    parameters, words = plan(sql)

    def encrypted(kinds: Mapping[str, Stored | None], given: Mapping[str, Any]) -> dict[str, Any]:
        stored = {}
        for name, value in given.items():
            if name not in kinds:
                continue
            if (kind := kinds[name]) is Stored.PAYLOAD:
                value = keyring.encrypt(value)
            elif kind is Stored.LOOKUP and lookups and value is not None:
                value = [lookups.encrypt(each) for each in value] if type(value) is list else lookups.encrypt(value)
            elif kind is None and name in RECORD_SETS:
                value = [encrypted(words, row) for row in value]
            elif kind is None and not isinstance(value, _NOT_TEXT):
                raise UnknownParameter(
                    f"It is not known whether :{name} may be stored unencrypted, so it was not sent. Name it after its "
                    f"column or, if it holds no user's data, add it to _PLAIN in {__name__}. In: {sql.strip():.200}"
                )
            stored[name] = value
        return stored

    return encrypted(parameters, values)


@cache
def plan(sql: str) -> tuple[dict[str, Stored | None], dict[str, Stored | None]]:
    """The kinds of a statement's parameters, and of all its words, since any may be a field of a record set."""
    tables, parameters = _tables_in(sql), re.findall(r":(\w+)", sql)
    if parameters and (unknown := tables - Table.metadata.tables.keys()):
        raise UnknownParameter(f"Import the module that declares {min(unknown)}, so that its payloads are known.")
    words = {word: _kind_named(word, tables) for word in set(re.findall(r"\w+", sql))}
    for column, name in re.findall(r"(\w+) (?:=|<>|IN) (?:\w+\()*:(\w+)", sql):
        if (kind := words[column]) in (Stored.PAYLOAD, Stored.LOOKUP) and words[name] is not kind:
            raise UnknownParameter(f"{column} is encrypted, and :{name} is not. Name it :{column}. In: {sql:.200}")
    return {name: words[name] for name in parameters}, words


def in_result(sql: str, names: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those of a statement's result columns that may hold payloads, and those that may hold lookups."""

    def of_kind(kind: Stored) -> tuple[str, ...]:
        tables = _tables_in(sql) & Table.metadata.tables.keys()
        endings = tuple(f"_{column}" for table in tables for column in columns_of(table, kind))
        return tuple(name for name in names if f"_{name}".endswith(endings))

    return of_kind(Stored.PAYLOAD), of_kind(Stored.LOOKUP)


def decrypt_rows(cipher: Keyring | LookupCipher, rows: Iterable[dict[str, Any]], names: Sequence[str]) -> None:
    mark = MARK if isinstance(cipher, Keyring) else LOOKUP_MARK
    for columns in rows:
        for name in names:
            if type(stored := columns.get(name)) is str and stored.startswith(mark):
                columns[name] = cipher.decrypt(stored)


def decrypt_models(keyring: Keyring, lookups: LookupCipher | None, found: Any) -> None:
    """What SQLModel read: a table's row, or lists and tuples of them."""
    if isinstance(found, Table):
        decrypt_rows(keyring, [vars(found)], columns_of(table := str(found.__tablename__), Stored.PAYLOAD))
        if lookups:
            decrypt_rows(lookups, [vars(found)], columns_of(table, Stored.LOOKUP))
    elif isinstance(found, list | tuple | sqlalchemy.Row):
        for each in found:
            decrypt_models(keyring, lookups, each)


def _tables_in(sql: str) -> set[str]:
    return set(re.findall(r"\bripstop_\w+", sql))


def _kind_named(name: str, tables: set[str]) -> Stored | None:
    """None if it is not known. The statement's own tables decide first, since `key` and `value` mean two things each.

    The core's tables come next, but no feature's: the answer must not depend on what this process has imported.
    """
    if own := _kinds_in(tables, name):
        return own.pop() if len(own) == 1 else None
    if name in _PLAIN:
        return Stored.PLAIN
    if name in _LOOKUPS:
        return Stored.LOOKUP
    in_core = _kinds_in(CORE_TABLES, name)
    return next((kind for kind in (Stored.PAYLOAD, Stored.PLAIN, Stored.LOOKUP) if kind in in_core), None)


def _kinds_in(tables: Iterable[str], name: str) -> set[Stored]:
    known = (table for each in tables if (table := Table.metadata.tables.get(each)) is not None)
    return {_kind_of(table.columns[name]) for table in known if name in table.columns}


def _kind_of(column: sqlalchemy.Column[Any]) -> Stored:
    return Stored(column.info.get("stored", Stored.PLAIN))
