"""Under encryption, text reaches the database unencrypted only under a name that is known to be safe."""

import ast
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ripstop
from ripstop import App
from ripstop.features import SCHEMA
from ripstop.journal import lifecycle
from ripstop.journal.db.dialect import SetStatement
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.encryption import payloads
from ripstop.journal.encryption.keyring import MARK, new_key
from ripstop.journal.lifecycle import (
    advances,
    business_keys,
    children,
    claims,
    earlier_calls,
    moves,
    new_steps,
    seats,
    steps,
)
from ripstop.journal.tables import CORE_TABLES
from ripstop.journal.tables.columns import Stored

SECRET = '"hush hush"'
FOLDER = Path(ripstop.__file__).parent
NUMBERS = """
    added all before count deadline delay deleted due_in expected expires_in free freed gained grace hold in_turn
    key_retention keys_lapse lapse lapses last lasts lease limit look_back most now pause reached seen since size
    first_chunk of_since turns until with_inputs within is_batch raised"""
RECORD_SETS = "rows steps new_keys children"
UNUSED_UNDER_ENCRYPTION = "query"  # a vector, for pgvector
NOT_RUN_BY_A_TRANSACTION = ("apps.py", "database.py", "dialect.py", "lookups.py", "payloads.py", "schema.py")


@pytest.fixture
def encrypted(database_url):
    app = App(database_url, encryption_keys=new_key())

    @app.workflow
    async def idle(ctx) -> None: ...

    app.client().start("idle", id="run")
    return app.client()._connection.journal


def stored_result(journal):
    with journal.database.connection() as connection:
        return connection.execute("SELECT result FROM ripstop_runs").fetchone()[0]


@pytest.mark.parametrize(
    "assignment",
    [
        "result = coalesce(:value, result)",
        "result=:value",
        "result = CASE WHEN ended_at IS NULL THEN :value END",
        "(result, status) = (:value, status)",
        "result = (SELECT CAST(:value AS text))",
    ],
)
def test_a_payload_is_encrypted_whatever_the_sql_looks_like(encrypted, assignment):
    transaction(Transaction.run)(encrypted, f"update ripstop_runs set {assignment}", value=SECRET)
    assert stored_result(encrypted).startswith(MARK)
    assert query(Transaction.value)(encrypted, str, "SELECT result FROM ripstop_runs") == SECRET


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("UPDATE ripstop_runs SET (result, status) = (:answer, status)", {"answer": SECRET}),
        ("UPDATE ripstop_runs SET (result, status) = (:answer, status)", {"answer": SECRET.encode()}),
        ("UPDATE ripstop_runs SET result = coalesce(:name, result)", {"name": SECRET}),
        ("UPDATE ripstop_runs SET status = status WHERE id IN :answers", {"answers": [SECRET]}),
        ("SELECT answer FROM json_to_recordset(:rows) AS (answer text)", {"rows": [{"answer": "hush hush"}]}),
        ("SELECT 1 FROM ripstop_steps WHERE business_key = :key", {"key": SECRET}),
        ("SELECT 1 FROM ripstop_steps AS s, ripstop_keys AS k WHERE k.key = :key", {"key": SECRET}),
    ],
)
def test_text_that_is_not_known_to_be_safe_is_not_sent(encrypted, sql, values):
    with pytest.raises(payloads.UnknownParameter) as refusal:
        transaction(Transaction.run)(encrypted, sql, **values)
    assert "hush" not in str(refusal.value)
    assert stored_result(encrypted) is None


def test_no_statement_of_the_journal_or_a_feature_would_be_refused():
    """Most tests have no encryption, so they would not show a new parameter that nobody has classified."""
    expected, unknown = f"{NUMBERS} {RECORD_SETS} {UNUSED_UNDER_ENCRYPTION}".split(), set()
    for file in FOLDER.rglob("[a-z]*.py"):
        place, source = file.relative_to(FOLDER), file.read_text()
        has_sql = place.parts[0] == "journal" or re.search(r"transactions import .*\bTransaction\b", source)
        if not has_sql or file.name in NOT_RUN_BY_A_TRANSACTION:
            continue
        module = importlib.import_module(".".join(["ripstop", *place.with_suffix("").parts]))
        own_tables = [table for table in SCHEMA.tables.keys() - CORE_TABLES if table in source]
        written = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
        for text in (each for each in [*written, *vars(module).values()] if isinstance(each, str)):
            names = set(re.findall(r"(?<![\w:]):([a-z]\w*)", text))
            whole = re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\b.*\b(ripstop|pg)_", text, re.DOTALL)
            kinds, _ = payloads.plan(text if whole else " ".join([*own_tables, *(f":{name}" for name in names)]))
            unknown |= {f"{place} :{name}" for name in names if kinds[name] is None and name not in expected}
    assert not unknown, "Name each after its column, or add it to payloads._PLAIN or to NUMBERS."


WRITES_TO_A_FEATURES_TABLE = """
import sys
import pytest
from ripstop.journal.db import schema
from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.journal.encryption.payloads import UnknownParameter
from ripstop.settings import Settings

settings = Settings.load(database_url=sys.argv[1], encryption_keys=sys.argv[2])
journal = Journal(schema.open_database(settings.database_url), settings, print)

def write():  # `name` is a plain column of the core's, and `requests` a payload of this table's
    sql = "INSERT INTO ripstop_tool_examples (tool, requests) VALUES (:name, :requests)"
    transaction(Transaction.run)(journal, sql, name="tool", requests='"hush hush"')

with pytest.raises(UnknownParameter, match="declares ripstop_tool_examples"):
    write()
import ripstop.factory.tables
write()
"""


def in_fresh_process(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_features_table_is_refused_until_it_is_imported_and_is_always_rotated(database_url, monkeypatch):
    def stored():
        with App(database_url).client()._connection.journal.database.connection() as connection:
            return connection.execute("SELECT requests FROM ripstop_tool_examples").fetchone()[0]

    in_fresh_process(WRITES_TO_A_FEATURES_TABLE, database_url, old := new_key())
    before = stored()
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", f"{new_key()},{old}")
    in_fresh_process("from ripstop.cli import main; main(['db', 'rotate'])")
    assert before.startswith(MARK) and stored().startswith(MARK)
    assert stored().split(":")[:-1] != before.split(":")[:-1]  # the id of the key


def test_the_list_of_features_brings_every_table_and_no_slow_library():
    code = "import sys, ripstop.features; print(*ripstop.features.SCHEMA.tables, *sys.modules)"
    loaded = set(in_fresh_process(code).split())
    declared = {name for file in FOLDER.rglob("*.py") for name in re.findall('tablename__ = "(.+)"', file.read_text())}
    assert "ripstop_chunks" in declared and declared <= loaded
    assert not {"numpy", "litellm", "standardwebhooks"} & loaded


def test_no_feature_has_a_lookup_column():
    """Any process may be the one that first encrypts the lookups, and it may know only the core's tables."""
    assert not [table for table in SCHEMA.tables.keys() - CORE_TABLES if payloads.columns_of(table, Stored.LOOKUP)]


def test_every_text_field_of_a_record_set_is_classified():
    batch = earlier_calls.NONE_STOPPED, business_keys.TAKE_NEW, seats.TAKE, children.WAKE_PARENT, children.START
    insert = new_steps.insert(frozenset(steps.TYPES) - {"key", "name"} | {"step", "step_name", "place"})
    statements = [
        advances._statement((advances._NOTIFY, *batch, insert)),
        claims._statement(True, True),
        moves._statement(True, tuple(moves.Changes.__annotations__)),
        moves._statement(True, ("result",), (seats.LOCK_LANE, business_keys.KEEP_RESULT, seats.PASS_ON)),
    ]
    for module in pkgutil.iter_modules(lifecycle.__path__):
        statements += vars(importlib.import_module(f"{lifecycle.__name__}.{module.name}")).values()
    for sql in (each.whole if isinstance(each, SetStatement) else each for each in statements):
        if isinstance(sql, str) and "json_to_recordset" in sql and "ripstop_" in sql:
            _, kinds = payloads.plan(sql)
            assert [name for name in re.findall(r"(\w+) text\b", sql) if kinds[name] is None] == []
    assert payloads.plan(statements[0].whole)[1]["business_key"] is Stored.LOOKUP
    assert payloads.plan(statements[3].whole)[1]["result"] is Stored.PAYLOAD
