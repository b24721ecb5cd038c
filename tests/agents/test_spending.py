"""Fallbacks, and what an agent holds against its budgets."""

import random

import pytest

from ripstop import Budget, Guard, RunFailed
from ripstop.kernel import extension
from ripstop.testing import ScriptedModel, call, calls, http_error

GO = {"prompt": "Go"}


def asked(test):
    return [request["model"].partition("/")[2] for request in test.model_requests]


def test_a_fallback_answers_while_the_first_model_rests(app, harness):
    @app.step(effect="read")
    def look() -> str:
        return "seen"

    agent = app.agent("desk", model="openai/a", fallbacks=["openai/b", "openai/c"], tools=[look])
    test = harness({"a": [http_error(429, retry_after=600)], "b": [http_error(401)], "c": [call("look"), "Done"]})
    assert test.run(agent, GO, id="run") == "Done"
    assert asked(test) == ["a", "b", "c", "b", "c"]
    assert "timer" not in [step.kind for step in test.client.get("run").steps()]


def test_when_all_models_rest_the_run_sleeps_for_the_first_to_return(app, harness):
    agent = app.agent("desk", model="openai/a", fallbacks=["openai/b"])
    test = harness({"a": [http_error(429, retry_after=600)], "b": [http_error(429, retry_after=30), "Done"]})
    assert test.run(agent, GO, id="run") == "Done"
    [timer] = [step for step in test.client.get("run").steps() if step.kind == "timer"]
    assert asked(test) == ["a", "b", "b"] and timer.input["seconds"] == pytest.approx(30, abs=1)


def test_the_cheapest_goes_first_and_an_unpriced_model_last(app, harness):
    models = {"model": "openai/unpriced", "fallbacks": ["openai/gpt-4o", "openai/gpt-4o-mini"]}
    test = harness(lambda messages: http_error(401))
    with pytest.raises(RunFailed):
        test.run(app.agent("thrifty", model_order="cheapest", **models), GO)
    assert asked(test) == ["gpt-4o-mini", "gpt-4o", "unpriced"]


def test_a_model_that_the_budget_refuses_gives_way_to_the_next(app, harness):
    agent = app.agent("desk", model="openai/gpt-4", fallbacks=["openai/gpt-4o-mini"], budget=Budget(usd="0.001"))
    test = harness(["Done"])
    assert (test.run(agent, GO), asked(test)) == ("Done", ["gpt-4o-mini"])


@pytest.mark.parametrize(
    ("script", "options"),
    [([http_error(503)], {}), (["Hello"], {"guard": Guard(bias="warn", bias_model="openai/judge")})],
    ids=["retries", "judge"],
)
def test_every_request_is_held(app, harness, script, options):
    test = harness(script)
    with pytest.raises(RunFailed, match="BudgetExceeded"):
        test.run(app.agent("desk", budget=Budget(calls=2), **options), GO)
    assert len(test.model_requests) == 2


@pytest.mark.parametrize("options", [{}, {"guard": Guard(pii="mask")}, {"context_tokens": 500}])
def test_the_input_bound_covers_a_token_for_each_byte(app, harness, monkeypatch, options):
    def one_a_byte(request):
        parts = [each.get("content") or "" for each in request["messages"]]
        parts += [str(made["function"]) for each in request["messages"] for made in each.get("tool_calls") or ()]
        return sum(len(part.encode()) + 8 for part in parts)

    bounds, reserve = [], extension.reserve
    monkeypatch.setattr("ripstop.testing.openai_wire.count_input", one_a_byte)
    monkeypatch.setattr(extension, "reserve", lambda ctx, it: bounds.append(it.input_bound) or reserve(ctx, it))

    @app.step(effect="read")
    def noise(seed: int) -> str:
        chance = random.Random(seed)
        return "".join(chance.choices(["a@b.co ", "\0", "\U0001f600", "7", "é", "::1 "], k=chance.choice([1, 90, 900])))

    rounds = [calls(call("noise", {"seed": n}), call("nose"), call("noise", {"seed": 9 + n})) for n in range(4)]
    replies = iter([*rounds, "", "Done", "Again"])
    agent = app.agent("desk", tools=[noise], budget=Budget(tokens=10**6), max_observation_chars=600, **options)
    test = harness(ScriptedModel(lambda messages: next(replies)))
    for _ in range(2):
        test.run(agent, {"prompt": "Go", "session": "s"})
    counted = list(map(one_a_byte, test.model_requests))
    assert len(counted) == 7 and all(real <= bound for real, bound in zip(counted, bounds, strict=True))
    assert options or all(bound - real < 1000 for real, bound in zip(counted[1:6], bounds[1:6], strict=True))
