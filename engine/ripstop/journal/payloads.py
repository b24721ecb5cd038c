"""Finds the payloads among a statement's parameters and rows, by the columns that the tables mark.

A parameter is a payload if it has the name of such a column of a table that the statement writes, or is assigned to
one. A result column is one if it has such a name, or an alias that ends in it, as `first_inputs` does.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy

from ripstop.journal.keyring import MARK, Keyring
from ripstop.journal.tables import Table
from ripstop.kernel import codec


@cache
def columns_of(table: str) -> tuple[str, ...]:
    found = Table.metadata.tables.get(table)
    return () if found is None else tuple(column.name for column in found.columns if column.info.get("payload"))


def encrypt_parameters(keyring: Keyring, sql: str, values: Mapping[str, Any]) -> dict[str, Any]:
    names, record_sets = _written(sql)
    encrypted = _encrypted(keyring, names, values)
    for name in record_sets:
        encrypted[name] = codec.dumps([_encrypted(keyring, names, row) for row in codec.loads(values[name])])
    return encrypted


def in_result(sql: str, names: Iterable[str]) -> tuple[str, ...]:
    """Those of a statement's result columns that hold payloads."""
    endings = tuple(f"_{column}" for table in re.findall(r"\bripstop_\w+", sql) for column in columns_of(table))
    return tuple(name for name in names if f"_{name}".endswith(endings))


def decrypt_rows(keyring: Keyring, rows: Iterable[Any], names: Sequence[str]) -> None:
    for row in rows:
        columns = vars(row)
        for name in names:
            if type(stored := columns.get(name)) is str and stored.startswith(MARK):
                columns[name] = keyring.decrypt(stored)


def decrypt_models(keyring: Keyring, found: Any) -> None:
    """What SQLModel read: a table's row, or lists and tuples of them."""
    if isinstance(found, Table):
        decrypt_rows(keyring, [found], columns_of(str(found.__tablename__)))
    elif isinstance(found, list | tuple | sqlalchemy.Row):
        for each in found:
            decrypt_models(keyring, each)


@cache
def _written(sql: str) -> tuple[frozenset[str], list[str]]:
    """The parameters that are payloads, and those that are JSON arrays of rows."""
    columns = {column for table in re.findall(r"(?:INSERT INTO|UPDATE)\s+(\w+)", sql) for column in columns_of(table)}
    assigned = {name for column, name in re.findall(r"(\w+) = :(\w+)", sql) if column in columns}
    return frozenset(columns | assigned), re.findall(r"json_to_recordset\(:(\w+)\)", sql)


def _encrypted(keyring: Keyring, names: frozenset[str], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: keyring.encrypt(value) if name in names else value for name, value in values.items()}
