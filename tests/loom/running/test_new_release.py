"""A release may reword its texts, count tokens differently and find other personal data, and a waiting run goes on."""

import pytest

from ripstop.kernel.steps import Step
from ripstop.loom.bundle import read_bundle
from ripstop.testing import call

AGENTS = """agent A { model: "m"  tools: [calculator]  memory { transcript: all } }
    agent Judged { model: "m"  guard { bias: warn  bias_model: "judge" } }"""
LONG = "Other words. " * 10_000
NO_BIAS = '{"findings": []}'


@pytest.mark.parametrize(
    ("body", "changed", "to"),
    [
        ('delegate "x" to A -> a  delegate "y" to A -> b', "loom.declarations.agents._TASK_NOW", LONG),
        ('delegate "x" to A -> a budget 20000 tokens', "agents.bounds.NOT_MADE", LONG),
        ('delegate "x" to A -> a budget 20000 tokens', "models.tokens._text", lambda value: LONG),
        ('delegate "x" to Judged -> a budget 20000 tokens', "guards.bias.judge_messages", lambda text: [LONG]),
        (
            'set who = "B"  delegate "x" to {who} -> a on_failure { run Tell(text = _error) }',
            "loom.running.actions.suggestion",
            lambda *names: "Other words.",
        ),
        ('guardrail (PII) { run Tell(text = "x") }', "agents.guard.screen", lambda value: (value, {"EMAIL": 1})),
        (
            'guardrail (PII) { run Tell(text = "a@example.com") } on_violation { run Tell(text = _error) }',
            "agents.guard.screen",
            lambda value: (value, {}),
        ),
    ],
    ids=["transcript", "refusal", "token-count", "judge", "error", "finds-more", "finds-less"],
)
def test_a_waiting_run_goes_on(harness, loaded, monkeypatch, body, changed, to):
    script, tell = f'{AGENTS} workflow Main() {{ {body}  sleep 1h  return "done" }}', Step(lambda text: None, "tell")
    world = harness(script, tell, model={"m": [call("no_such_tool"), "Fine"], "judge": [NO_BIAS]})
    run = world.start("Main")
    assert run.status() == "sleeping"
    monkeypatch.setattr(f"ripstop.{changed}", to)
    world.deploy(loaded(script, tell))
    assert run.result() == "done"


def test_a_script_that_format_1_pinned_keeps_its_prompt(harness, loaded, tmp_path, monkeypatch):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/p.md").write_text("---\nTitle: Assessor\n---\nYou judge.")
    script = 'agent A { model: "m"  prompt: "p" } workflow Main() { sleep 1h  delegate "x" to A -> result }'

    def as_format_1_stored_it(*where):
        return {name: part for name, part in read_bundle(*where).items() if name != "format"}

    with monkeypatch.context() as earlier:
        earlier.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
        earlier.setattr("ripstop.loom.running.loader.read_bundle", as_format_1_stored_it)
        waiting = (world := harness(script, model=lambda messages: messages[0]["content"])).start("Main")
        assert waiting.status() == "sleeping"
    world.deploy(loaded(script))
    assert ("Title" in waiting.result(), "Title" in world.run("Main")) == (False, True)
