"""Read-only connections to PostgreSQL and SQLite, with limits on time and on the size of a row."""

import math
import re
import time
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from ripstop.errors import InvalidValue, NotDone
from ripstop.redaction import register
from ripstop.tools.failures import ToolError

Rows = Generator[Sequence[Any], None, None]  # the names of the columns come first

SCHEMA = {
    "postgres": """
        SELECT CASE WHEN table_schema = current_schema() THEN '' ELSE table_schema || '.' END || table_name AS "table",
               column_name::text AS "column", data_type::text AS type, is_nullable = 'YES' AS nullable
        FROM information_schema.columns WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
        ORDER BY table_schema, table_name, ordinal_position""",
    "sqlite": """
        SELECT t.name AS "table", c.name AS "column", c.type, NOT c."notnull" AS nullable
        FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type IN ('table', 'view') AND substr(t.name, 1, 7) <> 'sqlite_' ORDER BY t.name, c.cid""",
}

# A read-only transaction still lets a function end a session, take a lock, read a file or open another connection.
# PostgreSQL calls all of those volatile. Its own are refused wherever they are named, since x.f also calls f(x).
_VOLATILE = """
    SELECT proname::text FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = p.prolang
    WHERE provolatile = 'v' AND NOT 'internal'::regtype = ANY(proargtypes)
      AND lower(proname) = ANY(CASE WHEN lanname IN ('internal', 'c') OR pronamespace = 'pg_catalog'::regnamespace
                                    THEN $1::text[] ELSE $2::text[] END)"""
_HARMLESS = re.compile(r"random(_normal)?|clock_timestamp|timeofday|gen_random_uuid|pg_\w+_size")
_LARGEST_SQLITE_VALUE = 16 * 2**20


def read_postgres(
    url: str,
    login: dict[str, str],
    sql: str,
    params: Sequence[Any],
    *,
    timeout: float,
    max_bytes: int,
    allow_functions: Collection[str],
) -> Rows:
    import psycopg

    deadline = time.monotonic() + timeout
    settings = _postgres_settings(url)
    settings.update(login, connect_timeout=math.ceil(timeout), client_encoding="utf8")
    schema = settings.pop("currentSchema", None)
    try:
        connection = psycopg.connect(**settings, cursor_factory=psycopg.RawCursor)
    except psycopg.Error as error:
        raise NotDone(f"The database cannot be reached: {str(error).strip():.300}") from None

    def keep_deadline() -> None:
        left = max(1, round((deadline - time.monotonic()) * 1000))
        connection.execute("SELECT set_config('statement_timeout', $1, true)", [str(left)])

    with closing(connection):  # never committed
        try:
            connection.read_only = True
            keep_deadline()
            _refuse_volatile(connection, sql, allow_functions)
            if schema:
                connection.execute("SELECT set_config('search_path', $1, true)", [schema])
            # A cursor takes only one SELECT, and fetches no more rows than are wanted.
            with psycopg.RawServerCursor(connection, "columns") as cursor:
                columns = [column.name for column in cursor.execute(sql, params).description or ()]
            yield columns
            aliases = [f"c{index}" for index in range(len(columns))]
            fits = f"octet_length(q::text) <= {max_bytes}"  # so a huge value never leaves the server
            values = "".join(f", CASE WHEN {fits} THEN {alias} END" for alias in aliases)
            with psycopg.RawServerCursor(connection, "rows") as cursor:
                cursor.execute(f"SELECT {fits}{values} FROM (\n{sql}\n) AS q({', '.join(aliases)})", params)
                while True:
                    keep_deadline()
                    if not (batch := cursor.fetchmany(101)):
                        return
                    for fitting, *row in batch:
                        if not fitting:
                            raise ToolError(f"A row has more than {max_bytes:,} bytes (max_bytes=). Select less.")
                        yield row
        except psycopg.Error as error:
            said = " ".join(filter(None, (error.diag.message_primary or str(error), error.diag.message_hint)))
            raise ToolError(f"The query failed: {said:.1000}") from None


def _postgres_settings(url: str) -> dict[str, Any]:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    address, _, query = re.sub(r"^[^/]*", "postgresql:", url).partition("?")
    options = dict(parse_qsl(query))
    register(options.get("password", ""))
    jdbc = {key: options.pop(key) for key in list(options) if key == "ssl" or not key.islower()}
    if jdbc.get("ssl", "").lower() == "true":
        options.setdefault("sslmode", "verify-full")  # as in JDBC
    try:
        settings: dict[str, Any] = conninfo_to_dict(f"{address}?{urlencode(options).replace('+', '%20')}".rstrip("?"))
    except psycopg.Error:  # whose message may quote a part of the password
        raise NotDone("The database URL is malformed. Write postgresql://user:password@host:5432/name.") from None
    return settings | {"currentSchema": jdbc.get("currentSchema")}


def _refuse_volatile(connection: Any, sql: str, allowed: Collection[str]) -> None:
    """It reads the text itself, so that no difference between two parsers can hide a name."""
    if 'u&"' in (text := sql.lower()):
        raise InvalidValue('Write names as they are, not as U&"...".')
    named, called = re.findall(r"[^\W\d][\w$]*", text), re.findall(r'(?<![\w$])([\w$]++)"?\s*+(?:\(|/\*|--)', text)
    for (function,) in connection.execute(_VOLATILE, [named, called]):
        if not _HARMLESS.fullmatch(function) and function.lower() not in allowed:
            raise InvalidValue(f"{function} may have an effect, so it is refused. allow_functions= can permit it.")


def read_sqlite(url: str, sql: str, params: Sequence[Any], *, timeout: float) -> Rows:
    import sqlite3

    deadline = time.monotonic() + timeout
    path = Path(re.sub(r"(?i)^(jdbc:sqlite:(file:)?|sqlite[^:]*:(///)?)", "", url).partition("?")[0]).expanduser()
    try:
        connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=timeout)
    except sqlite3.Error as error:
        raise NotDone(f"The database {path} cannot be opened: {error}.") from None
    with closing(connection):
        try:
            connection.execute("PRAGMA query_only = ON")
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LARGEST_SQLITE_VALUE)
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            cursor = connection.execute(sql, params)
            yield [column[0] for column in cursor.description]
            yield from cursor
        except (sqlite3.Error, OverflowError) as error:
            late = time.monotonic() > deadline
            raise ToolError(f"The query failed: {'it ran past its timeout' if late else error}") from None
