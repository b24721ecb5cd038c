"""What a script can say, and how a harness applies it."""

from decimal import Decimal

import pytest

from ripstop import App
from ripstop.models.completion import complete
from ripstop.models.failures import ModelError
from ripstop.testing import Harness, ScriptedModel, call, http_error, too_long

HELLO = [{"role": "user", "content": "Hello"}]


def test_a_failure_in_a_list_happens_once():
    with ScriptedModel([http_error(429, retry_after=3), too_long(), "Hi"]) as scripted:
        for detail in ("retry_after", "context_window"):
            with pytest.raises(ModelError) as raised:
                complete(scripted.model, HELLO)
            assert raised.value.details[detail]
        assert [complete(scripted.model, HELLO)["message"]["content"] for _ in range(2)] == ["Hi", "Hi"]


def test_a_list_keeps_its_place_when_a_window_drops_turns():
    with ScriptedModel([call("a"), call("b"), "Done"]) as scripted:
        history = []
        for _ in range(3):
            history = [complete(scripted.model, [*HELLO, *history])["message"]]
    assert history[0]["content"] == "Done"


def test_a_priced_script_streams_within_max_tokens():
    pieces = []
    with ScriptedModel(["one two three four"], usd_per_million=(1000, "2000")) as scripted:
        reply = complete(scripted.model, HELLO, max_tokens=2, on_text=pieces.append)
    assert (pieces, reply["finish_reason"]) == (["one ", "two "], "length")
    assert Decimal(reply["usage"]["usd"]) == Decimal("0.013")


def test_a_harness_scripts_any_model_at_its_own_price_or_the_given_one():
    app = App()

    @app.step(effect="read")
    def ask(model: str) -> list:
        reply = complete(model, HELLO)
        return [reply["message"]["content"], reply["usage"]["usd"]]

    @app.workflow
    async def main(ctx):
        return [await ctx.step(ask, model) for model in ("gpt-4o-mini", "corp/big")]

    with Harness(app, model={"gpt-4o-mini": ["A"], "corp/big": ["B"]}) as harness:
        assert harness.run(main) == [["A", "0.00000195"], ["B", None]]
        assert [request["model"] for request in harness.model_requests] == ["openai/gpt-4o-mini", "corp/big"]
    with Harness(app, model=ScriptedModel(["C"], usd_per_million=(1, 1))) as harness:
        assert harness.run(main) == [["C", "0.00001"]] * 2
