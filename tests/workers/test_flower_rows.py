"""Flower's rows and their corrections, a round at a time."""

import asyncio
import time

import pytest
from flower.options import options

from ripstop import App, Client
from ripstop.errors import DatabaseUnavailable, SchemaMismatch
from ripstop.journal.db import apps
from ripstop.journal.reads.outlines import Outlines
from ripstop.runtime.dispatch import Bulletin, Hint, Report
from ripstop.settings import Settings
from ripstop_workers import events
from ripstop_workers.dashboard import mirror as mirroring
from ripstop_workers.dashboard.listener import Listener
from ripstop_workers.dashboard.mirror import Mirror
from ripstop_workers.events import RunName, run_row_id


@pytest.fixture
def flower(database_url, monkeypatch):
    made = []
    for limit in ("_LONGEST_WAIT", "_UNCLAIMED_ADVANCE"):  # which a slow machine would reach
        monkeypatch.setattr(mirroring, limit, 600)

    def make(max_tasks=options.max_tasks):
        listener = Listener(None, None, max_tasks_in_memory=max_tasks)
        made.append(mirror := Mirror(listener.rows, Outlines(Settings(database_url))))
        return listener, mirror

    yield make
    for mirror in made:
        asyncio.run(mirror.stop())


def correct(mirror):
    asyncio.run(mirror.round(with_open=True))


def hear(listener, *heard):
    for event in heard:
        listener.hear({"clock": 1, "local_received": time.time(), **event})


def states(listener):
    return {id: task.state for id, task in listener.state.tasks.items()}


@pytest.mark.parametrize("run", ["order-1", "a/b c?#", "50%~7E:é", ".."])
def test_a_rows_id_can_be_read_back_and_needs_no_quoting(run):
    id = events.step_row_id(name := RunName("shop", run), run)
    assert (events.run_of(id), events.run_of(run_row_id(run, "shop")), events.step_of(id)) == (name, name, run)
    assert id.isascii() and not set(id) & set("/?#% ")
    assert events.run_of("run:shop:~00") is events.run_of("3f2a") is None


def test_each_app_has_its_own_rows_and_a_stranger_keeps_those_of_its_events(flower, database_url):
    for name in ("shop", "hotel"):
        apps.add(database_url, name)
        Client(database_url, name=name).start("unserved", {}, id="same")
    Client(database_url, name="hotel").get("same").terminate()
    listener, mirror = flower()
    hear(listener, events.run_changed(Bulletin("same", "ticket", "paused"), "stranger"))
    correct(mirror)
    others = {"run:hotel:same": "CANCELLED", "run:stranger:same": "WAITING"}
    assert (states(listener), mirror.other_apps) == ({"run:shop:same": "PENDING", **others}, {"stranger"})

    apps.rename(database_url, "shop", "store")
    correct(mirror)
    assert states(listener) == {"run:store:same": "PENDING", **others}


def test_it_notices_a_journal_that_is_not_the_workers_but_not_one_that_was_pruned(flower, database_url):
    client, (listener, mirror) = Client(database_url), flower()

    def after_hearing(run):
        hear(listener, events.run_changed(Bulletin(run, "unserved", "queued"), None))
        correct(mirror)
        return list(states(listener)), mirror.lacks_heard_run

    client.runs()
    assert after_hearing("elsewhere") == ([], True)
    run = client.start("unserved", {}, id="here")
    assert after_hearing("here") == ([run_row_id("here")], False)
    run.terminate()
    client.prune("0s")
    assert after_hearing("here") == ([], False)


def test_a_new_cause_of_not_reading_is_logged_once(caplog):
    mirror, away, old = Mirror(None, None), DatabaseUnavailable("It is away."), SchemaMismatch("Upgrade it.")
    for error in (None, away, away, old, old, None):
        mirror._note(error)
    assert [message.rpartition(". ")[2] for message in caplog.messages] == [str(away), str(old), "The journal is back."]


def test_a_round_is_bounded_and_any_other_run_or_step_is_found_when_asked_for(flower, database_url, monkeypatch):
    for name, limit in {"_NEWEST": 2, "_LAST_STEPS": 3, "_MOST_STEPS": 4, "_STEPS_A_ROUND": 5}.items():
        monkeypatch.setattr(mirroring, name, limit)
    app = App(database_url)

    @app.workflow
    async def naps(ctx) -> None:
        for _ in range(6):
            await ctx.sleep(0)

    with app.worker():
        for id in "abc":
            app.client().start(naps, {}, id=id).result(30)
    listener, mirror = flower()
    sizes = [correct(mirror) or len(states(listener)) for _ in range(3)]
    assert sizes == [2 + 3, 2 + 6, 2 + 6] and run_row_id("a") not in states(listener)

    assert asyncio.run(mirror.look_up("a")) and len(listener.rows.get(run_row_id("a")).children) == 4
    assert asyncio.run(mirror.look_up("a", "default", "sleep#1"))
    assert states(listener)[events.step_row_id(RunName("default", "a"), "sleep#1")] == "SUCCESS"
    assert not listener.state.counter and not listener.state.workers


def test_tasks_whose_end_was_lost_do_not_stay_started(flower, database_url, monkeypatch):
    Client(database_url).start("unserved", {}, id="r")
    listener, mirror = flower()
    advance = Hint("r", None, "workflow", "unserved", "default")
    hear(listener, *events.job_began("ripstop@a", "ours", advance, None))
    correct(mirror)
    assert states(listener) == {"ours": "STARTED", run_row_id("r"): "PENDING"}

    monkeypatch.setattr(mirroring, "_UNCLAIMED_ADVANCE", 0)
    correct(mirror)
    assert states(listener) == {"ours": "UNKNOWN", run_row_id("r"): "PENDING"}
    hear(listener, events.job_ended("ripstop@a", "ours", run_row_id("r"), Report("advanced"), 9.0))
    assert states(listener)["ours"] == "SUCCESS"


def test_an_event_that_comes_during_a_read_is_not_overwritten(flower, database_url, monkeypatch):
    Client(database_url).start("unserved", {}, id="r")
    (listener, mirror), read = flower(), Outlines.runs
    late = events.run_changed(Bulletin("r", "unserved", "succeeded"), None)
    with monkeypatch.context() as patch:
        patch.setattr(Outlines, "runs", lambda *arguments: (read(*arguments), hear(listener, late))[0])
        correct(mirror)
    assert states(listener) == {run_row_id("r"): "SUCCESS"}
    correct(mirror)  # the journal has the last word
    assert states(listener) == {run_row_id("r"): "PENDING"}


def test_a_full_table_keeps_open_runs_and_forgets_what_it_evicts(flower, database_url):
    Client(database_url).start("unserved", {}, id="open")
    listener, mirror = flower(max_tasks=20)
    for number in range(40):
        hear(listener, events.run_changed(Bulletin(f"r{number}", "ticket", "succeeded"), "stranger"))
        sent_by_a_step = {"name": "greet", "root_id": run_row_id("open"), "kwargs": "{'step': 1}"}
        hear(listener, events.event("task-received", "celery@b", uuid=f"theirs-{number}", **sent_by_a_step))
        if number % 5 == 0:
            correct(mirror)
    shown = states(listener)
    assert len(shown) == 20 and run_row_id("open") in shown and shown["theirs-39"] == "RECEIVED"
    assert {run.id for run in listener.rows.runs.values()} == {id for id in shown if id.startswith("run:")}
    assert listener.state.search_engine.documents.keys() == shown.keys()
