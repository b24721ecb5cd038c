"""What the first release stored opens whole in this one, and its waiting runs go on."""

import asyncio
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from ripstop.journal.db import apps
from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.reads.outlines import Outlines
from ripstop.journal.search import indexing
from ripstop.kernel.limits import RunLimit
from ripstop.testing import ScriptedModel
from ripstop.web import Identity, create_app
from ripstop_workers.dashboard.listener import Listener
from ripstop_workers.dashboard.mirror import Mirror
from tests.release import journals
from tests.release.format_1 import desk

FOLDER = Path(desk.__file__).parent
STATES = {"finished": "succeeded", "paused": "paused", "sleeping": "sleeping", "in-doubt": "in_doubt"}


@pytest.fixture
def payments():
    return []


@pytest.fixture
def saved(empty_database_url):
    return json.loads((FOLDER / f"{journals.kind_of(empty_database_url)}.json").read_text())


@pytest.fixture
def changes():
    """SQL that is run on the saved journal before its upgrade."""
    return []


@pytest.fixture
def app(empty_database_url, payments, changes):
    database_url = empty_database_url
    journals.restore(database_url, (FOLDER / f"{journals.kind_of(database_url)}.sql").read_text())
    with Database(database_url).connection() as connection:
        for change in changes:
            connection.execute(change)
    migrate(Database(database_url), upgrade=True)
    journals.copy_users_files(FOLDER)
    with desk.open_desk(database_url, payments, **journals.settings_for(database_url)) as app:
        yield app


def with_the_fields_of(saved, now):
    """A later release may show more."""
    if isinstance(saved, dict) and isinstance(now, dict):
        return {name: with_the_fields_of(saved[name], now[name]) for name in saved if name in now}
    if isinstance(saved, list) and isinstance(now, list) and len(saved) == len(now):
        return list(map(with_the_fields_of, saved, now))
    return now


def test_the_journal_opens_whole(app, saved):
    seen = saved["seen"]
    for run in seen["runs"].values():
        del run["served"]  # it depends on the time
    assert all(seen.values())
    assert with_the_fields_of(seen, journals.seen_by(app.client())) == seen
    for kind in ("python", "agent", "loom"):
        assert {state: seen["runs"][f"{kind}-{state}"]["status"] for state in STATES} == STATES

    with TestClient(create_app(app), "http://127.0.0.1", headers={"Authorization": f"Bearer {saved['token']}"}) as web:
        assert web.get("/api/approvals").status_code == 200
        assert web.post("/api/runs", json={"workflow": "ticket"}).status_code == 403


def test_the_console_shows_every_run(app, saved):
    with TestClient(create_app(app, authenticate=lambda request: Identity("lead", [], scope="all"))) as web:
        pages = {run: web.get(f"/runs/{run}") for run in saved["seen"]["runs"]}
    assert {page.status_code for page in pages.values()} == {200}
    assert "Transcript" in pages["agent-finished"].text and "Not made" not in pages["agent-finished"].text
    assert pages["agent-paused"].text.count("Not made yet") == 1 and "its timer" in pages["python-sleeping"].text


def test_flower_lists_every_run_and_the_console_links_to_it_under_a_new_name(app, saved, empty_database_url):
    apps.rename(empty_database_url, "default", "desk")
    settings, listener = replace(app.settings, app_name="desk"), Listener(None, None, max_tasks_in_memory=10_000)
    mirror = Mirror(listener.rows, Outlines(settings))
    asyncio.run(mirror.round(with_open=True))
    asyncio.run(mirror.stop())
    with TestClient(create_app(settings, flower_url="http://f", authenticate=lambda _: Identity("lead", []))) as web:
        row = listener.rows.get(re.search('"http://f/task/(.+?)"', web.get("/runs/python-paused").text)[1])
    assert (row.result, len(row.children)) == ("paused: approval of refund", 3)
    statuses = {name.run: run.status for name, run in listener.rows.runs.items()}
    assert statuses == {id: run["status"] for id, run in saved["seen"]["runs"].items()}


def test_every_waiting_run_goes_on_and_nothing_is_paid_twice(app, payments):
    client = app.client()
    with ScriptedModel(desk.scripted_model) as model, app.worker():
        answers = {"question-paused": "20.10", "ladder-paused": "reject"}
        for approval in client.approvals():
            if approval.run in answers:
                client.answer(approval.id, answers[approval.run], by="lead")
            else:
                client.approve(approval.id, by="lead", edit={"amount": "300"} if approval.name == "refund" else None)
        for id in ("python-in-doubt", "agent-in-doubt", "loom-in-doubt"):
            (step,) = [step for step in client.get(id).steps() if step.status == "in_doubt"]
            client.get(id).resolve(step.key, happened={"order": id, "amount": "7"})
        client.get("signal-sleeping").signal("go", None)

        def receipt(prompts, order, amount):
            return f'{prompts} prompts; {{"order": "{order}", "amount": "{amount}"}}'

        expected = {
            **dict.fromkeys(["python-paused", "loom-paused", "child-sleeping", "afresh-paused"], "paid 300"),
            **dict.fromkeys(["python-sleeping", "loom-sleeping", "signal-sleeping", "question-paused"], "paid 20.10"),
            **dict.fromkeys(["python-in-doubt", "loom-in-doubt"], "paid 7"),
            "python-queued": "paid 20.10",
            "agent-paused": receipt(1, "agent-paused", "300"),
            "agent-sleeping": receipt(2, "agent-sleeping", "20.10"),
            "agent-in-doubt": receipt(1, "agent-in-doubt", "7"),
            "budget-paused": receipt(1, "budget-paused", "20.10"),
            "aide-paused": receipt(1, "aide-paused", "300") + "; knows green tea; knows five days",
            "stored-paused": "1 prompts; shipped",
            "ladder-paused": "reject",
        }
        assert {id: client.get(id).result(timeout=60) for id in expected} == expected
        unpaid = {id for id in expected if "in-doubt" not in id} - {"budget-paused", "stored-paused", "ladder-paused"}
        assert sorted(order for order, _ in payments) == sorted(unpaid)
        assert len(model.requests) == 8  # agent-sleeping's two, and the answers of six other agents

        # A business key, a session and a ladder's ledger hold what they held.
        payments.clear()
        again = client.start("clerk", {"prompt": "refund agent-finished 20.10", "session": "chat-finished"})
        assert again.result(timeout=60) == receipt(2, "agent-finished", "20.10")
        assert payments == []
        (standing,) = client.ladders.standings()
        assert (standing.cases, standing.problem) == (2, None)

        # So do a memory, an index whose folder is gone, and a stored agent.
        asked = client.start("aide", {"prompt": "Drinks tea: refund new 1", "user": "customer-81"})
        assert asked.result(timeout=60) == receipt(1, "new", "1") + "; knows green tea; knows five days"
        asked = client.agents.run(
            "finder", "get_order 82 now", user="customer-81", session="finding", auto_approve_by="lead"
        )
        assert asked.result(timeout=60) == "2 prompts; shipped"


AS_IF_REJECTED = [
    "UPDATE ripstop_steps SET status = 'rejected' WHERE business_key LIKE 'refund:%-finished'",
    "DELETE FROM ripstop_keys WHERE key = 'refund:python-finished'",
]


@pytest.mark.parametrize("changes", [AS_IF_REJECTED])
def test_a_key_whose_call_was_rejected_holds_the_next_unless_it_was_paid_since(app, payments):
    with app.worker():
        runs = [
            app.client().start("ticket", {"order": f"{kind}-finished", "amount": "20.10"})
            for kind in ("python", "loom")
        ]
        assert [run.wait(60) for run in runs] == ["paused", "succeeded"]
    assert "An earlier call with this key was rejected." in runs[0].needs()
    assert not any(order.endswith("-finished") for order, _ in payments)


AS_IF_LIMITED = [
    "UPDATE ripstop_steps SET seat_lane = 'pruned', seated = TRUE WHERE status = 'in_doubt'",
    "INSERT INTO ripstop_lanes (name, booked_until, used_at) VALUES ('kept', 7, 7)",
    "INSERT INTO ripstop_starts (lane, at, counts_until) VALUES ('kept', 3, 9), ('pruned', 2, 9), ('kept', 1, 9)",
]


@pytest.mark.parametrize("changes", [AS_IF_LIMITED])
def test_seats_and_starts_still_count_and_open_keys_may_be_awaited(app, empty_database_url):
    with Database(empty_database_url).connection() as connection:
        lanes, starts, awaited = (
            connection.execute(sql).fetchall()
            for sql in (
                "SELECT name, seated, started, booked_until FROM ripstop_lanes ORDER BY name",
                "SELECT lane, number, at FROM ripstop_starts ORDER BY lane, number",
                "SELECT DISTINCT awaited FROM ripstop_keys WHERE state = 'open'",
            )
        )
    assert lanes == [("kept", 0, 2, 7), ("pruned", 3, 1, 0)]
    assert starts == [("kept", 1, 1), ("kept", 2, 3), ("pruned", 1, 2)]
    assert awaited == [(True,)]


def test_runs_go_on_under_a_limit_that_a_deploy_has_added(app):
    client = app.client()
    workflow = app.registry.workflow(client.get("python-queued").info().workflow)
    workflow.run_limit = RunLimit.checked(workflow.name, workflow.function, 1, "{amount}")
    with ScriptedModel(desk.scripted_model), app.worker():
        assert [client.get(id).result(60) for id in ("python-queued", "python-sleeping")] == ["paid 20.10"] * 2
    assert query(Transaction.exists)(client._connection.journal, "SELECT 1 FROM ripstop_lanes WHERE queued > 0")


AS_IF_ASKED_LATER = [
    "UPDATE ripstop_steps SET business_key = 'k', settled_at = 2e9 WHERE business_key = 'refund:python-finished'",
    "UPDATE ripstop_steps SET business_key = 'k' WHERE business_key = 'refund:python-paused'",
    """INSERT INTO ripstop_entries (id, run_id, step, kind, data, at)
       SELECT 9999, run_id, key, 'bad_edit', '{}', 3e9 FROM ripstop_steps
       WHERE run_id = 'agent-paused' AND status = 'held'""",
]


@pytest.mark.parametrize("changes", [AS_IF_ASKED_LATER])
def test_a_call_was_asked_about_when_it_got_its_key_or_was_held_again(app, empty_database_url):
    with Database(empty_database_url).connection() as connection:
        asked = connection.execute("SELECT run_id, asked_at FROM ripstop_steps WHERE asked_at >= 2e9").fetchall()
    assert dict(asked) == {"python-paused": 2e9, "agent-paused": 3e9}


def test_its_runs_are_found_by_their_keys_and_inputs(app):
    client = app.client()
    journal = client._connection.journal
    keyed = query(Transaction.all)(journal, dict, "SELECT run_id, business_key FROM ripstop_steps")
    sought = [(step["run_id"], step["business_key"]) for step in keyed if step["business_key"]][:3]
    sought += [(id, str(next(iter(client.get(id).info().inputs.values())))) for id in ("python-paused", "loom-paused")]
    for _ in range(2):
        assert len(sought) == 5 and all(id in [run.id for run in client.runs(search=text)] for id, text in sought)
        sum(indexing.batches(journal))
