import json
import runpy
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

import ripstop_migrations
from ripstop.errors import SchemaMismatch
from ripstop.journal.db.apps import open_read_only
from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from ripstop.runtime.deploy_check import check_open_runs
from ripstop.settings import Settings
from tests.support import forked

SHOP = """
import logging
from ripstop import App
app = App()
logging.getLogger("shop").setLevel(logging.INFO)

@app.step(effect="read")
def look() -> int:
    open("performed", "a").close()
    return 500

@app.step(approval=True)
def refund(amount: int, note: str = "") -> int:
    return amount

@app.workflow(version=1)
async def ticket(ctx, order: int):
    ctx.log.warning("noise"), logging.getLogger("shop").warning("noise"), print("noise")
    amount = await ctx.step(look)
    paid = ctx.step(refund, amount)
    return await paid
"""


def shop(old="", new=""):
    assert old in SHOP
    Path("shop.py").write_text(SHOP.replace(old, new))
    return runpy.run_path("shop.py")["app"]


def command(*arguments):
    line = [sys.executable, "-m", "ripstop", "check-deploy", "shop.py", *arguments]
    return forked.run(line)


def problems(harness, app):
    found = check_open_runs(open_read_only(harness._journal.settings), app.registry)
    return {run.id: f"{problem.code}: {problem.message}" for run, problem in found if problem}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("(refund, amount)", "(refund, 575)", "mismatch: the code now passes amount=575, the journal has amount=500"),
        ("look() -> int", "look() -> list", "mismatch: its recorded result does not fit"),
        ("return await paid", "return 1", "mismatch: the code now ends where"),
        ("return await paid", "return 1 / 0", "raises: the code now raises ZeroDivisionError where the run waits"),
        ("version=1", "version=2", "missing_version: it needs version 1, and the code has only 2"),
        ("version=1", "name='other'", "missing_workflow"),
        ("@app.step(approval", "@App().step(approval", "missing_step: the code has no step called refund"),
        (', note: str = ""', "", "invalid_arguments: its stored arguments no longer validate"),
        ("order: int", "order: list", "invalid_inputs"),
    ],
)
def test_each_way_to_break_a_waiting_run(ripstop_harness, old, new, expected):
    harness = ripstop_harness(shop())
    harness.start("ticket", {"order": 1}, id="waiting")
    assert problems(harness, shop(old, new))["waiting"].startswith(expected)


def test_safe_changes_and_a_rejection_not_yet_seen_break_nothing(ripstop_harness):
    harness = ripstop_harness(shop())
    for id in ("rejected", "waiting"):
        harness.start("ticket", {"order": 1}, id=id)
    harness.client.reject(harness.client.approvals("rejected")[0].id, by="manager")
    harness.client.start("ticket", {"order": 2}, id="queued")
    patch = "    if ctx.patched('pause'):\n        await ctx.sleep(1)\n    amount ="
    assert problems(harness, shop()) == problems(harness, shop("    amount =", patch)) == {}
    assert problems(harness, shop("order: int", "order: int, shop: str"))["queued"].startswith("invalid_inputs")


def contents(url):
    with Database(url).engine.connect() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        return {table: sorted(map(repr, connection.exec_driver_sql(f"SELECT * FROM {table}"))) for table in tables}


def test_the_command_reports_quietly_and_writes_nothing(empty_database_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", empty_database_url)
    app = shop()
    empty = command()
    assert (empty.returncode, "has no journal" in empty.stderr, Path("journal.db").exists()) == (0, True, False)
    assert contents(empty_database_url) == {}

    with app.worker():
        assert app.client().start("ticket", {"order": 1}, id="waiting").wait(30) == "paused"
    app.client().start("ticket", {"order": 2}, id="queued")
    app.client().start("foreign", id="theirs")
    Path("performed").unlink()
    before = contents(empty_database_url)

    fine = command("--workflow", "ticket")
    assert (fine.returncode, fine.stdout, fine.stderr) == (0, "Open runs checked: 2. Would break: 0.\n", "")
    assert command("--workflow", "tikcet").returncode == 2
    shop("(refund, amount)", "(refund, 575)")
    broken = command("--json")
    found = [(each["run"], each["code"], each["step"]) for each in json.loads(broken.stdout)["problems"]]
    assert (broken.returncode, found) == (
        1,
        [("waiting", "mismatch", "refund#1"), ("theirs", "missing_workflow", None)],
    )
    assert (contents(empty_database_url), Path("performed").exists()) == (before, False)
    with pytest.raises(sqlalchemy.exc.DBAPIError, match=r"read-?only"):
        open_read_only(app.settings).database.engine.connect().exec_driver_sql("DELETE FROM ripstop_runs")


def test_an_sqlite_file_is_neither_upgraded_nor_switched_to_wal(monkeypatch):
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE theirs (id)")
    migrate(old := Database("sqlite:///old.db"), upgrade=True)
    old.engine.dispose()
    before = [Path(name).read_bytes() for name in ("other.db", "old.db")]
    monkeypatch.setattr(ripstop_migrations, "HEAD", ripstop_migrations.HEAD + 1)
    assert open_read_only(Settings.load(database_url="sqlite:///other.db")) is None
    with pytest.raises(SchemaMismatch, match="ripstop db upgrade"):
        open_read_only(Settings.load(database_url="sqlite:///old.db"))
    assert [Path(name).read_bytes() for name in ("other.db", "old.db")] == before
