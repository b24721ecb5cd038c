import json
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import pytest

from ripstop import App
from ripstop.testing import Harness, approve, call, reject
from ripstop_workflows.loom import doctor

GOOD, BAD = "systemctl --user restart pipewire", "systemctl --user restart pipewire; df"


@pytest.fixture
def visit(programs, tmp_path, monkeypatch):
    """Runs the doctor, whose scripted mechanic writes `first`, and `second` after an objection."""
    monkeypatch.chdir(tmp_path)

    def run(first, second=None, decisions=None):
        def mechanic(messages):
            commands = first if messages[-1]["content"].endswith("none") else second
            return json.dumps({"possible": bool(commands), "commands": commands, "why": "It hung."})

        model = {
            "Examiner": [call("Gauges", {"program": "df"}), "Measured."],
            "Librarian": "It hung.",
            "Mechanic": mechanic,
        }
        with Harness(doctor.app, model=model, decisions=decisions) as test:
            return test.run("Main", {"complaint": "No sound"})

    return run


def test_the_doctor_runs_a_reviewed_fix_after_two_approvals(visit, programs):
    asked = []
    assert visit(BAD, GOOD, lambda approval: asked.append(approval) or approve()) == "Measured."
    assert programs.read_text().splitlines() == ["df", GOOD, "df"]
    assert [each.name for each in asked] == ["save_fix", "run_fix"] and GOOD in asked[1].question


def tamper(approval):
    for path in Path("fixes").glob("*.sh"):
        path.write_text(BAD)
    return approve()


@pytest.mark.parametrize(
    ("fixes", "decisions", "words"),
    [
        ([""], None, "No fix: It hung."),
        ([BAD, BAD], None, "No fix passed the review"),
        ([GOOD], {"save_fix": reject()}, "not saved"),
        ([GOOD], {"save_fix": approve(), "run_fix": reject()}, "has not run"),
        ([GOOD], tamper, "changed since it was approved"),
    ],
)
def test_the_doctor_runs_nothing_else(visit, programs, fixes, decisions, words):
    assert words in visit(*fixes, decisions=decisions)
    assert programs.read_text() == "df\n"


def test_the_stock_report_mails_the_buyer(app, tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE stock (item, units, sold_per_day); INSERT INTO stock VALUES ('tea', 2, 1)")
    monkeypatch.setenv("STOCK_URL", f"sqlite:///{tmp_path / 'shop.db'}")
    (path := tmp_path / "report.loom").write_text((files("ripstop_workflows.loom") / "stock_report.loom").read_text())
    app.load(path)
    with Harness(app, model=['{"urgent": true, "advice": "Order tea."}']) as test:
        assert test.run("Main") == "Order tea."
    assert "tea | 2 | 1" in test.model_requests[0]["messages"][-1]["content"]
    assert ["Order tea." in each.read_text() for each in (tmp_path / "outbox").iterdir()] == [True]


def test_a_waiting_call_outlives_the_deletion_of_its_agent_and_tool(app, tmp_path):
    (path := tmp_path / "main.loom").write_text(
        """tool Notes { use: file  mode: write }
        agent Scribe { model: "gpt-4o"  system: "Write."  tools: [Notes]  approve: all }
        workflow Main() { delegate "Go" to Scribe -> first  delegate "Again" to Scribe -> result }"""
    )
    app.load(path)
    with Harness(app, model=[call("Notes", {"action": "append", "path": "a.md", "content": "x"}), "Done"]) as test:
        run = test.start("Main")
        path.write_text('workflow Main() { return "new" }')
        (edited := App()).load(path)
        test.deploy(edited)
        for _ in range(2):
            test.client.approve(test.client.approvals()[0].id, by="ada")
            test.work()
        assert (run.result(), test.run("Main"), (tmp_path / "a.md").read_text()) == ("Done", "new", "xx")
