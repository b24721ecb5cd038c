import json
from decimal import Decimal

import pytest

from ripstop import Budget, RunFailed
from ripstop.loom.bundle import compile_bundle
from ripstop.loom.declarations.budgets import budgets_of
from ripstop.testing import call, http_error
from tests.support.scripts import bundle_of


def asking(*agents, task="Hello", **options):
    async def act(ctx, cast):
        return [await cast.ask(ctx, agent, task, **options) for agent in agents]

    return act


def test_settings_reach_the_model_and_the_answer_fits_its_schema(staged):
    test = staged(
        """persona Host { role: "a porter"  constraints: ["Be brief."] }
        agent A { model: "gemini-2.5-flash"  persona: Host  system: "Greet {name}."  temperature: 0.3
                  budget { per_call: 50 }  output_schema: { room: string, tags: list<string> } }""",
        asking("A"),
        ['{"room": []}', 'Here: {"room": 12, "tags": [true], "more": 1}'],
    )
    assert test.run("play") == [{"room": "12", "tags": ["true"], "more": 1}]
    request = test.model_requests[0]
    assert request["messages"][0]["content"].startswith(
        "Your role: a porter\nYour constraints: Be brief.\n\nGreet {name}."
    )
    assert (request["temperature"], request.get("max_tokens") or request["max_completion_tokens"]) == (0.3, 50)


ROUTED = """provider Lab { use: openai_compatible  base_url: "http://127.0.0.1:9/v1"  api_key: env.LAB_KEY
                           input_usd_per_million: 0  output_usd_per_million: 0 }
    provider Own { use: anthropic  api_key: env.OWN_KEY }
    routing R { %s  primary: "gpt-4o"  fallback: ["Lab/small", "Own/claude-haiku-4-5"] }
    agent A { model: "gpt-5"  routing: R }"""


@pytest.mark.parametrize(
    ("strategy", "override", "order"),
    [
        ("strategy: fallback", None, ["openai/gpt-4o", "Lab/small", "anthropic/claude-haiku-4-5"]),
        ('strategy: "COST_AWARE"', None, ["Lab/small", "anthropic/claude-haiku-4-5", "openai/gpt-4o"]),
        ("", "Lab/large", ["Lab/large"]),
    ],
)
def test_routing_orders_the_models_and_an_override_replaces_it(staged, strategy, override, order):
    run = staged(ROUTED % strategy, asking("A"), ["Hi"], override).start("play")
    assert run.result() == ["Hi"]
    setup = next(step for step in run.steps() if step.name == "setup")
    assert [each["model"] for each in setup.result["models"]] == order


@pytest.mark.parametrize(
    ("limits", "waits"), [("on_limit: suspend", True), ("max_wait: 1h", False), ("on_limit: fail", False)]
)
def test_rate_limits_say_how_long_to_wait(staged, limits, waits):
    declarations = f'rate_limits {{ {limits} }} agent A {{ model: "gpt-4o" }}'
    run = staged(declarations, asking("A"), [http_error(429, retry_after=7200), "Hi"]).start("play")
    assert run.wait() == ("succeeded" if waits else "failed")


def test_an_agents_budget_lasts_for_the_run(staged):
    test = staged('agent A { model: "gpt-4o"  budget { calls: 1 } }', asking("A", "A"), ["Hi"])
    with pytest.raises(RunFailed, match="BudgetExceeded"):
        test.run("play")
    assert len(test.model_requests) == 1


@pytest.mark.parametrize(
    ("written", "cap", "expected"),
    [
        (
            'cost: "$0.25"  when_exhausted: ask  warn_at: 50%',
            None,
            {"usd": Decimal("0.25"), "on_limit": "pause", "warn_at": 0.5},
        ),
        ("tokens: 9k per day  when_exhausted: suspend", None, {"tokens": 9000, "per": "day", "on_limit": "sleep"}),
        ("calls: 5 per hour", None, {"calls": 5, "per": "hour", "on_limit": "stop"}),
        ("tokens: 900  calls: 2", 100, {"tokens": 100, "calls": 2}),
    ],
)
def test_budgets(written, cap, expected):
    script = compile_bundle(bundle_of(f"budget {{ {written} }}"))
    assert budgets_of(script.budget.options, cap) == [Budget(**{"warn_at": 0.8} | expected)]


def test_a_screened_agent_stops_before_a_tools_result_reaches_the_model(app, staged):
    @app.step(effect="read")
    def find_owner() -> str:
        return "ada@example.com"

    test = staged(
        'agent A { model: "gpt-4o"  tools: [FindOwner] }', asking("A", screened=True), [call("FindOwner"), "Hi"]
    )
    with pytest.raises(RunFailed, match="GuardBlocked"):
        test.run("play")
    assert len(test.model_requests) == 1 and "ada@" not in json.dumps(test.model_requests)


def test_only_an_agent_that_asks_for_it_sees_the_transcript(staged):
    agents = {"Plain": "", "Own": "memory { transcript: own }", "All": "memory { transcript: all }"}
    test = staged(
        "\n".join(f'agent {name} {{ model: "gpt-4o" {memory} }}' for name, memory in agents.items()),
        asking(*agents, earlier=[("Own", "one?", "1"), ("Plain", "two?", {"n": 2})]),
        lambda messages: messages[-1]["content"],
    )
    plain, own, everything = test.run("play")
    assert plain == "Hello" and "one?" in own and "two?" not in own
    assert everything.index("one?") < everything.index('{"n": 2}') < everything.index("Hello")


def test_memory_is_kept_by_session_up_to_its_limit(staged):
    users = iter(["ada", "ada", "ada", "bo"])

    async def act(ctx, cast):
        return await cast.ask(ctx, "A", "Hi", interpolate=lambda text: text.replace("{user}", ctx.run_id[1:]))

    declarations = 'agent A { model: "gpt-4o"  memory { conversation: "chats"  limit: 2  session: "{user}" } }'
    test = staged(declarations, act, lambda messages: str(sum(each["role"] == "user" for each in messages)))
    assert [test.run("play", id=f"{n}{next(users)}") for n in range(4)] == ["1", "2", "2", "1"]
    with pytest.raises(RunFailed, match=r"needs \{user\}"):
        test.run("play", id="9")
