"""Nesting and long numbers are refused by a limit of our own, wherever they come in."""

import asyncio
import re
import sys
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import httpx
import mcp
import pytest
from pydantic import TypeAdapter

from ripstop import App, Client, InvalidValue, RunFailed
from ripstop.base import durations
from ripstop.base.typed.limits import check_value
from ripstop.client.connection import Connection
from ripstop.journal import api_tokens
from ripstop.kernel.shapes import ANYTHING, Packed, Shape
from ripstop.settings import Settings
from ripstop.testing import Harness, ScriptedModel, say, tool_results
from ripstop.testing import call as tool_call
from tests.support import forked
from tests.support.waiting import wait_until
from tests.values.limited_app import nested

APP = Path(__file__).with_name("limited_app.py")
NUMBERS = ["1e999999999", "-1E-999999999", "0e999999999", "1e99999999999999999999999", "9" * 4301]
DIGITS = "past the limit of 4,300 digits"


def brackets(depth):
    return "[" * depth + "]" * depth


@pytest.fixture
def client(processes):
    processes.worker(APP)
    return Client()


def failure(run):
    with pytest.raises(RunFailed) as raised:
        run.result(30)
    return str(raised.value)


def test_nesting_through_a_client_and_a_worker(client):
    assert client.start("relay", {"value": nested(200)}).result(30) == nested(200)
    for depth in (201, 100_000):
        with pytest.raises(InvalidValue, match="limit of 200 levels"):
            client.start("relay", {"value": nested(depth)})
    for kind in ("list", "tuple", "model"):
        fits, past = (
            client.start("call", {"step": "make", "arguments": {"depth": n, "kind": kind}}) for n in (200, 201)
        )
        assert fits.result(30) and "limit of 200 levels" in failure(past)


def test_numbers_through_a_client_and_a_worker(client):
    with pytest.raises(InvalidValue, match=DIGITS):
        client.start("relay", {"value": [Decimal("1e999999999")]})
    with pytest.raises(InvalidValue, match=DIGITS):
        client.start("relay", {"value": 10**4300})
    assert client.start("relay", {"value": 10**4299}).result(30) == 10**4299
    for text in NUMBERS:
        assert client.start("order", {"lines": [{"code": text}]}).result(30) == text
        for field in ("amount", "count", "weight"):
            assert DIGITS in failure(client.start("order", {"lines": [{field: text}]}))
        assert DIGITS in failure(client.start("call", {"step": "pay", "arguments": {"amount": text}}))
    assert DIGITS in failure(client.start("call", {"step": "count", "arguments": {"text": "1e999999999"}}))


def test_signals_and_edits(client):
    listening, paying = client.start("listen"), client.start("call", {"step": "pay", "arguments": {"amount": 5}})
    (approval,) = wait_until(client.approvals)
    wait_until(listening.steps)
    for value in ("1e999999999", Decimal("1e-999999999"), nested(100_000)):
        with pytest.raises(InvalidValue, match="past the limit"):
            listening.signal("amount", value)
        with pytest.raises(InvalidValue, match="past the limit"):
            client.approve(approval.id, by="ann", edit={"amount": value})
    listening.signal("amount", "1e4299")
    client.approve(approval.id, by="ann")
    assert (listening.result(30), paying.result(30)) == ("1E+4299", "5")


@pytest.mark.parametrize("command", [("run", str(APP), "--workflow", "relay"), ("start", "relay")])
@pytest.mark.parametrize(
    ("text", "words"),
    [(brackets(101), "limit of 100 levels"), (brackets(50_000), "limit of 100 levels"), ("[1e999999999]", DIGITS)],
    ids=["deep", "deeper than Python", "number"],
)
def test_the_command_line(command, text, words):
    done = forked.run([sys.executable, "-m", "ripstop", *command, "--input", f"value={text}"])
    assert done.returncode == 2 and words in done.stderr and len(done.stderr) < 300


def test_http(processes):
    url = re.search(r"http://\S+", processes.serve(APP, "--port", 0).output())[0]
    token = api_tokens.create(Connection(Settings.load(), None).journal, "ann", ["manager"], None)
    bodies = {f'"inputs": {{"lines": {brackets(100_000)}}}': "limit of 100 levels", '"delay": 1e999999999': DIGITS}
    for number in NUMBERS:
        bodies |= {f'"inputs": {{"lines": [{{"amount": {each}}}]}}': DIGITS for each in (number, f'"{number}"')}
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        for body, words in bodies.items():
            answer = http.post("/api/runs", content=f'{{"workflow": "order", {body}}}')
            assert answer.is_client_error and words in answer.text


def test_mcp():
    async def talk():
        command = mcp.StdioServerParameters(command=sys.executable, args=["-m", "ripstop", "mcp", str(APP)])
        async with mcp.Client(command) as caller:
            return await caller.call_tool("start_order", {"inputs": {"lines": [{"amount": "1e999999999"}]}})

    answer = asyncio.run(talk())
    assert answer.is_error and DIGITS in answer.content[0].text


def test_a_model_is_told_of_the_limit(monkeypatch):
    monkeypatch.setenv("RIPSTOP_MODEL", ScriptedModel.model)
    app = App()

    @app.step(key="pay:{amount}")
    def pay(amount: Decimal) -> str:
        """Pay."""
        return "paid"

    written = ['"1e999999999"', "1e-999999999", brackets(500)]
    script = [*(tool_call("pay", f'{{"amount": {each}}}') for each in written), say("No.")]
    with Harness(app, model=script) as test:
        assert test.start(app.agent("desk", instructions="Pay.", tools=[pay]), {"prompt": "Go"}).result() == "No."
        told = tool_results(test.model_requests[-1]["messages"])
    assert [DIGITS in each for each in told[:2]] == [True, True] and "limit of 200 levels" in told[2]


def test_durations():
    for duration in (*NUMBERS, "9" * 5000 + "s", 10**5000):
        with pytest.raises(InvalidValue, match="100 years") as raised:
            durations.seconds(duration)
        assert len(str(raised.value)) < 300
    with pytest.raises(InvalidValue):
        durations.rate(f"1/{'9' * 400}s")


def test_what_was_stored_past_a_limit_is_still_read():
    huge, deep = Decimal("1e999999999"), nested(205, "tuple")
    for shape, value in ((Shape(Decimal), huge), (ANYTHING, [huge]), (ANYTHING, deep)):
        assert shape.unpack(Packed.of(shape.pack(value).text(10_000))) == value
    assert Shape(Decimal).unpack(Packed("1E+999999999", None)) == huge


def test_an_id_that_looks_like_a_huge_number_is_taken_where_an_id_fits():
    check_value(text := "1234567e123456789012345678901234", TypeAdapter(int | UUID).json_schema)
    with pytest.raises(InvalidValue, match=DIGITS):
        check_value(text, TypeAdapter(int).json_schema)
