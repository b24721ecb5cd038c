"""retry, and the commands that act on every run that matches."""

import json
import shlex
import signal

import pytest

from ripstop import App, Client
from ripstop.client.bulk import orders
from ripstop.errors import DatabaseUnavailable
from tests.cli.test_terminal import on_terminal  # noqa: F401
from tests.support import shipping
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


@pytest.mark.timeout(400)
def test_a_thousand_failed_runs_are_retried_by_one_command_with_no_effect_repeated(
    postgres_url, redis_url, processes, ripstop, monkeypatch
):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", postgres_url)
    monkeypatch.setenv("RIPSTOP_BROKER_URL", redis_url)
    assert ripstop("db", "upgrade").returncode == 0
    client = Client()
    for _ in range(2):
        processes.worker(shipping.__file__, "--concurrency", 8)
    for n in range(1000):
        client.start("order", {"n": n})

    def have_ended():
        return not client.runs(["queued", "running", "sleeping"], limit=1)

    wait_until(have_ended, 180)
    shipping.fix()
    retried = ripstop("retry", "--status", "failed", "--workflow", "order", "--yes")
    assert (retried.returncode, retried.stdout) == (0, "Retried 1,000 runs.\n"), retried.stderr
    wait_until(have_ended, 180)
    assert [(run.status, run.retries) for run in client.runs(limit=2000)] == [("succeeded", 1)] * 1000
    assert ledger() == {f"pay {n}": 1 for n in range(1000)}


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
