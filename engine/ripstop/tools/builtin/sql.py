"""Read-only SQL on PostgreSQL or SQLite."""

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Literal, Unpack

from ripstop.base.credentials import Secret
from ripstop.base.durations import Duration
from ripstop.base.escaping import without_formulas
from ripstop.base.lazy import require
from ripstop.errors import InvalidValue
from ripstop.kernel.signatures import Arguments
from ripstop.tools.builtin.options import Names, Size, choice, look_up, names, number, size
from ripstop.tools.builtin.sql_databases import SCHEMA, Rows, read_postgres, read_sqlite
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool

_URL = re.compile(r"(?:jdbc:)?(postgres|sqlite)(?:ql)?(?:\+\w+)?:", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_LONGEST_STATEMENT = 20_000
_ONLY_READING = "Only one SELECT statement is allowed"


class Sql(Toolkit):
    """One tool, called `name`. The path of a SQLite file is no credential, so its URL may be written out."""

    def __init__(
        self,
        name: str,
        url: str | Secret,
        *,
        user: str | Secret | None = None,
        password: str | Secret | None = None,
        max_rows: int | str = 100,
        max_bytes: Size = "64k",
        format: str = "table",
        allow_functions: Names = (),
        timeout: Duration = "15s",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        is_file = isinstance(url, str) and re.match(r"(jdbc:)?sqlite:", url.strip(), re.IGNORECASE)
        self._url = url if is_file else Secret.parse(url, f"url= of {name}")
        self._user = user
        self._password = None if password is None else Secret.parse(password, f"password= of {name}")
        self._max_rows = number(max_rows, f"max_rows= of {name}", 1, 100_000)
        self._max_bytes = size(max_bytes, f"max_bytes= of {name}")
        self._format = choice(format, ("table", "json", "csv"), f"format= of {name}")
        self._functions = [each.lower() for each in names(allow_functions)]
        super().__init__(name, timeout, **options)

    @tool("{}", "read")
    def read(
        self,
        action: Literal["query", "schema"] = "query",
        sql: str | None = None,
        params: list[str | int | float | bool | None] | None = None,
        table: str | None = None,
    ) -> Any:
        """Read a database. query runs one SELECT in `sql`, with ? for each of `params`. schema lists the columns of
        every table, or of `table`."""
        url, dialect = self._database()
        if action == "query":
            statement = _reading_statement(sql or "", dialect, has_params=bool(params))
            return self._show(self._rows(url, dialect, statement, params or []), self._max_rows)
        statement, wanted = SCHEMA[dialect], [table.strip()] if table else []
        if wanted:
            statement = f'SELECT * FROM ({statement}) AS s WHERE lower("table") = lower($1)'
            statement = statement.replace("$1", "?") if dialect == "sqlite" else statement
        return self._show(self._rows(url, dialect, statement, wanted), math.inf)

    def _about(self) -> str:
        return f"A query gives at most {self._max_rows} rows."

    def _refuse(self, method: str, arguments: Arguments) -> None:
        if arguments["action"] == "query":
            _reading_statement(arguments["sql"] or "", self._database()[1], has_params=bool(arguments["params"]))

    def _database(self) -> tuple[str, str]:
        url = (self._url.reveal() if isinstance(self._url, Secret) else self._url).strip()
        if not (found := _URL.match(url)):
            raise InvalidValue(f"url= of {self.name} must start with postgresql: or sqlite:, with or without jdbc:.")
        return url, found[1].lower()

    def _rows(self, url: str, dialect: str, sql: str, params: Sequence[Any]) -> Rows:
        if dialect == "sqlite":
            return read_sqlite(url, sql, params, timeout=self.timeout)
        login = {"user": look_up(self._user)} if self._user else {}
        login |= {"password": self._password.reveal()} if self._password else {}
        return read_postgres(
            url, login, sql, params, timeout=self.timeout, max_bytes=self._max_bytes, allow_functions=self._functions
        )

    def _show(self, source: Rows, max_rows: float) -> Any:
        rows: list[list[Any]] = []
        used, note = 0, ""
        with closing(source):
            columns = list(next(source))
            for row in source:
                values = [_plain(value) for value in row]
                used += len(json.dumps(values, ensure_ascii=False).encode())
                if len(rows) >= max_rows or used > self._max_bytes:
                    limit = "max_rows" if len(rows) >= max_rows else "max_bytes"
                    note = f"Cut off after {len(rows)} rows ({limit}=). There are more."
                    break
                rows.append(values)
        if self._format == "json":
            return {"columns": columns, "rows": rows, **({"note": note} if note else {})}
        if self._format == "csv":
            csv.writer(text := io.StringIO()).writerows([map(_csv_cell, row) for row in (columns, *rows)])
            return text.getvalue() + note
        lines = [" | ".join(map(_table_cell, row)) for row in (columns, *rows)]
        return "\n".join([*lines, note or f"({len(rows)} {'row' if len(rows) == 1 else 'rows'})"])


def _plain(value: Any) -> Any:
    """A JSON value. A decimal becomes text, and so keeps its digits."""
    if isinstance(value, bytes):
        return f"[{len(value):,} bytes]"
    if isinstance(value, list | dict):
        return json.loads(json.dumps(value, default=str), parse_constant=str)
    is_plain = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _table_cell(value: Any) -> str:
    return "NULL" if value is None else _text(value).replace("|", "\\|").replace("\n", "\\n").replace("\r", "\\r")


def _csv_cell(value: Any) -> str:
    text = "" if value is None else _text(value)
    return text if isinstance(value, int | float) or _NUMBER.fullmatch(text) else without_formulas(text)


def _reading_statement(sql: str, dialect: str, *, has_params: bool) -> str:
    """`sql` without its closing semicolon, and for PostgreSQL with each `?` numbered.

    It refuses all but one statement that only reads. The database's own read-only mode is the second defence.
    """
    sqlglot = require("sqlglot", "sql")
    exp = sqlglot.exp
    if len(sql) > _LONGEST_STATEMENT or "\0" in sql:
        raise InvalidValue(f"A statement has at most {_LONGEST_STATEMENT:,} characters, and none of them is NUL.")
    try:
        tokens = sqlglot.tokenize(sql, read=dialect)
        while tokens and tokens[-1].token_type.name == "SEMICOLON":
            tokens.pop()
        kinds = [token.token_type.name for token in tokens]
        if not kinds or kinds[0] not in ("SELECT", "WITH", "VALUES", "L_PAREN") or "SEMICOLON" in kinds:
            raise InvalidValue(f"{_ONLY_READING}: this tool cannot change anything.")
        sql = sql[: tokens[-1].end + 1]
        if dialect == "postgres" and has_params:  # otherwise ? is an operator on JSON
            marks = [token.start for token in tokens if token.token_type.name in ("PLACEHOLDER", "QDCOLON")]
            for position, start in reversed(list(enumerate(marks, 1))):
                sql = f"{sql[:start]} ${position} {sql[start + 1 :]}"
        tree = sqlglot.parse_one(sql, read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise InvalidValue(f"The SQL cannot be parsed: {str(error).splitlines()[0]:.300}") from None
    change = tree.find(exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command)
    if change is not None or not isinstance(tree, exp.Query | exp.Values):
        raise InvalidValue(f"{_ONLY_READING}, and this has {(change or tree).key.upper()} in it.")
    return sql
