"""Streamed text among a run's events."""

import asyncio
import threading

import pytest
import redis as redis_library

from ripstop import App, AsyncClient, current_step
from ripstop.journal.encryption.keyring import new_key
from ripstop.testing import Harness
from tests.support.waiting import wait_until


@pytest.fixture(params=["embedded", "redis"])
def app(request, tmp_path):
    broker_url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    return App(f"sqlite:///{tmp_path / 'journal.db'}", broker_url)


def declare(app, function):
    step = app.step(effect="read", retries=1)(function)

    @app.workflow
    async def main(ctx):
        return await ctx.step(step)


def test_tokens_come_live_and_within_their_attempt(app):
    heard = threading.Event()

    def speak() -> str:
        step = current_step()
        wait_until(lambda: step.streaming)
        step.stream(f"try {step.attempt}")
        if step.attempt == 1:
            raise ValueError("cut off")
        assert heard.wait(30)
        step.stream(" done")
        return "whole"

    declare(app, speak)
    seen = []
    with app.worker():
        run = app.client().start("main")
        for event in run.events(timeout=60):
            if event.type == "token":
                seen.append((event.data["attempt"], event.data["offset"], event.data["text"]))
                cursor = event.cursor
                if event.data["attempt"] == 2:
                    heard.set()
            elif event.step:
                seen.append(event.type)
    first, second = ["step_started", (1, 0, "try 1"), "attempt"], ["step_started", (2, 0, "try 2"), (2, 5, " done")]
    assert seen == ["step_issued", *first, *second, "step_settled"]
    assert [event.type for event in run.events(cursor) if event.step] == ["step_settled"]
    assert "try 2" not in str(list(app.client().export()))


def test_a_run_started_with_stream_keeps_its_first_tokens(app):
    def speak() -> bool:
        current_step().stream("first")
        return current_step().streaming

    declare(app, speak)
    with app.worker():
        run = app.client().start("main", stream=True)
        assert run.result(30) is True
        wait_until(lambda: any(inbox for _, inbox in run._connection.broker.relay._inboxes.values()))
    assert [event.data["text"] for event in run.events() if event.type == "token"] == ["first"]
    abandoned = app.client().start("main", stream=True).id
    wait_until(lambda: not run._connection.broker.relay.is_heard(abandoned))


def test_a_step_knows_when_nobody_listens(app):
    def speak() -> bool:
        current_step().stream("into the void")
        return current_step().streaming

    declare(app, speak)
    assert app.run("main") is False


def test_redis_carries_encrypted_tokens_to_the_async_client(redis_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", new_key())
    app, heard = App(broker_url=redis_url), threading.Event()

    def speak() -> None:
        wait_until(lambda: current_step().streaming)
        wire.subscribe("ripstop.tokens.0.spoken")
        assert wire.get_message(timeout=30)["type"] == "subscribe"
        current_step().stream("private \ud800")
        assert heard.wait(30)

    async def listen():
        run = await AsyncClient(broker_url=redis_url).start("main", id="spoken")
        return [heard.set() or event.data["text"] async for event in run.events(timeout=60) if event.type == "token"]

    declare(app, speak)
    with redis_library.from_url(redis_url) as server, server.pubsub() as wire, app.worker():
        assert asyncio.run(listen()) == ["private \ud800"]
        assert wire.get_message(timeout=30)["data"].startswith(b'["enc:')


def test_a_slow_listener_loses_the_oldest_tokens():
    def speak() -> None:
        for _ in range(20_010):
            current_step().stream("x")

    declare(app := App(), speak)
    with Harness(app) as harness:
        offsets = [event.data["offset"] for event in harness.client.start("main").events() if event.type == "token"]
    assert offsets == list(range(10, 20_010))


def test_a_secret_is_masked_in_a_token_and_in_the_result(monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "sk-4f9a8c7e2b1d6035")

    def speak() -> str:
        current_step().stream(text := "key sk-4f9a8c7e2b1d6035")
        return text

    declare(app := App(), speak)
    with Harness(app) as harness:
        events = list(harness.client.start("main").events())
    assert (
        [event.data["text"] for event in events if event.type == "token"] == [events[-1].data["result"]] == ["key ***"]
    )


@pytest.mark.parametrize("size", [1, 3, 10])
def test_a_secret_is_masked_across_tokens_and_its_beginning_alone_is_not(monkeypatch, size):
    monkeypatch.setenv("BANK_API_KEY", "sk-4f9a8c7e2b1d6035")
    text = "keys sk-sk-4f9a8c7e2b1d6035 and sk-4f"

    def speak() -> None:
        for start in range(0, len(text), size):
            current_step().stream(text[start : start + size])

    declare(app := App(), speak)
    with Harness(app) as harness:
        events = list(harness.client.start("main").events())
    assert "".join(event.data["text"] for event in events if event.type == "token") == "keys sk-*** and sk-4f"
