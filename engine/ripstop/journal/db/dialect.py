"""Our SQL is written once, for PostgreSQL, and translated for SQLite.

It has :named parameters, `IN :list`, `{now}`, `{started}`, `{locked}` and `{unless_locked}`. A `SetStatement` may also
have what `record_set` and `lookup` write, and `column = ANY(ARRAY[x])`. That is `column = x` in a form that the planner
can only look up row by row. Otherwise it would scan a table while that is small, and keep the plan as the table grew.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

FIRST_APP = 1
_RECORD_SET = re.compile(r"json_to_recordset\(:(\w+)\) AS (\w+)\((.*?)\)")
_LOOKUP = re.compile(r"LATERAL \(SELECT .*?FROM (\w+ AS \w+) WHERE (.*?)\) AS \w+", re.DOTALL)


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


def record_set(parameter: str, alias: str, fields: Mapping[str, str]) -> str:
    """A list of dicts as a table. `fields` gives PostgreSQL's type of each, and one that a dict lacks is NULL."""
    return f"json_to_recordset(:{parameter}) AS {alias}({', '.join(map(' '.join, fields.items()))})"


def lookup(table: str, condition: str, columns: str = "", lock: str = "{locked}") -> str:
    """Joins `columns` of the row of `ripstop_<table>` that meets the condition. Locks come in the order of joins."""
    return f"CROSS JOIN LATERAL (SELECT {columns} FROM ripstop_{table} AS {table} WHERE {condition} {lock}) AS {table}"


def with_each_record(sql: str, values: dict[str, Any]) -> list[dict[str, Any]]:
    """SQLite's parameters for `sql`: one set for each row of the record set that it reads, if it reads one."""
    if (found := _record_set_in(sql)) is None:
        return [values]
    name, fields = found
    return [values | {parameter: row.get(field) for field, parameter in fields} for row in values[name]]


@cache
def _record_set_in(sql: str) -> tuple[str, list[tuple[str, str]]] | None:
    found = _RECORD_SET.search(sql)
    return (found[1], [(field, f"{found[1]}_{field}") for field in _fields(found)]) if found else None


def _fields(record_set: re.Match[str]) -> tuple[str, ...]:
    return tuple(field.split()[0] for field in record_set[3].split(","))


@cache
def after_find(then: tuple[str, ...], found: tuple[tuple[Any, ...], ...]) -> tuple[list[str], list[str]]:
    """For SQLite, the parameters that take the `found` columns of one row, and the parts that read them."""
    names = tuple(column[0] for column in found)
    return [f"found_{it}" for it in names], [f"WITH found AS {_one_row('found', names)} {sql}" for sql in then]


def _one_row(prefix: str, fields: tuple[str, ...]) -> str:
    """What SQLite reads in place of a set: one row, with each field in a parameter."""
    return f"(SELECT {', '.join(f':{prefix}_{name} AS {name}' for name in fields)})"


def in_app(sql: str, number: int) -> str:
    """The first app has `ripstop_runs`, the second `ripstop_2_runs`. The clock and the list of apps are everyone's."""
    return sql if number == FIRST_APP else re.sub(r"\bripstop_(?=[a-z])(?!now\b|apps\b)", f"ripstop_{number}_", sql)


@cache
def translate(sql: str, is_sqlite: bool, number: int) -> str:
    sql = in_app(sql, number)
    if is_sqlite:
        sql = _RECORD_SET.sub(lambda found: f"{_one_row(found[1], _fields(found))} AS {found[2]}", sql)
        sql, returning, columns = sql.partition("RETURNING")  # SQLite's cannot name the record set
        sql += returning + re.sub(r"\bnew\.(\w+)", r":rows_\1 AS \1", columns)
        sql = re.sub(r"ANY\(ARRAY\[(.*?)\]\)", r"\1", _LOOKUP.sub(r"\1 ON \2", sql))
        sql = re.sub(r"\bIN :(\w+)", r"IN (SELECT value FROM json_each(:\1))", sql)
        return sql.format(now="ripstop_now()", started="0", locked="", unless_locked="")
    sql = re.sub(r"\bNOT IN :(\w+)", r"<> ALL(:\1)", sql)
    sql = re.sub(r":(\w+)", r"%(\1)s", re.sub(r"\bIN :(\w+)", r"= ANY(:\1)", sql))
    return sql.format(
        now="date_part('epoch', statement_timestamp())",
        started="date_part('epoch', pg_postmaster_start_time())",
        locked="FOR UPDATE",
        unless_locked="FOR UPDATE SKIP LOCKED",
    )
