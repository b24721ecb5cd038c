"""Under encryption, text reaches the database unencrypted only under a name that is known to be safe."""

import ast
import importlib
import re
from pathlib import Path

import pytest

from ripstop import App, journal
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.encryption import payloads
from ripstop.journal.encryption.keyring import MARK, new_key

SECRET = '"hush hush"'
FOLDER = Path(journal.__file__).parent
NUMBERS = """
    added all before count deadline delay deleted due_in expected expires_in free freed gained grace in_turn
    key_retention keys_lapse lapse lapses last lasts lease limit look_back most now pause reached retake seen since size
    of_since until with_inputs within"""
RECORD_SETS = "rows steps"
UNUSED_UNDER_ENCRYPTION = "query"  # a vector, for pgvector
NOT_RUN_BY_A_TRANSACTION = ("apps.py", "database.py", "lookups.py", "payloads.py", "schema.py")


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
    assert query(Transaction.one)(encrypted, "SELECT result FROM ripstop_runs").result == SECRET


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("UPDATE ripstop_runs SET (result, status) = (:answer, status)", {"answer": SECRET}),
        ("UPDATE ripstop_runs SET (result, status) = (:answer, status)", {"answer": SECRET.encode()}),
        ("UPDATE ripstop_runs SET result = coalesce(:name, result)", {"name": SECRET}),
        ("UPDATE ripstop_runs SET status = status WHERE id IN :answers", {"answers": [SECRET]}),
        ("SELECT answer FROM json_to_recordset(:rows) AS (answer text)", {"rows": '[{"answer": "hush hush"}]'}),
        ("SELECT 1 FROM ripstop_steps WHERE business_key = :key", {"key": SECRET}),
        ("SELECT 1 FROM ripstop_steps AS s, ripstop_keys AS k WHERE k.key = :key", {"key": SECRET}),
    ],
)
def test_text_that_is_not_known_to_be_safe_is_not_sent(encrypted, sql, values):
    with pytest.raises(payloads.UnknownParameter) as refusal:
        transaction(Transaction.run)(encrypted, sql, **values)
    assert "hush" not in str(refusal.value)
    assert stored_result(encrypted) is None


def test_no_statement_of_the_journal_would_be_refused():
    """Most tests have no encryption, so they would not show a new parameter that nobody has classified."""
    expected, unknown = f"{NUMBERS} {RECORD_SETS} {UNUSED_UNDER_ENCRYPTION}".split(), set()
    for file in FOLDER.rglob("[a-z]*.py"):
        if file.name in NOT_RUN_BY_A_TRANSACTION:
            continue
        module = importlib.import_module(".".join(["ripstop.journal", *file.relative_to(FOLDER).with_suffix("").parts]))
        written = [node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant)]
        for text in (each for each in [*written, *vars(module).values()] if isinstance(each, str)):
            names = set(re.findall(r"(?<![\w:]):([a-z]\w*)", text))
            whole = re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\b.*\bripstop_", text, re.DOTALL)
            kinds, _ = payloads.plan(text if whole else " ".join(f":{name}" for name in names))
            unknown |= {f"{file.name} :{name}" for name in names if kinds[name] is None and name not in expected}
    assert not unknown, "Name each after its column, or add it to payloads._PLAIN or to NUMBERS."
