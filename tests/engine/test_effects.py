import errno
import math
import time
from urllib.error import HTTPError

import pytest
from pydantic import BaseModel

from ripstop import Conflict, InvalidValue, NotDone, OutcomeUnknown, RunFailed, current_step
from tests.support.runs import step_named, wait_for_status


class Receipt(BaseModel):
    number: int


def calling(app, step):
    @app.workflow
    async def main(ctx):
        return await ctx.step(step)

    return main


def wrapped(cause):
    error = RuntimeError("payment failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_safe_steps_retry_with_backoff_under_one_idempotency_key(app, effect):
    calls = []

    @app.step(effect=effect, retries=2, backoff=0.05)
    def flaky():
        calls.append((current_step().idempotency_key, time.monotonic()))
        raise ConnectionError("down")

    with pytest.raises(RunFailed, match="ConnectionError: down"):
        app.run(calling(app, flaky))
    keys, times = zip(*calls, strict=True)
    assert len(calls) == 3 and len(set(keys)) == 1
    assert times[1] - times[0] >= 0.05 and times[2] - times[1] >= 0.1


@pytest.mark.parametrize(
    ("error", "status", "attempts"),
    [
        (NotDone("declined"), "failed", 3),
        (ValueError("bad account"), "failed", 1),
        (HTTPError("url", 402, "no funds", {}, None), "failed", 1),
        (OutcomeUnknown("no reply"), "in_doubt", 1),
        (wrapped(TimeoutError()), "in_doubt", 1),
        (wrapped(ConnectionResetError()), "in_doubt", 1),
        (wrapped(HTTPError("url", 503, "busy", {}, None)), "in_doubt", 1),
        (SystemExit(1), "in_doubt", 1),
    ],
    ids=repr,
)
def test_a_once_step_is_retried_only_after_not_done(app, client, error, status, attempts):
    calls = []

    @app.step(retries=2, backoff=0)
    def pay():
        calls.append(1)
        raise error

    main = calling(app, pay)
    with app.worker():
        assert client.start(main).wait(30) == status
    assert len(calls) == attempts


@pytest.mark.parametrize(
    ("finding", "status", "attempts"),
    [
        (Receipt(number=7), "succeeded", 1),
        (NotDone(), "failed", 2),
        (KeyError("oops"), "in_doubt", 1),
        (None, "in_doubt", 1),
    ],
    ids=repr,
)
def test_reconcile_is_asked_after_an_exception(app, client, finding, status, attempts):
    keys = []

    @app.step(retries=1, backoff=0)
    def pay() -> Receipt:
        keys.append(current_step().idempotency_key)
        raise ValueError("unreadable reply")

    @pay.reconcile(in_flight=0)
    def find() -> Receipt:
        assert current_step().idempotency_key == keys[0]
        if isinstance(finding, Exception):
            raise finding
        return finding

    main = calling(app, pay)
    with app.worker():
        assert client.start(main).wait(30) == status
    assert len(keys) == attempts


@pytest.mark.parametrize(
    ("resolution", "status", "result", "attempts"),
    [
        ({"happened": {"number": 7}}, "succeeded", {"number": 7}, 1),
        ({"retry": True}, "succeeded", {"number": 2}, 2),
        ({"fail": True}, "failed", None, 1),
    ],
)
def test_a_person_resolves_doubt(app, client, resolution, status, result, attempts):
    calls = []

    @app.step
    def pay() -> Receipt:
        calls.append(1)
        if len(calls) == 1:
            raise TimeoutError("no reply")
        return Receipt(number=2)

    main = calling(app, pay)
    with app.worker():
        run = client.start(main)
        assert run.wait(30) == "in_doubt"
        with pytest.raises(InvalidValue, match="number is missing"):
            run.resolve("pay", happened={"numbr": 7})
        run.resolve("pay", **resolution, by="operator")
        assert run.wait(30) == status
    assert (run.info().result, len(calls)) == (result, attempts)
    with pytest.raises(Conflict, match="not in doubt"):
        run.resolve("pay#1", retry=True)


def test_a_once_step_past_its_deadline_is_in_doubt_until_its_late_result(new_app, gate):
    app, asked = new_app(lease=1), []

    @app.step(timeout=0.1)
    def pay() -> str:
        gate.wait()
        return "receipt"

    @pay.reconcile
    def find() -> str:
        asked.append(1)
        raise NotDone

    main = calling(app, pay)
    with app.worker():
        run = app.client().start(main)
        wait_for_status(run, "in_doubt")
        assert not gate.wait(1.5)  # longer than the lease
        gate.set()
        assert run.result(30) == "receipt"
    assert asked == []


def test_a_safe_step_past_its_deadline_runs_again_and_the_first_attempt_is_fenced(app, client, gate):
    @app.step(effect="read", timeout=0.2, backoff=0)
    def look() -> int:
        if current_step().attempt == 1:
            gate.wait()
        return current_step().attempt

    main = calling(app, look)
    with app.worker():
        run = client.start(main)
        assert run.result(30) == 2
        gate.set()
    assert step_named(run, "look#1").result == 2


def test_a_healthy_step_keeps_its_lease_however_long_it_blocks(new_app):
    app, calls = new_app(lease=1), []

    @app.step(effect="read")
    def slow() -> str:
        calls.append(1)
        time.sleep(2.2)
        return "done"

    main = calling(app, slow)
    with app.worker():
        assert app.run(main) == "done"
    assert calls == [1]


def test_a_secret_in_an_error_never_reaches_the_journal(app, monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "sk-0123456789")

    @app.step
    def pay():
        raise ValueError("bad key sk-0123456789 for https://shop:hunter2@bank.example")

    with pytest.raises(RunFailed, match=r"bad key \*\*\* for https://shop:\*\*\*@bank"):
        app.run(calling(app, pay))


def test_reconcile_may_be_slower_than_its_steps_deadline(app):
    class Limits(BaseModel):
        most: float = math.inf  # JSON Schema cannot hold this default

    @app.step(timeout=0.3)
    def pay() -> Limits:
        raise OSError(errno.EHOSTUNREACH, "no route")

    @pay.reconcile
    def find() -> Limits:
        time.sleep(0.5)
        return Limits(most=1)

    assert app.run(calling(app, pay)) == Limits(most=1)
