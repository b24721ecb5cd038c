import sqlite3
from contextlib import closing

import psycopg
import pytest

from ripstop.errors import NotDone
from ripstop.testing import call
from ripstop.tools import Sql
from ripstop.tools.builtin import sql as sql_module
from ripstop.tools.failures import ToolError, ToolRefused

SETUP = [
    "CREATE TABLE orders (id integer NOT NULL, note text)",
    "INSERT INTO orders VALUES (1, 'a|b'), (2, NULL), (3, '=1+1')",
]
WRITES = [
    "DELETE FROM orders",
    "SELECT 1; DELETE FROM orders",
    "COMMIT; DROP TABLE orders",
    "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
    "WITH one AS (SELECT 1) DELETE FROM orders",
    "SELECT * INTO copied FROM orders",
    "SELECT * FROM orders FOR UPDATE",
    "EXPLAIN ANALYZE DELETE FROM orders",
    "VACUUM INTO 'copy.db'",
    "ATTACH 'copy.db' AS copy",
]


@pytest.fixture
def postgres_shop(postgres_url, monkeypatch):
    with psycopg.connect(postgres_url) as connection:
        for statement in [*SETUP, "CREATE SEQUENCE numbers"]:
            connection.execute(statement)
    monkeypatch.setenv("SHOP", postgres_url)
    return lambda **options: Sql("db", "env.SHOP", **options)


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_shop")
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
        for statement in SETUP:
            connection.execute(statement)
    return lambda **options: Sql("db", "jdbc:sqlite:shop.db", **options)


def test_queries_and_the_schema(shop, use):
    every = "select * from orders order by id; -- all"
    assert use(shop(), sql=every) == "id | note\n1 | a\\|b\n2 | NULL\n3 | =1+1\n(3 rows)"
    assert use(shop(format="csv"), sql=every) == "id,note\r\n1,a|b\r\n2,\r\n3,'=1+1\r\n"
    cells = "SELECT 'a;=1+1' AS a, '\uff1d2' AS b, '-1.5' AS c"
    assert use(shop(format="csv"), sql=cells) == "a,b,c\r\na;'=1+1,'\uff1d2,-1.5\r\n"
    picked = "SELECT id, '?;' AS mark FROM orders WHERE id > ? AND note LIKE '%' AND note <> ?"
    result = use(shop(format="json"), sql=picked, params=[1, "'; DROP TABLE orders"])
    assert result == {"columns": ["id", "mark"], "rows": [[3, "?;"]]}
    assert "orders | note | text" in use(shop(), action="schema").lower()
    assert len(use(shop(format="json"), action="schema", table="Orders")["rows"]) == 2
    with pytest.raises(ToolError, match="nothing"):
        use(shop(), sql="SELECT nothing_here FROM orders")


def test_a_write_is_refused_by_the_parser_and_by_the_database(shop, use, monkeypatch):
    for statement in [*WRITES, "", "SELECT FROM WHERE (", "(" * 5000]:
        with pytest.raises(NotDone):
            use(shop(), sql=statement)
    monkeypatch.setattr(sql_module, "_reading_statement", lambda sql, *_, **__: sql)
    for statement in WRITES:
        with pytest.raises(ToolError):
            use(shop(), sql=statement)
    assert use(shop(format="json"), sql="SELECT count(*) FROM orders")["rows"] == [[3]]


def test_rows_bytes_and_time_are_limited(shop, use):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    assert (
        use(shop(max_rows=2), sql=endless.format("i")) == "i\n1\n2\nCut off after 2 rows (max_rows=). There are more."
    )
    assert "(max_bytes=)" in use(shop(max_bytes=20), sql=endless.format("i"))
    with pytest.raises(ToolError, match="timeout"):
        use(shop(timeout=0.2), sql=endless.format("max(i)"))


def test_postgres_functions_with_effects_are_refused(postgres_shop, use):
    for expression in ["setval('numbers', 9)", '"pg_advisory_lock"/**/(1)', "(1::bigint).pg_advisory_lock"]:
        with pytest.raises(ToolRefused, match="may have an effect"):
            use(postgres_shop(), sql=f"SELECT {expression}")
    with pytest.raises(ToolError, match="read-only transaction"):
        use(postgres_shop(allow_functions="setval"), sql="SELECT setval('numbers', 9)")
    with pytest.raises(ToolError, match="A row has more than"):
        use(postgres_shop(), sql="SELECT repeat('x', 1000000)")
    typed = """SELECT 1.50, DATE '2030-01-02', '{"a": 1}'::jsonb ? 'a', ARRAY[1], random() < 2, 1 AS q, 2 AS q"""
    assert use(postgres_shop(format="json"), sql=typed)["rows"] == [["1.50", "2030-01-02", True, [1], True, 1, 2]]


def test_an_agent_reads_through_a_jdbc_url_without_approval(postgres_shop, postgres_url, start, monkeypatch):
    monkeypatch.setenv("SHOP", f"jdbc:postgresql://{postgres_url.partition('@')[2]}?currentSchema=public&ssl=false")
    harness, run = start(postgres_shop(user="postgres"), call("db", {"sql": "SELECT sum(id) AS total FROM orders"}))
    assert (run.result(), harness.model_requests[-1]["messages"][-1]["content"]) == ("Done.", "total\n6\n(1 row)")


def test_a_missing_file_is_not_made(use, tmp_path):
    with pytest.raises(NotDone, match="cannot be opened"):
        use(Sql("db", "sqlite:///none.db"), sql="SELECT 1")
    assert list(tmp_path.iterdir()) == []
