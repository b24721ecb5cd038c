"""retry, and the commands that act on every run that matches."""

import json
import shlex
import signal

import pytest

from ripstop import App, Client
from ripstop.client.bulk import orders
from ripstop.errors import DatabaseUnavailable
from ripstop.journal.db.transactions import Transaction, transaction
from tests.cli.test_terminal import on_terminal  # noqa: F401
from tests.support import shipping
from tests.support.copies import copy_run
from tests.support.shipping import ledger
from tests.support.waiting import wait_until


@pytest.fixture
def app():
    app = App()
    app.registry.include(shipping.app.registry)
    return app


def start(app, *workflows):
    with app.worker():
        runs = [
            app.client().start(it, {"n": n}, id=f"{it}-{n}", labels={"deploy": "7"}) for n, it in enumerate(workflows)
        ]
        for run in runs:
            run.wait(30)
    return runs


def test_a_thousand_failed_runs_are_retried_by_one_command_with_no_effect_repeated(app, ripstop):
    (order,), client = start(app, "order"), Client()
    for table in ("runs", "steps"):  # the suite's own check would refuse a row that begins as failed
        transaction(Transaction.run)(client._connection.journal, f"DROP TRIGGER ripstop_check_{table}_insert")
    copy_run(client._connection.journal, order.id, 999)
    shipping.fix()
    retried = ripstop("retry", "--status", "failed", "--workflow", "order", "--yes")
    assert (retried.returncode, retried.stdout) == (0, "Retried 1,000 runs.\n"), retried.stderr
    with app.worker(concurrency=2):  # more threads would only wait for SQLite
        for run in client.runs(limit=2000):
            client.get(run.id).wait(150)
    assert [(run.status, run.retries) for run in client.runs(limit=2000)] == [("succeeded", 1)] * 1000
    assert ledger() == {"pay 0": 1}  # each copy has paid already, so any call of `pay` would be a second line


def test_yes_confirms_the_count_and_allows_no_repeated_effect(app, inline):
    _, saga, *letters = start(app, "order", "saga", "letter", "letter")
    chosen = ("retry", "--label", "deploy=7")
    for words in (["retry", "--yes"], ["cancel", "--search", "", "--yes"], [*chosen, "order-0"], ["resolve", "--fail"]):
        assert inline(*words).returncode == 2
    asked = inline(*chosen)
    assert asked.returncode == 1 and "To retry 3 runs, add --yes" in asked.stderr and "In 2 of them" in asked.stderr
    assert json.loads(inline(*chosen, "--dry-run", "--json").stdout)["effects"] == {"refund": 1}
    assert inline("retry", saga.id, "--yes").returncode == 1 and len(Client().runs("failed")) == 4

    done = inline(*chosen, "--yes")
    assert done.returncode == 1 and done.stdout.startswith("Retried 3 runs.\nSkipped 1: Effects followed")
    assert "ripstop resolve letter-2 'mail#1'" in done.stdout and saga.status() == "failed"
    assert json.loads(inline("retry", saga.id, "--repeat-effects", "--json").stdout)["retries"] == 1
    shipping.fix()
    with app.worker():
        assert {run.wait(30) for run in letters} == {"in_doubt"}
        resolved = inline(*shlex.split(done.stdout.splitlines()[-1])[1:], "--happened", "--yes")
        assert (resolved.returncode, resolved.stdout) == (0, "Resolved 2 calls.\n") and "2  mail" in resolved.stderr
        wait_until(lambda: len(Client().runs("succeeded")) == 4)
    assert set(ledger().values()) == {1}


@pytest.mark.parametrize(("fault", "code", "done"), [("interrupt", 130, 2), ("outage", 1, 1)])
def test_a_command_that_is_cut_short_says_how_far_it_got(inline, monkeypatch, fault, code, done):
    perform = orders.perform
    for n in range(4):
        Client().start("idle", id=f"r{n}")

    def falter(order, run, *rest):
        if run.id == "r1" and fault == "outage":
            raise DatabaseUnavailable("It is away.", may_have_written=False)
        if run.id == "r1":
            signal.raise_signal(signal.SIGINT)
        perform(order, run, *rest)

    monkeypatch.setattr(orders, "perform", falter)
    stopped = inline("cancel", "--workflow", "idle", "--yes", "--json")
    report = json.loads(stopped.stdout)
    assert (stopped.returncode, report["done"], report["left"]) == (code, done, 4 - done)
    assert "run the command again" in stopped.stderr and len(Client().runs("cancelled")) == done
    monkeypatch.setattr(orders, "perform", perform)
    assert inline("terminate", "--workflow", "idle", "--yes").stdout == f"Terminated {4 - done} runs.\n"


def test_a_terminal_is_asked_about_effects_and_then_the_count(app, on_terminal):  # noqa: F811
    start(app, "order", "saga")
    for reply, count, outcome in (("n", "1 run", (1, "")), ("y", "2 runs", (0, "Retried 2 runs.\n"))):
        terminal = on_terminal("--status", "failed", command=["retry"])
        assert "refund (1)" in terminal.expect("happen again? [y/N]")
        terminal.type(f"{reply}\n")
        terminal.expect(f"Retry {count}? [y/N]")
        terminal.type(f"{reply}\n")
        assert terminal.finish() == outcome


@pytest.mark.parametrize("others", [[], ["saga-1"]])
def test_a_yes_to_effects_does_not_cover_those_that_came_while_it_was_asked(app, inline, monkeypatch, others):
    saga, _ = start(app, "saga", "saga")

    def answer(prompt):
        if "happen again" not in prompt:
            return "n"
        saga.fork("ship", repeat_effects=True)
        return "y"

    monkeypatch.setattr("ripstop.cli.prompts.can_ask", lambda: True)
    monkeypatch.setattr("ripstop.cli.prompts.choice", answer)
    assert (inline("retry", saga.id, *others).returncode, saga.status()) == (1, "failed")


def test_a_cancel_of_named_runs_says_which_stay_stuck(inline):
    for id in ("begun", "not-begun"):
        Client().start("idle", id=id)
    stuck = "UPDATE ripstop_runs SET status = 'stuck', applied = start_seq - (id = 'not-begun')"
    transaction(Transaction.run)(Client()._connection.journal, stuck)
    assert "Stuck: 1 of them" in inline("cancel", "begun", "not-begun").stdout
    assert [run.id for run in Client().runs("cancelled")] == ["not-begun"]


def test_one_runs_unsure_call_is_asked_about_there_and_then(app, inline, monkeypatch):
    (letter,) = start(app, "letter")
    replies = iter(["y", "happened"])
    monkeypatch.setattr("ripstop.cli.retry._PATIENCE", 30)
    monkeypatch.setattr("ripstop.cli.prompts.can_ask", lambda: True)
    monkeypatch.setattr("ripstop.cli.prompts.choice", lambda prompt: next(replies))
    with app.worker():
        retried = inline("retry", letter.id)
        assert "n = 0" in retried.stderr and "ripstop resolve" not in retried.stdout
        assert letter.wait(30) == "succeeded"
    assert ledger() == {"mail 0": 1}
