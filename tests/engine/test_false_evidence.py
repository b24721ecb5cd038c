"""What looks like evidence and is none."""

import json
import socket

import httpx
import pytest

from ripstop import App, NotDone, WouldRepeat, current_step
from ripstop.testing import Harness, call


def outcome(app, step):
    @app.workflow
    async def main(ctx):
        return await ctx.step(step)

    with Harness(app) as harness:
        run = harness.start(main)
        return run.wait(), run.steps()[0].error


@pytest.mark.parametrize(
    ("result", "found", "status"),
    [
        *[(result, found, "in_doubt") for result, found in [(str | None, None), (dict, {}), (list, []), (str, "")]],
        (bool, False, "in_doubt"),
        (object, None, "in_doubt"),
        (None, None, "succeeded"),
        (int, 0, "succeeded"),
    ],
)
def test_an_empty_answer_from_reconcile_is_no_payment(result, found, status):
    def refund():
        raise TimeoutError

    refund.__annotations__ = {} if result is object else {"return": result}
    step = (app := App()).step(refund)
    step.reconcile(lambda: found)
    got, error = outcome(app, step)
    assert (got, "proves nothing" in (error or "")) == (status, status == "in_doubt")


@pytest.mark.parametrize(("cause", "status"), [(ConnectionRefusedError(), "in_doubt"), (KeyError(), "failed")])
def test_a_lookup_that_never_reached_the_receiver_is_not_an_empty_one(cause, status):
    @(app := App()).step
    def refund() -> str:
        raise TimeoutError

    @refund.reconcile
    def find() -> str:
        raise NotDone from cause

    assert outcome(app, refund)[0] == status


@pytest.mark.parametrize(("paid_first", "status"), [(True, "in_doubt"), (False, "failed")])
def test_a_failure_to_connect_is_no_refusal_after_a_request_that_timed_out(paid_first, status):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))

        def post(receiver):
            httpx.post(
                f"http://127.0.0.1:{receiver.getsockname()[1]}", trust_env=False, timeout=httpx.Timeout(30, read=0.05)
            )

        @(app := App()).step(key="refund:81", refusals=httpx.ConnectError)
        def refund() -> None:
            try:
                post(silent if paid_first else closed)
            except httpx.ReadTimeout:
                post(closed)

        assert outcome(app, refund)[0] == status


def test_an_idempotent_call_that_gets_garbage_is_not_repeated_under_a_new_idempotency_key():
    app, bank = App(), set()

    @app.step(effect="idempotent")
    def refund(order: str) -> str:
        """Pay money back."""
        bank.add(current_step().idempotency_key)
        return json.loads("<html>")

    agent = app.agent("support", model="openai/gpt-4o-mini", tools=[refund])
    with Harness(app, model=[call("refund", {"order": "81"})] * 2 + ["Done."]) as harness:
        (run := harness.start(agent, {"prompt": "Refund 81."})).wait()
        with pytest.raises(WouldRepeat):
            run.fork("refund")
    assert len(bank) == 1
