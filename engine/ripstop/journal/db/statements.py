"""Runs SQL on one cursor, and gives the results as typed rows."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic_core import to_json

from ripstop.journal.db import dialect
from ripstop.journal.db.database import Database
from ripstop.journal.db.dialect import SetStatement
from ripstop.journal.encryption import payloads
from ripstop.journal.encryption.keyring import Keyring, LookupCipher
from ripstop.journal.tables.columns import maker

K = TypeVar("K")
T = TypeVar("T")


class Statements:
    """Runs SQL straight on the driver, which prepares it: the ORM would cost more than the rest of a step.

    Values are encrypted on their way in and decrypted on their way out, so no caller sees their stored form.
    """

    def __init__(self, database: Database, keyring: Keyring, cursor: Any) -> None:
        self.database, self.keyring, self.cursor = database, keyring, cursor
        self.lookups: LookupCipher | None = None
        self.completed: list[str] = []  # the SQL that has run without an error

    def run(self, sql: str, /, **values: Any) -> int:
        """Gives the number of rows changed."""
        if self.keyring.first:
            values = payloads.encrypt_parameters(self.keyring, self.lookups, sql, values)
        if self.database.is_sqlite:
            values = {name: json.dumps(value) if type(value) is list else value for name, value in values.items()}
        self.cursor.execute(self.database.translate(sql), values)
        self.completed.append(sql)
        return int(self.cursor.rowcount)

    def run_many(self, sql: str, rows: Iterable[Mapping[str, Any]]) -> None:
        if self.keyring.first:
            rows = [payloads.encrypt_parameters(self.keyring, self.lookups, sql, row) for row in rows]
        self.cursor.executemany(self.database.translate(sql), rows)
        self.completed.append(sql)

    def all(self, kind: type[T], sql: str, /, **values: Any) -> list[T]:
        """The result as rows of a table, or of a NamedTuple or dataclass with a field for each column."""
        self.run(sql, **values)
        return self._as(kind, self.cursor.fetchall(), sql, reorders="*" in sql)

    def run_set(self, kind: type[T], statement: SetStatement, /, rows: list[dict[str, Any]], **values: Any) -> list[T]:
        """Gives its result. `values` may hold more record sets, each of which one of the writes reads."""
        if not rows:
            return []
        sql, values["rows"] = statement.whole, rows
        if self.keyring.first:
            values = payloads.encrypt_parameters(self.keyring, self.lookups, sql, values)
        if self.database.is_sqlite:
            # Outside a transaction, another process could write between the parts.
            if alone := statement.then and not self.cursor.connection.in_transaction:
                self.cursor.execute(self.database.begin)
            results = (self._run_parts(statement, row, values) for row in values["rows"])
            found = [row for result in results for row in self._as(kind, result, sql)]
            if alone:
                self.cursor.connection.commit()
        else:
            found = self._as(kind, self._send_sets(sql, values).fetchall(), sql)
        self.completed.append(sql)
        return found

    def write_set(self, sql: str, /, rows: list[dict[str, Any]], **values: Any) -> None:
        """Run one write that reads the record set `:rows`, and has no result."""
        if not rows:
            return
        values["rows"] = rows
        if self.keyring.first:
            values = payloads.encrypt_parameters(self.keyring, self.lookups, sql, values)
        if self.database.is_sqlite:
            self.cursor.executemany(self.database.translate(sql), dialect.with_each_record(sql, values))
        else:
            self._send_sets(sql, values)
        self.completed.append(sql)

    def _send_sets(self, sql: str, values: dict[str, Any]) -> Any:
        for name in values.keys() & payloads.RECORD_SETS:
            values[name] = to_json(values[name]).decode()
        return self.cursor.execute(self.database.translate(sql), values)

    def _run_parts(self, statement: SetStatement, row: dict[str, Any], values: dict[str, Any]) -> list[Any]:
        """SQLite's way to run a set statement, for one of its rows."""
        translate, cursor = self.database.translate, self.cursor
        (given,) = dialect.with_each_record(statement.find, values | {"rows": [row]})
        result: list[Any] = cursor.execute(translate(statement.find), given).fetchall()
        if result and statement.then:
            parameters, (*writes, last) = dialect.after_find(statement, cursor.description)
            given.update(zip(parameters, *result, strict=True))
            for sql in writes:
                cursor.executemany(translate(sql), dialect.with_each_record(sql, given))
            result = cursor.execute(translate(last), given).fetchall()
        return result

    def _as(self, kind: type[T], rows: list[Any], sql: str, reorders: bool = False) -> list[T]:
        if not rows:
            return []
        names, make, (with_payloads, with_lookups) = _columns(kind, sql, self.cursor, reorders)
        found = [dict(zip(names, row, strict=True)) for row in rows]
        if with_payloads:
            payloads.decrypt_rows(self.keyring, found, with_payloads)
        if self.lookups and with_lookups:
            payloads.decrypt_rows(self.lookups, found, with_lookups)
        return [make(**columns) for columns in found]

    def first(self, kind: type[T], sql: str, /, **values: Any) -> T | None:
        return next(iter(self.all(kind, sql, **values)), None)

    def one(self, kind: type[T], sql: str, /, **values: Any) -> T:
        (row,) = self.all(kind, sql, **values)
        return row

    def column(self, kind: type[T], sql: str, /, **values: Any) -> list[T]:
        """The values of a result that has one column."""
        return [value for row in self.all(dict, sql, **values) for value in row.values()]

    def value(self, kind: type[T], sql: str, /, **values: Any) -> T:
        (value,) = self.column(kind, sql, **values)
        return value

    def mapping(self, key: type[K], value: type[T], sql: str, /, **values: Any) -> dict[K, T]:
        """A result that has two columns, by the first."""
        return dict(tuple(row.values()) for row in self.all(dict, sql, **values))

    def clock(self) -> float:
        """The database's time."""
        return self.value(float, "SELECT {now} AS now")

    def exists(self, sql: str, /, **values: Any) -> bool:
        self.run(sql, **values)
        return bool(self.cursor.fetchall())


_Columns = tuple[list[str], Callable[..., Any], tuple[tuple[str, ...], tuple[str, ...]]]
_COLUMNS: dict[tuple[type, str], _Columns] = {}


def _columns(kind: type, sql: str, cursor: Any, reorders: bool) -> _Columns:
    """The names of a result's columns, what makes a row of them, and those that hold payloads and lookups."""
    if (known := _COLUMNS.get((kind, sql))) and not reorders:  # the order behind a * is each database's own
        return known
    names = [column[0] for column in cursor.description]
    _COLUMNS[kind, sql] = known = names, *(known[1:] if known else (maker(kind, names), payloads.in_result(sql, names)))
    return known
