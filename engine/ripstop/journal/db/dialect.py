"""Our SQL is written once, for PostgreSQL, and translated for SQLite.

It has :named parameters, `IN :list`, `{now}`, `{started}`, `{locked}` and `{unless_locked}`. `{now}` is when the
statement began, and `{clock}` goes on while it waits. A `SetStatement` may also have what this module's functions
write, `DELETE ... USING found`, and `column = ANY(ARRAY[x])`. That is `column = x` in a form that the planner can only
look up row by row. Otherwise it would scan a table while that is small, and keep the plan as the table grew.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

FIRST_APP = 1
LOST_RACE = "ripstop lost a race, and will try again"
_RECORD_SET = re.compile(r"json_to_recordset\(:(\w+)\) AS (\w+)\((.*?)\)")
_LOOKUP = re.compile(r"LATERAL \(SELECT .*?FROM (\w+ AS \w+) WHERE (.*?)(?: OFFSET 0)?\) AS \w+", re.DOTALL)
_ARRAY = r"(\w+) text\[]"
_FOR_EACH = re.compile(r"LATERAL\((.*?)\) AS chosen", re.DOTALL)


class SetStatement:
    """A change to a set of rows, which takes one trip to PostgreSQL however many there are.

    `find` joins the record set `:rows` to the rows that qualify, and locks or updates them. Each of `then` reads its
    result as `found`, and the last gives the statement's result. They must not depend on each other's writes, or write
    one row twice. SQLite has no such statement and no trips to save, so there the parts run one by one for each row.
    """

    def __init__(self, find: str, *then: str) -> None:
        self.find, self.then = find, then
        parts = [f"found AS ({find})", *(f"write_{n} AS ({sql})" for n, sql in enumerate(then[:-1]))]
        whole = f"WITH {', '.join(parts)} {then[-1]}" if then else find
        self.whole = " ".join(whole.split())  # short, since the driver hashes it for each use


@dataclass(frozen=True, eq=False)
class Clause:
    """An optional part of a SetStatement. A statement has only those that it needs, since each takes time to set up.

    It adds `fields` to the record set and `writes` to the parts. Its `stage` is a query of `<rows>`, which are the rows
    found so far. It may add columns, and drop rows. A stage that takes locks sorts its rows first: that gives the locks
    an order, and makes PostgreSQL take all those of the earlier stages before any of this one's.
    """

    fields: Mapping[str, str] = field(default_factory=dict)
    stage: str = "<rows>"
    writes: tuple[str, ...] = ()


def sorted_by(column: str) -> str:
    """For a stage to read `<rows>` from, as `new`."""
    return f"(SELECT * FROM (<rows>) AS new ORDER BY {column}) AS new"


def with_clauses(find: str, fields: Mapping[str, str], clauses: Iterable[Clause]) -> tuple[str, list[str]]:
    """`find`, whose `<given>` is the record set of these `fields`, through each stage in turn. Then their writes."""
    writes: list[str] = []
    for clause in clauses:
        find, fields = clause.stage.replace("<rows>", find), {**fields, **clause.fields}
        writes += clause.writes
    return find.replace("<given>", record_set("rows", "given", fields)), writes


def record_set(parameter: str, alias: str, fields: Mapping[str, str]) -> str:
    """A list of dicts as a table. `fields` gives PostgreSQL's type of each, and one that a dict lacks is NULL."""
    return f"json_to_recordset(:{parameter}) AS {alias}({', '.join(map(' '.join, fields.items()))})"


def lookup(table: str, condition: str, columns: str = "", lock: str = "{locked}") -> str:
    """Joins `columns` of the row of `ripstop_<table>` that meets the condition. Locks come in the order of joins."""
    lock = lock or "OFFSET 0"  # either keeps the planner from making it a join of whole tables
    return f"CROSS JOIN LATERAL (SELECT {columns} FROM ripstop_{table} AS {table} WHERE {condition} {lock}) AS {table}"


def for_each(select: str) -> str:
    """To join, as `chosen`, the result of a query for each row. It reads the fields of `:rows` as `new.field`.

    It may also have `OFFSET new.column`, to skip what earlier rows chose.
    """
    return f"LATERAL({select}) AS chosen"


def any_of(array: str, condition: str) -> str:
    """Whether any `value` in a field of type `text[]` meets the condition. No write may read such a field."""
    return f"(SELECT 1 FROM unnest({array}) AS item(value) WHERE {condition} LIMIT 1) IS NOT NULL"


def or_fail(primary_key: str, text_column: str) -> str:
    """Ends an insert, so that a row that is there fails the whole statement with LOST_RACE.

    The primary key would do that by itself, but PostgreSQL would then write the user's text in it to its log.
    """
    error = (
        f"CAST('{LOST_RACE}' || substr(excluded.{text_column}, 1, 0) AS boolean)"  # not constant, so not raised early
    )
    return f"ON CONFLICT ({primary_key}) DO UPDATE SET {text_column} = CASE WHEN {error} THEN '' END"


def number_in(column: str, name: str) -> str:
    """A number in a column of plain JSON."""
    return f"CAST(CAST({column} AS json) ->> '{name}' AS float8)"


def with_each_record(sql: str, values: dict[str, Any]) -> list[dict[str, Any]]:
    """SQLite's parameters for `sql`: one set for each row of the record set that it reads, if it reads one."""
    if (found := _record_set_in(sql)) is None:
        return [values]
    name, fields, arrays = found
    each = [values | {parameter: row.get(field) for field, parameter in fields} for row in values[name]]
    for parameter in arrays:
        for given in each:
            given[parameter] = json.dumps(given[parameter] or [])
    return each


@cache
def _record_set_in(sql: str) -> tuple[str, list[tuple[str, str]], list[str]] | None:
    if (found := _RECORD_SET.search(sql)) is None:
        return None
    arrays = [f"{found[1]}_{field}" for field in re.findall(_ARRAY, found[3])]
    return found[1], [(field, f"{found[1]}_{field}") for field in _fields(found)], arrays


def _fields(record_set: re.Match[str]) -> tuple[str, ...]:
    return tuple(field.split()[0] for field in record_set[3].split(","))


@lru_cache(maxsize=1024)
def after_find(statement: SetStatement, found: tuple[tuple[Any, ...], ...]) -> tuple[list[str], list[str]]:
    """For SQLite, the parameters that take the `found` columns of one row, and the parts that read them.

    Arrays are left out, or each would be sent again with every row of a part's own record set.
    """
    names, arrays = [column[0] for column in found], re.findall(_ARRAY, statement.find)
    row = _one_row("found", tuple(name for name in names if name not in arrays))
    return [f"found_{it}" for it in names], [f"WITH found AS {row} {sql}" for sql in statement.then]


def _one_row(prefix: str, fields: tuple[str, ...]) -> str:
    """What SQLite reads in place of a set: one row, with each field in a parameter."""
    return f"(SELECT {', '.join(f':{prefix}_{name} AS {name}' for name in fields)})"


def in_app(sql: str, number: int) -> str:
    """The first app has `ripstop_runs`, the second `ripstop_2_runs`. The clock and the list of apps are everyone's."""
    return sql if number == FIRST_APP else re.sub(r"\bripstop_(?=[a-z])(?!now\b|apps\b)", f"ripstop_{number}_", sql)


@cache
def translate(sql: str, is_sqlite: bool, number: int) -> str:
    return (_for_sqlite if is_sqlite else _for_postgres)(in_app(sql, number))


def _for_postgres(sql: str) -> str:
    sql = re.sub(r"\bNOT IN :(\w+)", r"<> ALL(:\1)", sql)
    sql = re.sub(r":(\w+)", r"%(\1)s", re.sub(r"\bIN :(\w+)", r"= ANY(:\1)", sql))
    return sql.format(
        now="date_part('epoch', statement_timestamp())",
        clock="date_part('epoch', clock_timestamp())",
        started="date_part('epoch', pg_postmaster_start_time())",
        locked="FOR UPDATE",
        unless_locked="FOR UPDATE SKIP LOCKED",
    )


def _for_sqlite(sql: str) -> str:
    sql = _RECORD_SET.sub(lambda found: f"{_one_row(found[1], _fields(found))} AS {found[2]}", sql)
    sql = re.sub(r"OFFSET new\.\w+", "", sql)  # it skips what earlier rows chose, which they have changed by now
    sql = _FOR_EACH.sub(lambda found: f"({found[1].replace('new.', ':rows_')}) AS chosen", sql)
    sql = re.sub(r"ANY\(ARRAY\[(.*?)\]\)", r"\1", _LOOKUP.sub(r"\1 ON \2", sql))
    sql, _, condition = sql.partition("USING found")
    sql += re.sub(r"\bfound\.", ":found_", condition)
    sql = sql.replace("json_each_text(", "json_each(")
    sql = re.sub(r"unnest\((.*?)\) AS item\(value\)", r"json_each(\1)", sql)
    sql = re.sub(r"CAST\((\w+) AS json\) ->> '(\w+)'", r"json_extract(\1, '$.\2')", sql)
    sql = re.sub(r"\bIN :(\w+)", r"IN (SELECT value FROM json_each(:\1))", sql)
    return sql.format(now="ripstop_now()", clock="ripstop_now()", started="0", locked="", unless_locked="")
