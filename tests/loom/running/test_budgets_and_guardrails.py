"""Budgets that end midway or have several windows, and the ways out of a guardrail."""

import pytest

from ripstop.kernel.steps import Step
from ripstop.testing import call, calls, reject

SUM = call("calculator", {"expression": "1 + 1"})
SUM.message["content"] = "So far"
AGENT = 'agent A { model: "m"  tools: [calculator] }'


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        ("", "So far|true|1|"),
        ("retry 2 on_failure { set why = _error_category }", "So far|true|1|budget"),
        ("expecting { n: number }", "|true|1|"),
    ],
)
def test_in_a_run_of_format_1_an_agent_that_is_cut_off_binds_what_it_has(harness, monkeypatch, clauses, expected):
    monkeypatch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
    script = f"""{AGENT} workflow Main() {{ set why = ""  delegate "x" to A -> a budget 1 calls {clauses}
        return "{{a}}|{{_budget.exhausted}}|{{_budget.calls}}|{{why}}" }}"""
    assert harness(script, model=[SUM]).run("Main") == expected


def test_an_agent_that_is_cut_off_binds_nothing_and_its_handler_is_told(harness):
    script = f"""{AGENT} workflow Main() {{ set a = "before"  delegate "x" to A -> a budget 1 calls retry 2
        on_failure {{ return "{{a}}|{{_budget.exhausted}}|{{_budget.calls}}|{{_error_category}}" }} }}"""
    assert harness(script, model=[SUM]).run("Main") == "before|true|1|budget"


def test_a_step_refused_before_its_first_call_stops_the_run(harness):
    script = f'budget {{ calls: 1 }} {AGENT} workflow Main() {{ delegate "x" to A -> a  delegate "y" to A -> b }}'
    error = harness(script, model=["Two."]).start("Main").info().error
    assert error.startswith("BudgetExceeded: The budget of Main") and "`when_exhausted: ask`" in error


@pytest.mark.parametrize("declared", ['BUDGET agent A { model: "m" }', 'agent A { model: "m"  BUDGET }'])
def test_each_limit_has_its_own_window(harness, declared):
    budget = "budget { calls: 1 per hour  tokens: 100000  when_exhausted: suspend }"
    body = 'workflow Main() { delegate "x" to A -> a  delegate "y" to A -> result }'
    world = harness(declared.replace("BUDGET", budget) + body, model="done")
    assert (world.run("Main"), world.now.hour) == ("done", 1)
    world = harness(declared.replace("BUDGET", budget.replace("100000", "5")) + body, model="done")
    assert "of its 5 tokens" in world.start("Main").info().error


@pytest.mark.parametrize(
    "body",
    [
        'delegate "x" to A -> a',
        "run Fail() on_failure { return _error }",
        "run Fail()",
        'halt "{address}"',
    ],
)
def test_nothing_leaves_a_guardrail(harness, body):
    def fail():
        raise ValueError("No account for ada@example.com")

    sent, steps = [], [Step(fail, "fail", effect="read"), Step(lambda to: sent.append(to), "send")]
    script = f"""agent A {{ model: "m"  tools: [send] }}
        workflow Main(address) {{ guardrail (PII) {{ {body} }} on_violation {{ return _error }} }}"""
    model = [calls(call("send", {"to": "nobody"}), call("send", {"to": "ada@example.com"}))]
    told = harness(script, *steps, model=model).run("Main", {"address": "ada@example.com"})
    assert "1 EMAIL" in told and "ada" not in told and sent == []


def test_an_approvers_address_is_no_violation(harness):
    script = 'workflow Main() { guardrail (PII) { run Pay() approve on_declined { return "declined" } } }'
    world = harness(script, Step(lambda: None, "pay"), decisions={"pay": reject(by="ada@example.com")})
    assert world.run("Main") == "declined"
