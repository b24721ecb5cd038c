import random
import re

import pytest

from ripstop.loom.auditing import from_script
from ripstop.loom.auditing.rules import findings
from ripstop.loom.bundle import compile_bundle, read_bundle
from ripstop.loom.checking import check
from ripstop.loom.checking.names import check_arguments
from ripstop.loom.checking.secrets import lines_to_show
from ripstop.loom.explaining import explain
from ripstop.loom.graphing import draw
from tests.support.scripts import bundle_of

AGENTS = """
agent Writer { model: "m" }
agent Judge { model: "m" output_schema: { verdict: enum["YES", "NO"], sure: boolean, rows: list<{ id: number }> } }
"""


def problems(body, declarations="", steps=("pay", "validate_script")):
    script = compile_bundle(bundle_of(f"workflow Main(topic) {{\n{body}\n}}{AGENTS}{declarations}"))
    return check(script, steps)


def only(body, declarations="", **options):
    [problem] = problems(body, declarations, **options)
    return problem


@pytest.mark.parametrize(
    ("body", "code", "at", "advice"),
    [
        ('delegate "x" to Writter -> a', "unknown-agent", "Writter", "`Writer`"),
        ('broadcast "x" to [Writer, judge] -> a', "unknown-agent", "judge", "`Judge`"),
        ('handoff "x" to {topic} in [Writer, Nobody]', "unknown-agent", "Nobody", "Known: Writer, Judge"),
        ("call Mian() -> a", "unknown-workflow", "Mian", "`Main`"),
        ("run ValidateScrip() -> a", "unknown-task", "ValidateScrip", "`validate_script`"),
        ("use calculater() -> a", "unknown-tool", "calculater", "`calculator`"),
        ("use Notes.erase() -> a", "unknown-server", "Notes", "None is declared"),
        ("decide Refund -> a", "unknown-decision", "Refund", "None is declared"),
        ('parallel { return "x" }', "misplaced", "return", "`set`"),
        ('for each t in topic { alt (t) { return "x" } }', "misplaced", "return", "`for each`"),
        ('run pay() model "m"', "unsupported", '"m"', "Remove it"),
        ('alt (topic > "big") { }', "condition", '"big', "compares numbers"),
        ('set a = 1 alt (topic == "{a}") { }', "condition", "a}", "not filled in"),
        ("alt (topic > 5k) { }", "value", "5k", "no unit"),
        ("run pay(rates = [80%])", "value", "80%", "no unit"),
        ('set _error = "x"', "reserved", "_error", "`error`"),
        ('guardrail (BIAS) { note "x" }', "unknown-guardrail", "BIAS", "`PII`"),
        ('loop until (a == "x") { set a = "x" } on_exhausted { }', "misplaced", "loop", "max N"),
    ],
)
def test_what_cannot_run_is_an_error(body, code, at, advice):
    problem = only(body)
    assert (problem.severity, problem.code, problem.line, problem.column) == ("error", code, 2, body.index(at) + 1)
    assert advice in problem.message


@pytest.mark.parametrize(
    ("body", "code", "at", "advice"),
    [
        ('note "{topc}"', "unset-variable", "topc", "`topic`"),
        ('note "{a}" set a = 1', "unset-variable", "a}", "Line 2 sets it"),
        ('note "{_error}"', "unset-variable", "_error", "`on_failure`"),
        ("for each t in topic { } note t ", "unset-variable", "t ", "Set it first"),
        ('parallel { set a = 1 note "{a}" }', "unset-variable", "a}", "does not run before"),
        ('alt (topic) { set a = 1 } else { note "{a}" }', "unset-variable", "a}", "does not run before"),
        ('alt (topic) { set a = 1 } note "{a}"', "maybe-unset", "a}", "`alt`"),
        ('run pay() -> a on_failure { } note "{a}"', "maybe-unset", "a}", "may fail"),
        ('loop until (topic == "x") max 2 { note "{a}" set a = 1 }', "maybe-unset", "a}", "loop"),
        ('delegate "x" to Judge -> a alt (a.verdict == "yes") { }', "impossible-value", '"yes', "`YES`"),
        ('delegate "x" to Judge -> a alt (a.sure != "no") { }', "impossible-value", '"no', "false, true"),
        ('delegate "x" to Judge -> a note a.verdit', "unknown-field", "a.", "`verdict`"),
        ('delegate "x" to Judge -> a for each r in a.rows { note r.name }', "unknown-field", "r.", "Known: id"),
        ('delegate "x" to Writer -> a note a.title', "no-schema", "a.", "expecting { title"),
        ('loop until (a == "x") { set a = "x" }', "unbounded-loop", "loop", "max N"),
        ('loop until (a != "x") max 2 { set a = "x" }', "unreachable", "a !", "never runs"),
        ('alt (topic) { halt "a" } else { return } note "b"', "unreachable", "note", "always ends"),
        ("parallel { set a = 1 set a = 2 }", "race", "a = 2", "own variable"),
        ("parallel for each t in topic { run pay() -> a }", "race", "a }", "a[_index]"),
        ("alt (topic > limit) { }", "unset-variable", "limit", "Set it first"),
        ("alt (topic == a) { } set a = 1", "unset-variable", "a)", "does not run before"),
        ("run pay() -> a on_failure { } alt (a.fraud) { }", "maybe-unset", "a.", "may fail"),
        ('run pay() -> a on_failure { } alt (a.risk == "high") { }', "maybe-unset", "a.", "may fail"),
        ("run pay() -> a alt (a) { }", "wrong-type", "a)", "`a.value`"),
        ('run pay() -> a alt (a == "ok") { }', "wrong-type", "a =", "`a.outcome`"),
        ('delegate "x" to Judge -> a alt (a.verdict) { }', "wrong-type", "a.", "never true or false"),
        ('delegate "x" to Judge -> a alt (a.rows > 2) { }', "wrong-type", "a.", "never a number"),
        ('delegate "x" to Judge -> a for each r in a { }', "wrong-type", "a {", "never a list"),
        ("alt (topic.error != null) { }", "constant-condition", "null", '`""`'),
        ("alt (topic) { call Main(topic = topic) }", "recursion", "Main", "calls itself"),
    ],
)
def test_what_can_run_but_looks_wrong_is_a_warning(body, code, at, advice):
    problem = only(body)
    assert (problem.severity, problem.code, problem.line, problem.column) == ("warning", code, 2, body.rindex(at) + 1)
    assert advice in problem.message


@pytest.mark.parametrize(
    "body",
    [
        "alt (topic) { set a = 1 } else { set a = 2 } note a",
        'alt (topic) { set a = 1 } else { halt "no" } note a',
        'alt (topic) { set a = 1 } alt (a == "1") { note a }',
        'run ValidateScript(ok = true) -> a on_failure { set a = "{_error}" } note a',
        'loop until (a.verdict == "YES") max 3 { delegate "{_loopRound}" to Judge -> a } note a.rows',
        'delegate "x" to Writer -> a expecting { n: number } note a.n',
        'delegate "x" to Judge -> a note "{a.rows.0.id} {_budget.spent} { not a name }"',
        'delegate "x" to Writer -> {topic} note anything',
        "parallel { set a = 1 set b = 2 } note a note b",
        "parallel for each t in topic { run pay() -> out[_index] } note out",
        'parallel { halt "a" note "b" }',
        "set limit = 2 alt (topic > limit) { } alt (topic == limit) { } alt (topic == open) { }",
        'delegate "x" to Judge -> a alt (a.sure) { } for each t in topic { alt (a.verdict == t) { } }',
        "run pay() -> a on_failure { } alt (a is ok) { note a.value }",
        "loop until (a.value != topic) max 3 { run pay() -> a }",
    ],
)
def test_a_sound_workflow_has_no_problem(body):
    assert problems(body) == []


def test_a_called_workflow_reads_the_variables_of_its_callers():
    chain = 'workflow Middle() { call Inner() } workflow Inner() { note "{a}" }'
    assert problems("set a = 1 call Middle()", chain) == []
    assert only("call Middle() set a = 1", chain).code == "unset-variable"


def test_a_call_that_binds_nothing_is_reported():
    assert only("call Screen() -> risk", "workflow Screen() { run pay() -> risk }").code == "no-result"
    assert problems("call Screen() -> risk", "workflow Screen() { run pay() -> result }") == []


def test_the_arguments_of_a_call_are_checked():
    missing, unknown = problems("call Helper(titel = topic)", "workflow Helper(title) { note title }")
    assert (missing.code, unknown.code) == ("missing-argument", "unknown-argument")
    assert "`title`" in unknown.message


def test_without_the_python_code_a_task_is_only_a_warning():
    assert only("run Pay() run Pay()", steps=None).severity == "warning"
    assert only('note "x"', 'agent B { model: "m" tools: [Find] }', steps=None).severity == "warning"
    assert only('note "x"', 'agent B { model: "m" tools: [Find] }').severity == "error"


def test_the_arguments_of_a_task_are_checked_against_its_signature():
    script = compile_bundle(bundle_of("workflow Main(a) { run Pay(amout = a) run Pay() run Pay(amount = a) }"))
    found = check_arguments(script, {"pay": lambda amount, note="": None})
    assert [problem.code for problem in found] == ["unknown-argument", "missing-argument"]


def test_names_in_ladders_and_decisions_are_checked():
    declarations = """
    ladder Steps { rung watch { mode: blnd }
      rung act { mode: autonomous climb when history.rate(agres).lower59 > 0.9 slip to wach when history.count > 1 } }
    decision Refund { proposed by: Judg choices: pay, deny dangerous mistake: propose pey, person decides deny
      remember: topic: txt ladder: Steps ceiling: top when the agent changes: keep the trust }
    """
    found = problems('decide Refund -> a note a_level alt (a == "paid") { }', declarations)
    unknown = ("mode", "measure", "member", "rung", "agent", "choice", "type", "rung")
    assert sorted(each.code for each in found) == sorted(
        ["impossible-value", "misplaced", *(f"unknown-{kind}" for kind in unknown)]
    )


def test_names_are_not_doubted_when_some_text_could_not_be_read():
    assert {each.code for each in problems("delegate x to Lost -> a", "agent ! Lost { }")} == {"syntax"}


@pytest.mark.parametrize(
    "line",
    [
        'tool T { use: serpapi api_key: "hunter2" colour: red }',
        "tool T { use: serpapi api_key: hunter2 }",
        'tool T { use: webhook url: "https://example.com/hook/hunter2" }',
        'tool T { use: sql url: "jdbc:postgresql://db/x?password=hunter2" }',
        'tool T { use: http base_url: "https://me:hunter2@example.com" }',
        'tool T { use: http base_url: "https://example.com" "header.X-Token-Of-Mine": "hunter2" }',
        'tool T { use: serpapi api_key = "hunter2" }',
        'tool T { use: serpapi api_key: "hunter2 }',
        'tool T { use: serpapi api_key "hunter2" }',
        'tool T { use: serpapi api_key: "a\nhunter2" colour: red }',
        "// sk-hunter2hunter2hunter2hunter2",
    ],
)
def test_a_secret_is_in_no_message_and_no_shown_line(line):
    found = check(compile_bundle(bundle_of(line)))
    assert found
    assert "hunter2" not in str([found, lines_to_show(line, found)])


def test_public_scripts_get_errors_only_for_what_they_lack(shared):
    paths = sorted((shared / "loom").rglob("*.loom"))
    errors = {
        (path.name, problem.code)
        for path in paths
        for problem in check(compile_bundle(read_bundle(path)))
        if problem.severity == "error" and problem.code != "unsupported"
    }
    assert len(paths) > 40
    assert errors <= {("laptop-doctor.loom", "prompt"), ("refund-ladder.loom", "unknown-agent")}


def test_no_garbled_script_breaks_a_tool(shared):
    dice = random.Random(0)
    for path in sorted((shared / "loom").rglob("*.loom")) * 3:
        words = re.findall(r'//.*|"(?:[^"\\]|\\.)*"|[\w.]+|\s+|.', path.read_text())
        values = [index for index, word in enumerate(words) if re.match(r'[\w"]', word)]
        for _ in range(2):
            words[dice.choice(values)] = words[dice.choice(values)]
        script = compile_bundle(bundle_of(text := "".join(words)))
        assert len(lines_to_show(text, check(script))) == text.count("\n") + 1
        if script.complete:
            draw(script.workflows.values())
            findings(subject := from_script.describe(script, {}))
            assert explain(script, subject)


@pytest.mark.parametrize(
    "measured", ["where(blind).mean(confidence)", "count(proposal == verdict)", "by(topic).min(rate(agrees))"]
)
def test_a_ladder_may_use_every_name_that_a_run_knows(measured):
    declarations = f"""
    ladder L {{ rung low {{ mode: blind }} rung high {{ mode: confirm climb when history.{measured} > 0.5 }} }}
    decision D {{ proposed by: Writer choices: yes, no group cases by: topic ladder: L }}"""
    assert problems("decide D -> result", declarations) == []


def test_explain_says_that_a_budget_with_a_window_is_one_runs():
    script = compile_bundle(bundle_of("budget { calls: 5 per day }" + AGENTS))
    assert "  A run may use 5 calls per day. At the limit, it stops." in explain(
        script, from_script.describe(script, {})
    )
