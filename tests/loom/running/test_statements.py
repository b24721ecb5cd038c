from decimal import Decimal

import pytest

from ripstop import Approval, NotDone
from ripstop.errors import RunFailed
from ripstop.kernel.steps import Step
from ripstop.testing import answer, approve, call, http_error, reject

AGENTS = 'agent A { model: "m" }  agent B { model: "m" }\n'
ECHO = {name: lambda messages, name=name: f"{name}:{messages[-1]['content']}" for name in "AB"}


def main(body, parameters=""):
    return f"workflow Main({parameters}) {{\n{body}\n}}"


def notes(run):
    return [step.input["text"] for step in run.steps() if step.name in ("note", "observe")]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay_back(amount: Decimal) -> str:
        """Pay."""
        paid.append(amount)
        return "receipt"

    return Step(pay_back)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ('note "x"', ""),
        ('return "{t} {unset} [{unset.field}] { t } {m.items.1}{m.items.9}"', "{m} {unset} [] { t } 2"),
        ('return "{m} {m.ok}"', '{"items": [1, 2], "ok": true} true'),
        ('set j = "{\\"a\\": [{\\"b\\": 7}]}"  return "{j.a.0.b}"', "7"),
        ('return { n: 4, l: m.items, s: "{t}", f: false }', {"n": 4, "l": [1, 2], "s": "{m}", "f": False}),
        ('set f = "TRUE"  alt (f) { return 1 } else { return 2 }', 1),
        ("alt (m.ok) { return 1 } else { return 2 }", 1),
        ('alt (unset == "") { return 1 }', 1),
        ("alt (t == t) { return 1 } else { return 2 }", 2),
        ('set r = { outcome: "ok" }  alt (r is ok) { return 1 }  alt (r is not ok) { return 2 }', 2),
        ('loop until (unset != "a") max 3 { set unset = 1 }  return "{_loopRound}"', "{_loopRound}"),
        ('loop until (_loopRound >= 2) max 2 { } on_exhausted { return "cut" }  return _loopRound', 2),
        ('loop until (false) max 3 { } on_exhausted { return "{_loopRounds} {_loopExhaustedBy}" }', "3 rounds"),
        ('set s = ""  for each i in m.items { set s = "{s}{_index}={i} " }  return "{s}{i}"', "0=1 1=2 {i}"),
        ('for each i in m.items max 1 { halt "x" } on_too_many { set result = "many" }', "many"),
        ('call Sub(a = m.items) -> r  return "{r} {own} {t}"', "[1, 2] {m} {own} {m}"),
        ('parallel for each i in m.items { call Sub(a = i) -> out[_index] }  return out', {"0": "1 {m}", "1": "2 {m}"}),
        ('set name = "chosen"  call Sub(a = "x") -> {name}  return "{chosen}"', "x {m}"),
        ('sleep 2d  set d = "1h"  sleep "{d}"  return _run.resumes', 2),
    ],
)  # fmt: skip
def test_values_and_control(harness, body, result):
    sub = 'workflow Sub(a) { set own = "{a} {t}"  set t = "mine"  return own }'
    assert harness(main(body, "t, m") + sub).run("Main", {"t": "{m}", "m": {"items": [1, 2], "ok": True}}) == result


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("set x = missing", "main.loom:2: `missing` is not set"),
        ("loop until (false) { }", "100,000 statements"),
        ('loop until (false) { note "again" }', "100,000 statements"),
        ('set s = "ab"  loop until (false) { set s = "{s}{s}" }', "the limit is 2,000,000"),
        ("set s = 1  loop until (false) { set s = { a: s } }", "at most 64 deep"),
        ("call Main() -> x", "Calls nest at most 32 deep"),
        ("alt (false) { } else { " * 15 + "call Main() -> x" + " }" * 15, "Blocks nest at most 128 deep"),
        ('set n = "_error"  human_prompt "?" -> {n}', "cannot name a variable"),
        ('sleep "soon"', "soon"),
    ],
)
def test_what_cannot_go_on_fails_the_run(harness, body, message):
    with pytest.raises(RunFailed, match=message):
        harness(main(body)).run("Main")


def test_halt_ends_every_branch_and_no_handler_sees_it(harness, pay, paid):
    body = """parallel {
        alt (x == "") { human_prompt "?" -> a  run PayBack(amount = 1) -> r }
        call Stop() -> s
    }
    note "after" """
    stop = 'workflow Stop() { guardrail (PII) { halt "no {x.y}more" } on_violation { note "seen" } }'
    run = harness(main(body) + stop, pay).start("Main")
    assert (run.status(), run.info().error, notes(run), paid) == ("halted", "no more", [], [])


def test_parallel_runs_every_branch_then_raises_the_first_failure(harness):
    body = (
        'parallel {\nalt (x == "") { sleep 5s  set a = first }\nset b = second\nalt (x == "") { sleep 9s note "end" } }'
    )
    run = harness(main(body)).start("Main")
    assert (run.wait(), notes(run)) == ("failed", ["end"]) and "`first` is not set" in run.info().error


def test_notes_and_questions(harness):
    body = 'note "a\\nb"  human_prompt "Name, {who}?" -> name  observe "got" { name + "!", who }  return name'
    run = harness(main(body, "who"), decisions={"Name, you?": answer(" Ada")}).start("Main", {"who": "you"})
    assert (run.result(), notes(run)) == (" Ada", ["a\nb", " Ada!, you"])
    assert [step.attempts for step in run.steps() if step.kind == "note"] == [0, 0]


def test_a_task_gets_typed_arguments_and_gives_a_map(harness, pay, paid):
    policy = Step(lambda: {"outcome": "refused", "sha": "abc"}, "Policy")
    body = """run PayBack(amount = 19.99) -> r  run Policy() -> p
        alt (r is ok) { alt (p is not ok) { return { r: r, sha: p.sha } } }"""
    assert harness(main(body), pay, policy).run("Main") == {"r": {"outcome": "ok", "value": "receipt"}, "sha": "abc"}
    assert paid == [Decimal("19.99")]


@pytest.mark.parametrize(
    ("error", "calls", "status"),
    [(NotDone("busy"), 3, "succeeded"), (ValueError("busy"), 1, "succeeded"), (TimeoutError(), 1, "in_doubt")],
)
def test_retry_repeats_a_task_only_if_nothing_happened(harness, error, calls, status):
    tried = []

    def send():
        tried.append(1)
        raise error

    body = 'set r = "old"  run Send() -> r retry 2 backoff 1s on_failure { note "{_error} {r}" }  note "{_error}"'
    run = harness(main(body), Step(send)).start("Main")
    assert (run.wait(), len(tried)) == (status, calls)
    assert notes(run) == ([] if status == "in_doubt" else ["busy old", "{_error}"])


def test_approve_keeps_the_role_of_the_step_and_its_timeout_waits_for_the_person(harness, pay, paid):
    body = 'run PayBack(amount = 5) approve "Pay {who}?" -> r timeout 1s on_declined { halt "no" }'
    world = harness(main(body, "who"), pay.options(approval=Approval(role="manager")))
    run = world.start("Main", {"who": "Ada"})
    world.skip("1d")
    [asked] = world.client.approvals()
    assert (asked.kind, asked.question, asked.role, paid) == ("approval", "Pay Ada?", "manager", [])
    world.client.approve(asked.id, by="me")
    assert (run.wait(), paid) == ("succeeded", [5])


@pytest.mark.parametrize(
    ("handlers", "status"), [('on_declined { halt "no" }', "halted"), ("on_failure { }", "succeeded"), ("", "failed")]
)
def test_a_refusal(harness, pay, paid, handlers, status):
    world = harness(main(f"run PayBack(amount = 5) approve -> r {handlers}"), pay, decisions={"pay_back": reject()})
    assert (world.start("Main").wait(), paid) == (status, [])


def test_a_business_key_holds_across_runs(harness, paid):
    world = harness(main('run Pay(order = "81") -> r'), Step(lambda order: paid.append(order), "pay", key="p:{order}"))
    assert (world.run("Main"), world.run("Main"), paid) == ("", "", ["81"])


@pytest.mark.parametrize(
    "step",
    [
        "run Send(text = mail) -> r",
        "run Find() -> r",
        'note "{mail}"',
        'delegate "{mail}" to A -> r',
        "use Send(text = mail) -> r",
    ],
)
def test_a_guardrail_stops_what_would_leak(harness, step):
    sent = []
    steps = Step(lambda text: sent.append(text), "send"), Step(lambda: "bo@example.com", "find")
    handler = "" if step.startswith("note") else 'on_failure { note "failure" }'
    body = f'guardrail (PII) {{ {step} {handler} note "next" }} on_violation {{ note "blocked {{r}}" }}'
    world = harness(AGENTS + main(body, "mail"), *steps)
    run = world.start("Main", {"mail": "ada@example.com"})
    assert (run.wait(), sent, world.model_requests) == ("succeeded", [], [])
    assert "1 EMAIL" in notes(run)[0] and notes(run)[1:] == ["blocked {r}"]


def test_agents(harness):
    body = """broadcast "x" to [B, A] -> both
        delegate "y" to {who} in [A, B] -> result
        delegate "z" to {who} in [A] -> result on_failure { note "{_error}" }
        note "{both}"
        handoff "{result}" to A
        note "never" """
    world = harness(AGENTS + main(body, "who"), model=ECHO)
    run = world.start("Main", {"who": "B"})
    assert run.result() == "B:y" and world.model_requests[-1]["messages"][-1]["content"] == "B:y"
    assert "not an agent that this step may use" in notes(run)[0] and notes(run)[1:] == ['["B:x", "A:x"]']


def test_delegate_retries_with_a_doubling_backoff(harness):
    body = 'delegate "x" to A -> result retry 2 backoff 10s'
    run = harness(AGENTS + main(body), model=[http_error(400), http_error(400), "fine"]).start("Main")
    assert run.result() == "fine"
    assert [step.input["seconds"] for step in run.steps() if step.kind == "timer"] == [10, 20]


def test_delegate_is_not_retried_after_an_effect(harness, pay, paid):
    script = 'agent A { model: "m" tools: [PayBack] }' + main('delegate "x" to A -> r retry 3')
    with pytest.raises(RunFailed, match="not retried, because"):
        harness(script, pay, model=[call("PayBack", {"amount": 5}), http_error(400)]).run("Main")
    assert paid == [5]


@pytest.mark.parametrize(("raised", "tries", "unsure"), [(ValueError, 1, True), (NotDone, 3, False)])
def test_retry_repeats_only_a_task_that_was_not_done_and_a_handler_can_tell(harness, paid, raised, tries, unsure):
    def pay() -> None:
        paid.append(1)
        raise raised("no receipt")

    assert harness(main("run Pay() retry 2 on_failure { return _error_unsure }"), Step(pay)).run("Main") is unsure
    assert len(paid) == tries


def test_delegate_is_not_retried_after_an_unsure_failure(harness, paid):
    def pay() -> None:
        paid.append(1)
        raise ValueError("no receipt")

    script = 'agent A { model: "m" tools: [Pay] }' + main('delegate "x" to A -> r retry 3')
    with pytest.raises(RunFailed, match="not retried, because"):
        harness(script, Step(pay), model=[call("Pay"), http_error(400)]).run("Main")
    assert paid == [1]


def test_a_call_that_the_journal_holds_stops_the_clock_of_a_delegate(harness):
    pay = Step(lambda order, amount: None, "pay", key="{order}", approval=Approval(when=lambda amount: amount > 200))
    model = [*(call("Pay", {"order": "81", "amount": amount}) for amount in (500, 50)), "paid"]
    script = 'agent A { model: "m" tools: [Pay] }' + main('delegate "x" to A -> result timeout 5s')
    world = harness(script, pay, model=model)
    run = world.start("Main")
    world.client.reject(world.client.approvals()[0].id, by="ada")
    world.skip("1h")
    world.client.approve(world.client.approvals()[0].id, by="ada")
    assert run.result() == "paid"


def test_the_timeout_of_a_delegate(harness, pay, paid):
    body = 'delegate "x" to A -> result timeout 5s on_failure { return _error_category }'
    slow = harness(AGENTS + main(body), model=[http_error(429, retry_after=30), "late"])
    assert slow.run("Main") == "timeout"
    script = 'agent A { model: "m" tools: [PayBack] approve: all }' + main(body)
    held = harness(script, pay, model=[call("PayBack", {"amount": 5}), "paid"], decisions=lambda _: approve(after="1h"))
    assert (held.run("Main"), paid) == ("paid", [5])


@pytest.mark.parametrize(("format", "result"), [(2, "paid"), (1, "timeout")])
def test_a_second_call_is_held_and_a_run_of_format_1_times_out_as_it_would_have(harness, monkeypatch, format, result):
    monkeypatch.setattr("ripstop.journal.lifecycle.runs.FORMAT", format)
    pay = Step(lambda amount: None, "pay", approval=Approval(when=lambda amount: amount > 200))
    body = 'delegate "x" to A -> result timeout 5s on_failure { return _error_category }'
    model = [call("Pay", {"amount": 5}), call("Pay", {"amount": 6}), "paid"]
    script = 'agent A { model: "m" tools: [Pay] }' + main(body)
    assert harness(script, pay, model=model, decisions=lambda _: approve(after="1h")).run("Main") == result


def test_budgets(harness):
    body = """loop until (false) budget 2 calls {
        delegate "x" to A -> a  delegate "x" to A -> a  delegate "x" to A -> a }
        on_exhausted { note "{_loopExhaustedBy} {_loopRounds} {_budget.calls} {_budget.exhausted}" }
        loop until (false) max 5 { delegate "x" to A -> a retry 4 } on_exhausted { note "not its budget" }"""
    world = harness("budget { calls: 3 }" + AGENTS + main(body), model=ECHO)
    run = world.start("Main")
    assert (run.wait(), notes(run), len(world.model_requests)) == ("failed", ["budget 0 2 false"], 3)
    assert run.info().error.startswith("BudgetExceeded: The budget of Main")
