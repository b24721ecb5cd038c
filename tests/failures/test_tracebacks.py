"""What is kept of an exception, and who gets to see it."""

import asyncio
import gc
import json
import sqlite3
import threading
import traceback
import weakref
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from ripstop import App, Approval, NotDone, RunFailed, StepFailed
from ripstop.runtime.failures import reports
from ripstop.testing import Harness, call, http_error
from ripstop.web import Identity, create_app
from tests.support.waiting import wait_until

HERE = "test_tracebacks.py"
KEY = "k" * 43 + "="


def iban_of(order):
    return order["iban"]


def is_at(place, function):
    file, _, rest = place.partition(":")
    return file.endswith(HERE) and rest.endswith(f" in {function}")


def failure_of(function, **options):
    """The run that awaits this step, and the step."""
    app = App()
    step = app.step(**{"effect": "read", "retries": 0} | options)(function)

    @app.workflow
    async def job(ctx):
        await ctx.step(step)

    with Harness(app) as harness:
        run = harness.start(job)
        run.wait()
        return run.info(), run.steps()[0]


def look():
    return iban_of({"card": "a local " + "value"})


async def look_async():
    return await asyncio.wait_for(asyncio.to_thread(look), 30)


@pytest.mark.parametrize("function", [look, look_async])
def test_a_run_leads_to_the_line_that_failed_in_its_step(function):
    run, step = failure_of(function)
    assert step.traceback.splitlines()[:3] == ["KeyError: 'iban'", f"  {step.place}", '    return order["iban"]']
    assert is_at(step.place, "iban_of") and run.place == step.place
    assert run.traceback.startswith(f"{step.traceback}\n\nPassed on as StepFailed")
    assert run.traceback.endswith("in job\n    await ctx.step(step)")
    assert not any(noise in run.traceback for noise in ("ripstop/", "asyncio/", "a local value"))


def test_the_users_frames_come_before_a_librarys_and_causes_follow():
    def parse():
        try:
            try:
                json.loads("{")
            except ValueError:
                iban_of({})
        except KeyError as error:
            error.add_note("order 4711")
            raise ExceptionGroup("both", [error, OSError("disk\n  shop.py:1 in forged")]) from None

    _, step = failure_of(parse)
    parts = ["ExceptionGroup: both", "Error 1 of the group: KeyError", "Note: order 4711", "in iban_of"]
    parts += ["Raised while handling JSONDecodeError", 'json.loads("{")', "In libraries:", "json/decoder.py"]
    parts += ["Error 2 of the group: OSError: disk", "|   shop.py:1 in forged"]
    assert (found := [step.traceback.index(part) for part in parts]) == sorted(found)
    assert is_at(step.place, "iban_of")


def test_an_installed_package_is_the_users_own_if_the_step_is_in_it():
    module = {"__name__": "shop.refunds"}
    exec(compile("def pay():\n    1 / 0", "/venv/site-packages/shop/refunds.py", "exec"), module)
    assert failure_of(module["pay"])[1].place == "shop/refunds.py:2 in pay"


def recurse():
    recurse()


def ping(n=0):
    return pong(n)


def pong(n):
    return ping(n)


def huge():
    raise ExceptionGroup("x" * 10**6, [ValueError("y\n" * 10**4) for _ in range(1000)])


def long_chain():
    error = KeyError("the root")
    for n in range(3000):
        error, error.__cause__ = ValueError(n), error
    raise error


def cycle():
    one, other = ValueError("one"), ValueError("other")
    one.__cause__, other.__cause__ = other, one
    raise one


class Hostile(Exception):
    __hash__, __notes__ = None, 7

    def __str__(self):
        raise RuntimeError

    def __bool__(self):
        return False

    def __reduce_ex__(self, protocol):
        raise SystemExit


def hostile():
    error = Hostile()
    vars(error)["__notes__"] = [Hostile(), "\0\ud800"]
    raise ValueError("outer") from error


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (recurse, " times)"),
        (ping, " more\n"),
        (huge, "1,000,000 characters in all"),
        (long_chain, "KeyError: 'the root'"),
        (cycle, "Caused by ValueError: other"),
        (hostile, "Caused by Hostile: (its text cannot be read)"),
    ],
)
def test_any_exception_is_kept_and_logged_within_bounds(function, kept, caplog):
    _, step = failure_of(function)
    assert kept in step.traceback and len(step.traceback) < 21_000
    (logged,) = [record.exc_info[1] for record in caplog.records if record.exc_info]
    assert len("".join(traceback.format_exception(logged))) < 30_000


def test_a_parent_leads_to_the_line_in_its_child_and_so_does_an_uncaught_error(database_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", KEY)
    app = App(database_url)

    @app.workflow
    async def inner(ctx):
        return iban_of({})

    @app.workflow
    async def outer(ctx):
        await ctx.child(inner, {})

    with app.worker(), pytest.raises(RunFailed) as raised:
        (run := app.client().start(outer)).result(30)
    run.retry()
    assert [it.data["traceback"] for it in run.events(follow=False) if it.type == "operation"] == [
        raised.value.traceback
    ]
    assert str(raised.value).endswith("failed: KeyError: 'iban'")
    assert is_at(raised.value.traceback.splitlines()[1], "iban_of")
    assert "Passed on as ChildFailed" in raised.value.traceback
    assert raised.value.traceback in "".join(traceback.format_exception(raised.value))


def test_each_attempt_keeps_its_own():
    app, faults = App(), [lambda: None, lambda: 1 / 0, look]

    @app.step(effect="read", retries=2)
    def flaky():
        faults.pop()()

    @app.workflow
    async def job(ctx):
        await ctx.step(flaky)

    with Harness(app) as harness:
        (run := harness.start(job)).result()
        first, second = [event.data for event in run.events() if event.type == "attempt"]
        assert run.steps()[0].traceback is None
    assert is_at(first["place"], "iban_of") and second["traceback"].startswith("ZeroDivisionError")


def test_a_call_in_doubt_keeps_its_traceback_whatever_reconcile_says():
    app, answers = App(), [ZeroDivisionError("no ledger")]
    pay = app.step(retries=0)(look)

    @pay.reconcile(in_flight="0s")
    def find():
        raise answers[0]

    @app.workflow
    async def job(ctx):
        await ctx.step(pay)

    with Harness(app) as harness:
        (step,) = (run := harness.start(job)).steps()
        assert is_at(step.place, "find") and "The call itself had raised KeyError: 'iban'" in step.traceback
        answers[0] = NotDone()
        harness.skip("1m")
        assert run.status() == "failed" and is_at(run.info().place, "iban_of")
        assert "no ledger" not in run.info().traceback


def test_a_call_that_a_person_fails_keeps_its_traceback():
    app = App()
    pay = app.step(key="pay")(look)

    @app.workflow
    async def job(ctx):
        await ctx.step(pay)

    with Harness(app) as harness:
        (run := harness.start(job)).resolve("look", fail=True)
        assert run.wait() == "failed" and is_at(run.info().place, "iban_of")


@pytest.mark.parametrize("is_async", [False, True])
def test_an_attempt_past_its_deadline_says_where_it_was(is_async):
    app, gate = App(), threading.Event()

    def hang():
        gate.wait(60)

    async def hang_async():
        while not gate.is_set():
            await asyncio.sleep(0.01)

    step = app.step(timeout=0.2)(function := hang_async if is_async else hang)

    @app.workflow
    async def job(ctx):
        await ctx.step(step)

    with app.worker():
        run = app.client().start(job)
        place = wait_until(lambda: run.steps() and run.steps()[0].place)
        gate.set()
    assert is_at(place, function.__name__)


def test_a_script_gives_its_own_lines():
    Path("shop.loom").write_text(
        "workflow inner() {\n  run look() -> found\n}\nworkflow outer() {\n  call inner()\n}\n"
    )
    app = App()
    app.step(effect="read", retries=0)(look)
    app.load("shop.loom")
    with Harness(app) as harness:
        (run := harness.start("outer")).wait()
        info = run.info()
    assert is_at(info.place, "iban_of")
    assert info.traceback.endswith(
        "shop.loom:2 in inner\n    run look() -> found\n  shop.loom:5 in outer\n    call inner()"
    )


def test_neither_a_model_nor_a_workflow_is_given_it():
    app = App()
    tool = app.step(effect="read", retries=0)(look)
    agent = app.agent("clerk", model="openai/gpt-4o", tools=[tool])

    @app.workflow
    async def job(ctx):
        await ctx.agent(agent, "Look.")
        try:
            await ctx.step(tool)
        except StepFailed as failure:
            return repr([failure.args, vars(failure), failure.__cause__])

    with Harness(app, model=[http_error(500), call("look"), "Done."]) as harness:
        seen = (run := harness.start(job)).result() + json.dumps(harness.model_requests)
        kept = {step.kind: step.traceback for step in run.steps() if step.traceback}
    assert "iban_of" in kept["tool"] and "Note: caused by" in kept["model"]
    assert "KeyError" in seen and "iban_of" not in seen and HERE not in seen


def test_one_who_only_decides_or_starts_sees_none_and_the_database_holds_none_in_clear(monkeypatch):
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", KEY)
    app = App("sqlite:///journal.db", "")
    step = app.step(effect="read", retries=1, backoff=0, approval=Approval(role="manager"))(look)

    @app.workflow
    async def job(ctx):
        await ctx.step(step)

    with app.worker():
        run = (client := app.client()).start(job, id="r")
        client.approve(wait_until(client.approvals)[0].id, by="bo")
        wait_until(lambda: run.status() == "failed")
    paths = ["/api/runs", "/api/runs/r", "/api/runs/r/events?follow=false"]

    def shown(scope, paths):
        with TestClient(create_app(app, authenticate=lambda _: Identity("mia", ["manager"], scope=scope))) as http:
            return {HERE in http.get(path).raise_for_status().text for path in paths}

    assert (shown("all", paths), shown("start", paths)) == ({True}, {False})
    assert shown("decide", [*paths, "/runs", "/runs/r", "/runs/r?step=look%231"]) == {False}
    run.retry()
    assert shown("decide", [*paths, "/runs/r", "/runs/r?step=retried:1/look%231"]) == {False}
    assert shown("start", paths) == {False} and HERE not in json.dumps(list(client.export()))
    database = sqlite3.connect("journal.db")
    assert "iban" not in "".join(database.iterdump())
    database.close()


def test_replay_formats_nothing_and_a_failed_run_keeps_no_local_alive(monkeypatch):
    class Big: ...

    app, kept, formatted, text_of = App(), [], [], reports.text_of
    monkeypatch.setattr(reports, "text_of", lambda snapshot: formatted.append(1) or text_of(snapshot))
    step = app.step(effect="read", retries=0)(look)

    @app.workflow
    async def job(ctx):
        kept.append(weakref.ref(big := Big()))
        await asyncio.gather(ctx.step(step), return_exceptions=True)
        await ctx.sleep("1h")
        raise ValueError(bool(big))

    with Harness(app) as harness:
        run = harness.start(job)
        harness.deploy(app)
        assert run.wait() == "failed"
        gc.collect()
        assert len(kept) > 1 and not any(each() for each in kept) and len(formatted) == 2
