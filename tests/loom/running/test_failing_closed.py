"""What a script cannot evaluate fails its run, and no amount loses a digit. A run of format 1 keeps its old rules."""

from decimal import Decimal

import pytest

from ripstop.errors import RunFailed
from ripstop.kernel.steps import Step
from ripstop.testing import call, say

LONG = "12345678901234567.89"
AGENT = 'agent A { model: "m"  tools: [calculator]  max_iterations: 3 }\n'
SUM = call("calculator", {"expression": "1 + 1"})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def run(harness, paid):
    """Runs a body whose parameters are `a` and `b`. `Echo` gives its argument back, and `Pay` notes its own."""

    def pay(amount: Decimal) -> None:
        paid.append(amount)

    def run(body, a="", b="", **options):
        script = f"{AGENT}workflow Main(a, b) {{\n{body}\n}} workflow Same(x) {{ return x }}"
        steps = Step(pay), Step(lambda value: value, "echo", effect="read")
        return harness(script, *steps, **options).run("Main", {"a": a, "b": b})

    return run


@pytest.fixture
def format_1(monkeypatch):
    monkeypatch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)


# A condition, `a`, `b`, whether it holds, and whether it held under format 1.
DECIDED = [
    ("a.fraud", {"fraud": True}, "", True, False),
    ("a.fraud", '{"fraud": false}', "", False, False),
    ("a", " True\n", "", True, False),
    ("true", "", "", True, False),
    ("a == true", "TRUE", "", True, False),
    ("a > b", "5000", "200", True, False),
    ("a <= b.most", " 8\n", {"most": 8}, True, False),
    ("a == b", "x", "x", True, False),
    ("a != b", "b", "x", True, False),
    ("a == b", {"x": 1, "y": 2}, {"y": 2, "x": 1}, True, False),
    ("a == open", "open", "", True, True),
    ("a == a", "no", "", False, False),
    ('a == "2030.1"', "2030.10", "", False, True),
    ('a != "7"', "007", "", True, False),
    ("a == b", "1e3", "1000", False, False),
    ("a == 4.0", "4", "", True, True),
    ('a == "4"', 4.0, "", True, True),
    ("a == 200", "timeout", "", False, False),
    ('a > "9"', "10", "", True, True),
    (f"a == {2**63 // 10}", str(2**63 // 10 + 1), "", False, False),
    (f"a > {LONG}", "12345678901234567.90", "", True, False),
    (f"a.n == {LONG}", f'{{"n": {LONG}1}}', "", False, True),
    ('a.reason == ""', {}, "", True, True),
    ('a.status == "OK"', "Only words.", "", False, False),
    ('unset == "x"', "", "", False, False),
    ('unset.field == ""', "", "", True, True),
    ("a == b", "007", "7", False, False),
    ("a == b", "19.90", 19.9, True, False),
    ("a == b", '{"x": 1.50, "y": 2}', {"y": 2, "x": 1.5}, True, False),
    ("a.n == b.n", '{"n": 100.0}', '{"n": 100.00}', True, False),
    ("a.n == b", '{"n": 100.00}', "100", True, False),
    ('a.id == "2030.10"', '{"id": 2030.10}', "", True, True),
    ("a.n == 2030.1", '{"n": 2030.10}', "", True, True),
    ("_run.resumes < 1", "", "", True, False),
    ("_budget.exhausted", "", "", False, False),
]
# A condition, `a`, and what the run's error says.
UNDECIDED = [
    ("a > 200", "1,200.50", "main.loom:3: `a` is '1,200.50', which is not a number"),
    ("a > 200", "$500", "not a number"),
    ("a > 200", "", "not a number"),
    ("a >= 0", "NaN", "not a number"),
    ("a > 0", True, "not a number"),
    ("a.n > 200", {"n": None}, "not a number"),
    ("a.amont > 200", {"amount": 500}, "`a.amont` is not set"),
    ("unset > 200", "", "`unset` is not set"),
    ("a > limit", "500", "`limit` is not set"),
    ("a > b", "500", "`b` is '', which is not a number"),
    ("a == later", "x", "`later` is not set"),
    ("a == 0", "0,00", "not a number"),
    ("a", "yes", "neither true nor false"),
    ("a", 1, "neither true nor false"),
    ("unset", "", "`unset` is not set"),
    ("a.fraud", "It is fraud.", "`a.fraud` is not set"),
    ("a.fraud == true", "It is fraud.", "`a.fraud` is not set"),
    ("a.fraud == true", {"fraud": "yes"}, "neither true nor false"),
    ('a.level == "high"', {"error": "down"}, "`a.level` is not set"),
    ("echoed", True, "such as `echoed.value`"),
    ('echoed == "high"', "high", "such as `echoed.value`"),
    ("unset == 5", "", "`unset` is not set"),
    ("unset == true", "", "`unset` is not set"),
    ("unset.fraud == true", "", "`unset.fraud` is not set"),
    ('unset.level == "high"', "", "`unset.level` is not set"),
    ("unset == a", "x", "`unset` is not set"),
    ("a == cfg.blocked", "X", "`cfg.blocked` is not set"),
    ('a.country == "IR"', "{'country': 'IR'}", "`a.country` is not set"),
    ('a.level == "high"', None, "`a.level` is not set"),
]
# The same, for conditions that need not have been false under format 1.
UNCLEAR = [
    ("a.ibn != b", {"iban": "X"}, "`a.ibn` is not set"),
    ("a.due == a.paid", {"due": Decimal(100), "paid": Decimal("100.00")}, "same amount, but not the same text"),
    ("a.due == a.paid", {"due": "0", "paid": "0E-8"}, "same amount"),
    ("a.due == a.paid", {"due": [{"n": "1.5"}], "paid": [{"n": "1.50"}]}, "same amount"),
    ("a.n == a.id", '{"n": 2030.1, "id": "2030.10"}', "same amount"),
]


def branch(condition):
    return f"alt ({condition}) {{ return true }} else {{ return false }}"


def guard(condition):
    return f'run Echo(value = a) -> echoed  alt ({condition}) {{ halt "No." }}  run Pay(amount = 5) -> later'


@pytest.mark.parametrize(("condition", "a", "b", "holds"), [case[:4] for case in DECIDED])
def test_a_condition_means_what_it_says(run, condition, a, b, holds):
    assert run(branch(condition), a, b) is holds


@pytest.mark.parametrize(("condition", "a", "said"), UNDECIDED + UNCLEAR)
def test_a_guard_that_cannot_be_evaluated_stops_the_payment(run, paid, condition, a, said):
    with pytest.raises(RunFailed) as failure:
        run(guard(condition), a)
    assert said in str(failure.value) and paid == []


def test_a_run_of_format_1_takes_the_branches_that_it_took(run, paid, format_1):
    assert [run(branch(condition), a, b) for condition, a, b, *_ in DECIDED] == [case[4] for case in DECIDED]
    for condition, a, _ in UNDECIDED:
        run(guard(condition), a)
    assert len(paid) == len(UNDECIDED)


def test_a_waiting_run_of_format_1_goes_on_past_a_guard_that_would_now_fail(harness, loaded, monkeypatch):
    script = 'workflow Main(a) { alt (a > 200) { halt "No." }  for each i in a { }  sleep 1h  return "done" }'
    with monkeypatch.context() as earlier:
        earlier.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
        waiting = (world := harness(script)).start("Main", {"a": "1,200"})
    assert waiting.status() == "sleeping"
    world.deploy(loaded(script))
    assert (waiting.result(), world.start("Main", {"a": "1,200"}).wait()) == ("done", "failed")


@pytest.mark.parametrize("condition", ["r.value >= 2", "a <= r.value", "r.value == a", "done"])
def test_a_loop_goes_on_while_its_variable_is_not_set_yet(run, condition):
    body = "run Echo(value = _loopRound) -> r  alt (r.value == 2) { set done = true }"
    assert run(f"loop until ({condition}) max 5 {{ {body} }}  return _loopRound", "2") == 2


def test_a_loop_does_not_repeat_a_payment_on_a_condition_that_it_cannot_evaluate(run, paid):
    with pytest.raises(RunFailed, match=r"`r\.balance` is not set"):
        run("loop until (r.balance <= 0) max 5 { run Pay(amount = 5) -> r }")
    assert paid == [5]


LIMITS = [
    ('alt (a == "x") { set limit = 2 }  loop until (r.value >= limit) { %s }', "nothing in this loop sets it", 0),
    ("loop until (rr.value >= 2) { %s }", "nothing in this loop sets it", 0),
    ('loop until (stat == "done") { %s }', "nothing in this loop sets it", 0),
    ("loop until (rr is ok) { %s }", "nothing in this loop sets it", 0),
    ("loop until (_budget.spent > 9) { %s }", "nothing in this loop sets it", 0),
    ('loop until (r.value >= limit) { %s  alt (a == "x") { set limit = 2 } }', "`limit` is not set after a round", 1),
    ('loop until (sum >= 2) { %s  alt (a == "x") { set sum = 2 } }', "`sum` is not set after a round", 1),
]
ROUND = "run Pay(amount = 5)  run Echo(value = _loopRound) -> r"


@pytest.mark.parametrize(("loop", "said", "payments"), LIMITS)
def test_a_loop_does_not_pay_while_it_waits_for_what_will_not_come(run, paid, loop, said, payments):
    with pytest.raises(RunFailed, match=said):
        run(loop.replace(") { %s", ") max 3 { %s") % ROUND)
    assert len(paid) == payments


def test_a_loop_of_format_1_goes_on_to_its_max(run, paid, format_1):
    run(f"loop until (r.value >= limit) max 3 {{ {ROUND} }}")
    assert len(paid) == 3


@pytest.mark.parametrize(
    "body",
    [
        "parallel { loop until (done) max 5 { sleep 1h }  run Echo(value = 1) -> r  set done = true }",
        "loop until (done.value) max 5 { run Echo(value = true) -> {a} }",
        "loop until (_loopRound >= 1) max 5 { }",
    ],
)
def test_a_loop_may_wait_for_what_is_set_in_other_ways(run, body):
    assert run(body + "  return _loopRound", "done") == 1


CUT_OFF = [
    'delegate "x" to A -> v budget 1 calls on_failure { note "Down." }',
    'for each i in a budget 1 calls { delegate "x" to A -> v } on_exhausted { note "Down." }',
    'guardrail (PII) { delegate "ada@example.com" to A -> v } on_violation { note "Down." }',
]


@pytest.mark.parametrize("step", CUT_OFF)
@pytest.mark.parametrize("condition", ["v.fraud == true", 'v.level == "high"', 'v == "FRAUD"'])
def test_a_failure_that_was_handled_gives_no_verdict_either(run, paid, step, condition):
    with pytest.raises(RunFailed, match="is not set"):
        run(f'{step}  alt ({condition}) {{ halt "No." }}  run Pay(amount = 5)', [1], model=[SUM])
    assert paid == []


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ('%s  alt (v == "") { return "none" }', "none"),
        ('set v = "unsure"  %s  alt (v == "unsure") { return v }', "unsure"),
        ('%s  loop until (v != "FRAUD") max 2 { set v = "asked" }  return v', "asked"),
        ('delegate "x" to A -> result budget 1 calls on_failure { note "%.0s" }', ""),
    ],
)
def test_a_script_can_go_on_from_a_step_that_gave_nothing(run, body, result):
    assert run(body % CUT_OFF[0], model=[SUM]) == result


def test_numbers_that_a_call_made_text_are_not_taken_to_differ(run, paid):
    body = "call Same(x = a) -> due  call Same(x = b) -> got  alt (due != got) { run Pay(amount = due) }"
    with pytest.raises(RunFailed, match="same amount"):
        run(body, 100, 100.0)
    assert paid == []


def test_a_number_in_json_is_not_taken_for_another_id(run):
    with pytest.raises(RunFailed, match=r'set id = "#\{a.id\}"'):
        run(branch('a.id == "2030.1"'), '{"id": 2030.10}')
    assert run('set id = "#{a.id}"  ' + branch('id == "#2030.1"'), '{"id": 2030.10}') is False


@pytest.mark.parametrize(
    "source",
    [
        "set r = a",
        "set r = { id: 2030.10 }",
        'delegate "x" to A -> r',
        'delegate "x" to A -> r expecting { id: number }',
        'delegate "x" to A -> m expecting { id: number }  call Same(x = m) -> r',
    ],
)
def test_a_fraction_keeps_its_last_zero(run, paid, source):
    body = (
        'run Pay(amount = r.id)  use Pay(amount = r.id)  run Echo(value = r.id) -> e  return ["{r.id}", e.value, r.id]'
    )
    result = run(f"{source}  {body}", (written := '{"id": 2030.10}'), model=[written])
    assert (result, str(paid[0]), paid[1]) == (["2030.10", 2030.1, 2030.1], "2030.10", Decimal("2030.1"))


GAPS = [
    ("for each i in a.name { }", "`for each` needs a list, and `a.name` is 'Ada'"),
    ("for each i in a.rows { }", "`for each` needs a list, and `a.rows` is not set"),
    ('run Echo(value = "order-{a.id}")', "`a.id` is not set"),
    ('run Echo(value = { ids: ["{id}"] })', "`id` is not set"),
    ('run Echo(value = "{a.none}")', "`a.none` is null"),
    ("call Same(x = a.id) -> r", "`a.id` is not set"),
    ('run Echo(value = 1) -> out["{a.id}"]', "`a.id` is not set"),
    ("delegate question to A -> r", "`question` is not set"),
    ("broadcast question to [A] -> r", "`question` is not set"),
]


@pytest.mark.parametrize(("body", "said"), GAPS)
def test_nothing_is_done_with_a_value_that_is_missing(run, body, said):
    with pytest.raises(RunFailed, match=said):
        run(body, {"name": "Ada", "none": None}, model="Fine.")


def test_a_run_of_format_1_goes_on_over_missing_values(run, format_1):
    body = "\n".join(body for body, _ in GAPS) + "\nreturn out"
    assert run(body, {"name": "Ada", "none": None}, model="Fine.") == {"": {"outcome": "ok", "value": 1}}


def test_braces_reach_a_task_through_a_variable(run):
    assert run('set t = "Dear {name}"  run Echo(value = t) -> r  return r.value') == "Dear {name}"


@pytest.mark.parametrize(
    ("clauses", "model", "said"),
    [
        ("budget 1 calls", [SUM], "BudgetExceeded"),
        ("budget 1 calls expecting { fraud: boolean }", [SUM], "BudgetExceeded"),
        ("", [SUM] * 3, "max_iterations"),
        ("", [say("It is not", finish_reason="length")] * 3, "cut off"),
        ("", [say(" ")] * 3, "it is empty"),
    ],
)
def test_an_agent_that_has_no_answer_gives_no_verdict(run, paid, clauses, model, said):
    with pytest.raises(RunFailed, match=said):
        run(f'delegate "x" to A -> v {clauses}  alt (v == "FRAUD") {{ halt "No." }}  run Pay(amount = 5)', model=model)
    assert paid == []


def test_a_budget_leaves_out_no_item_unless_the_script_handles_that(run):
    body = "for each i in a budget 1 calls { delegate i to A -> r }"
    with pytest.raises(RunFailed, match="BudgetExceeded"):
        run(body, ["x", "y"], model="Fine.")
    assert run(body + " on_exhausted { return _loopRounds }", ["x", "y"], model="Fine.") == 1


def test_a_loops_budget_does_not_hide_that_its_agent_was_cut_off(run, paid):
    with pytest.raises(RunFailed, match="BudgetExceeded"):
        run('loop until (v == "OK") budget 1 calls { delegate "x" to A -> v }  run Pay(amount = 5)', model=[SUM])
    assert paid == []


@pytest.mark.parametrize(
    "body",
    [
        f"run Pay(amount = {LONG})",
        "run Pay(amount = a.n)",
        f"call Same(x = {LONG}) -> n  run Pay(amount = n)",
        'delegate "x" to A -> r  run Pay(amount = r.n)',
        'delegate "x" to A -> r expecting { n: number }  run Pay(amount = r.n)',
        'delegate "x" to A -> r expecting { n: number }  run Pay(amount = "{r.n}")',
    ],
)
def test_an_amount_keeps_every_digit(run, paid, body):
    run(body, (written := f'{{"n": {LONG}}}'), model=[written])
    assert paid == [Decimal(LONG)]


IDS = """delegate "x" to A -> r expecting { id: string, n: number }  call Same(x = 2030.10) -> same
    return [r.id, r.n, same]"""


def test_a_number_that_becomes_text_stays_as_written(run):
    assert run(IDS, model=['{"id": 2030.10, "n": 19.99}']) == ["2030.10", 19.99, "2030.10"]


def test_a_run_of_format_1_reads_numbers_as_it_did(run, format_1):
    assert run(IDS, model=[f'{{"id": 2030.10, "n": {LONG}}}']) == ["2030.1", float(LONG), "2030.1"]


def test_a_text_with_a_gap_leaves_the_script_as_plain_text(harness):
    script = """workflow Main() {
        set t = "crm-{a.id}"  run Kind(value = { t: [t] }) -> r  run Kind(value = { t: [1] }) -> m[t]
        return [t, r.value, m]
    }"""
    kind = Step(lambda value: type(value["t"][0]).__name__, "kind", effect="read")
    text, seen, keyed = harness(script, kind).run("Main")
    assert (type(text), seen, list(keyed)) == (str, "str", ["crm-"])


def test_an_item_is_not_judged_by_the_verdict_on_the_one_before(run, paid):
    body = """for each x in a {
        delegate x to A -> risk expecting { fraud: boolean } on_failure { note "Down." }
        alt (risk.fraud) { halt "Fraud." }
        run Pay(amount = x)
    }"""
    answers = iter(['{"fraud": false}'])
    with pytest.raises(RunFailed, match=r"`risk\.fraud` is not set"):
        run(body, ["1", "2"], model=lambda messages: next(answers, "no answer"))
    assert paid == [1]
