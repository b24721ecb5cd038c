"""Text becomes the right tree, or problems that say where and why."""

import pytest

from ripstop.loom.syntax import tree
from ripstop.loom.syntax.parser import parse
from ripstop.loom.syntax.values import Apply, Member, Name, Number, Operation


def clean(text):
    parsed = parse(text)
    assert parsed.problems == ()
    return parsed.declarations


def body(text):
    return clean(f"workflow W {{\n{text}\n}}")[0].body


def places(text):
    return [(problem.line, problem.column, problem.code) for problem in parse(text).problems]


def shown(node):
    match node:
        case Operation():
            return f"({node.operator} {' '.join(map(shown, node.operands))})"
        case Member():
            return f"{shown(node.owner)}.{node.name.text}"
        case Apply():
            return f"{shown(node.function)}[{' '.join(map(shown, node.arguments))}]"
        case Number():
            return f"{node.value}{node.unit}"
    return node.text


@pytest.mark.parametrize(
    "clauses",
    [
        "-> v expecting list<string> retry 2 backoff 500ms timeout 2 m budget 9 calls on_failure { }",
        "on_failure { } budget 9 calls timeout 120 retry 2; backoff 0.5s expecting list<string> -> v",
    ],
)
def test_clauses_come_in_any_order(clauses):
    (step,) = body(f"delegate task -> A {clauses}")
    assert (step.payload.text, step.target.name.text, step.destination.name.text) == ("task", "A", "v")
    assert (step.retry, step.backoff, step.timeout, step.on_failure) == (2, 0.5, 120, ())
    assert (step.expecting.item.kind, step.caps[0].kind, step.caps[0].amount.value) == ("string", "calls", 9)


def test_data_chooses_agents_and_destinations():
    first, second = body('delegate "x" to {t.who} in [A, B,] -> out[t.key]  delegate "x" to {who} -> {where}')
    assert (first.target.from_data, [name.text for name in first.target.among]) == (True, ["A", "B"])
    assert (first.destination.key.text, first.destination.from_data) == ("t.key", False)
    assert (second.target.among, second.destination.from_data) == (None, True)


@pytest.mark.parametrize(
    "word", ["audit", "note", "to", "in", "max", "report", "check", "retry", "string", "number", "s", "is"]
)
def test_a_keyword_may_name_a_variable(word):
    statements = body(
        f"""delegate {word} to A -> {word} expecting {{ {word}: string }}
        run T({word} = {word}) -> {word}
        alt ({word} == {word}) {{ set {word} = {word} }}
        for each {word} in {word} {{ note {word} }}
        return {word}"""
    )
    assert sum(isinstance(node, Name) and node.text == word for node in tree.walk(*statements)) == 14


def test_text_has_escapes_and_placeholders_with_positions():
    (note,) = body('note "a\\n\\t\\"\\\\n \\d {one}\n  { no } {two.0}"')
    assert note.text.value == 'a\n\t"\\n \\d {one}\n  { no } {two.0}'
    assert [(n.text, n.line, n.column) for n in note.text.placeholders()] == [("one", 2, 22), ("two.0", 3, 11)]


def test_options_stay_open_and_ordered():
    (agent,) = clean('agent A { z: -1.5; "a b": 64 KB, z: [x, "y"] budget: { tokens: 5 per day s: 1 } knowledge { } }')
    first, size, _, budget, _ = agent.options.entries
    assert [option.name.text for option in agent.options.entries] == ["z", "a b", "z", "budget", "knowledge"]
    assert (first.value.value, size.value.unit, len(agent.options.get("z").items)) == (-1.5, "kb", 2)
    assert [(option.name.text, option.per and option.per.text) for option in budget.value.entries] == [
        ("tokens", "day"),
        ("s", None),
    ]


def test_expressions_bind_as_in_arithmetic():
    (measure,) = clean("measure m(c) = not a or b and -h.last(7d).rate(f).low * 2 + 1 - x >= 90%")
    expected = "(or (not a) (and b (>= (- (+ (* (- h.last[7d].rate[f].low) 2) 1) x) 90%)))"
    assert shown(measure.expression) == expected


def test_commas_may_part_the_clauses_of_rungs_and_decisions():
    ladder, decision = clean(
        """ladder L { rung a { mode: confirm, slip to b when x, y, climb when z, sample 5% blind, },
        climbing is automatic }
        decision D { choices: ask, trust, remember: task: text, b, ask: desk;
        ladder: L(n: 1), keep records for: 9 days }"""
    )
    assert [(rule.kind, len(rule.conditions)) for rule in ladder.rungs[0].rules] == [("slip", 2), ("climb", 1)]
    assert (ladder.rungs[0].sample.value, ladder.climbing) == (5, "automatic")
    assert [name.text for name in decision.choices] == ["ask", "trust"]
    assert [kept.name.text for kept in decision.remember] == ["task", "b"]
    assert (decision.ask.text, decision.bindings[0].name.text, decision.keep_records.seconds) == ("desk", "n", 777600)


def test_walk_goes_in_written_order():
    statements = body('run T(a = b) on_failure { note c } -> d  observe "e" { f, g }')
    assert [node.text for node in tree.walk(*statements) if isinstance(node, Name)] == list("Tabcdfg")


@pytest.mark.parametrize(
    ("line", "column", "says"),
    [
        ("# why", 1, "starts with `//`"),
        ("/* why */", 1, "starts with `//`"),
        ("alt (a == 1 && b == 2) { }", 13, "one comparison"),
        ("alt (a or b) { }", 8, "one comparison"),
        ('alt (a = "x") { note "y" }', 8, "`==`"),
        ("alt a == 1 { }", 5, "parentheses"),
        ("alt (a) { } else alt (b) { }", 18, "no `else alt`"),
        ('delgate "x" to A -> v', 1, "Did you mean `delegate`?"),
        ('delegate "x" to A -> v on_falure { }', 24, "Did you mean `on_failure`?"),
        ('delegate "x" to A -> v expecting { a: strng }', 39, "Did you mean `string`?"),
        ("if (a) { }", 1, "Did you mean `alt`?"),
        ("note \u201chello\u201d", 6, "curly"),
        ("note 'hello'", 6, "double quotes"),
        ('note "hello', 6, "no closing quote"),
        ('delegate "x" to A', 1, "needs `-> name`"),
        ('delegate "x" to A => v', 19, "`->`"),
        ('delegate "x" A -> v', 14, "Expected `->` or `to`, but found a name."),
        ("run T(a: 1) -> v", 8, "Write `=`"),
        ("run T() -> v budget 5 tokens", 14, "`run` takes no `budget`"),
        ("run T() retry 1 retry 2", 17, "twice"),
        ("run T() retry 1.5", 15, "whole number"),
        ("sleep 5kb", 7, "length of time"),
        ("set a.b = 1", 5, "dot"),
        ('note "caf\u00e9" set caf\u00e9 = 1', 20, "ASCII letters"),
        ("\x1b", 1, "U+001B"),
    ],
)
def test_a_slip_is_named_once_and_parsing_goes_on(line, column, says):
    parsed = parse(f'workflow W {{\nnote "before"\n{line}\nnote "after"\n}}\nagent A {{ }}')
    (problem,) = parsed.problems
    assert (problem.line, problem.column, problem.code) == (3, column, "syntax")
    assert says in problem.message
    statements = parsed.declarations[0].body
    assert (statements[0].text.value, statements[-1].text.value, len(parsed.declarations)) == ("before", "after", 2)


def test_errors_in_several_declarations_are_all_reported():
    text = 'agnet A { }\nagent B {\n  model = "m"\n  x: 1\n}\n}\nmeasure m(c) = a && b\nworkflow W { note }'
    assert [line for line, _, _ in places(text)] == [1, 3, 6, 7, 8]


@pytest.mark.parametrize("next_text", ["Role", "# Role", "{role}", "<role>", ""])
def test_an_unclosed_text_is_blamed_on_its_own_line(next_text):
    assert places(f'agent A {{\n  model: "m\n  system: "{next_text}"\n}}') == [(2, 10, "syntax")]


def test_an_unclosed_brace_is_found_by_its_indentation():
    text = 'workflow W {\n  alt (a) {\n    note "x"\n}\nagent A { }'
    assert places(text) == [(2, 11, "syntax")]
    assert [node.name.text for node in parse(text).declarations] == ["W", "A"]


@pytest.mark.parametrize(
    "written",
    ['key "hunter2x"', 'key: "hunter2x', "key: 'hunter2x'", "key = hunter2x", "key: a-1 hunter2x", "# hunter2x"],
)
def test_a_problem_never_quotes_what_may_be_a_secret(written):
    problems = parse(f"tool T {{\n{written}\n}}").problems
    assert problems
    assert "hunter2x" not in str(problems)


def test_unsupported_constructs_are_named_whatever_they_hold():
    text = """evaluator E { a | b ? { # don't
        workflow } }
    shared_prompt: prompt "house"
    agent A { skills: ["x"] model: "m" voice { @ } }
    decision D { trust { it's 5% && so } ask: desk }
    workflow W {
        start Child(a = 1,
            note = 2) -> handle
            on_failure { ??? }
        wait handle
        delegate "x" to A attach [photo] -> seen
        run T() -> r on_stopped { ! }
        checkpoint here starting with tries = 1
        note "after"
    }"""
    parsed = parse(text)
    assert {problem.code for problem in parsed.problems} == {"unsupported"}
    assert [(problem.line, problem.message.split("`")[1]) for problem in parsed.problems] == [
        *[(1, "evaluator"), (3, "shared_prompt"), (4, "skills"), (4, "voice"), (5, "trust"), (7, "start")],
        *[(10, "wait"), (11, "attach"), (12, "on_stopped"), (13, "checkpoint")],
    ]
    _, _, agent, decision, workflow = parsed.declarations
    assert (agent.options.get("model").value, decision.ask.text, workflow.body[-1].text.value) == ("m", "desk", "after")
    refused = [node for node in workflow.body if isinstance(node, tree.Unsupported)]
    assert [name.text for node in refused for name in node.binds] == ["handle", "seen", "tries"]


@pytest.mark.parametrize(
    "text",
    [
        "workflow W {" + "parallel {" * 2000 + "}" * 2001,
        "measure m(c) = " + "-" * 2000 + "1",
        "measure m(c) = 1" + " + 1" * 2000,
        "measure m(c) = c" + ".c" * 2000,
        "agent A { output_schema: " + "list<" * 2000 + "string" + ">" * 2000 + "}",
        "workflow W { return " + "[" * 2000 + "]" * 2000 + "}",
        "budget { tokens: " + "9" * 5000 + "}",
        " " * 1_000_001,
        "# note\n" * 500,
    ],
    ids=lambda text: text[:24],
)
def test_limits_are_reported(text):
    assert "limit" in {code for _, _, code in places(text)}
