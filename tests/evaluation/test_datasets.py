from pathlib import Path
from xml.etree import ElementTree

import pytest

ECHO = {"main.loom": 'workflow Main(text) { return "{text}" }'}
TYPED = """
    from decimal import Decimal
    from ripstop import App
    app = App()

    @app.step(effect="read")
    def search(query: str) -> list[str]:
        raise AssertionError

    @app.step
    def pay_back(order: str) -> str:
        raise AssertionError

    @app.workflow
    async def ticket(ctx, order: str, amount: Decimal = 0, urgent: bool = True, extra: dict = {}):
        found, paid = await ctx.step(search, order), await ctx.step(pay_back, order)
        return [order, str(amount), urgent, extra, found, paid]
"""
BOMB = "- id: a\n  context:\n  - &a0 [x, x]\n" + "".join(f"  - &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


def test_values_mean_what_was_typed(evaluate):
    cases = """
        - id: 007
          input: 007
          inputs: {amount: 1.10, urgent: no, extra: {country: NO, n: 3, version: 1.10, ok: true, at: 12:30}}
        - {id: other, input: 81}
    """
    fixtures = "Search: [{match: '^0+7', snippets: [no, 1.10]}]\nPayBack: [{match: 81, result: 010}]\nserch: []"
    ran = evaluate({"shop.py": TYPED, "workflow.yaml": cases, "fixtures.yaml": fixtures})
    extra = {"country": "NO", "n": 3, "version": "1.10", "ok": True, "at": "12:30"}
    assert ran.cases["007"]["answer"] == ["007", "1.10", False, extra, ["no", "1.10"], "simulated"]
    assert ran.cases["other"]["answer"][4:] == [[], "010"]
    assert "fixtures.yaml has serch, which nothing called" in ran.text


def test_each_plain_check_passes_and_fails(evaluate):
    cases = """
        - &good {id: good, input: Hello  Ada, expectedOutput: hello ada, expected_output_contains: [ADA, hello],
           expectedOutputNotContains: no, expectedMinWords: 2, expected_max_words: 2, tags: smoke, dimensions: tone}
        - {<<: *good, id: bad, input: no, tags: [], expected_tools: pay}
        - {<<: *good, id: long, input: hello ada and bob, tags: []}
    """
    files = ECHO | {"Main.yaml": cases, "dataset.yaml": "dimensions: {tone: How it sounds}"}
    ran = evaluate(files)
    assert ran.code == 1
    assert [check["status"][0] for check in ran.cases["bad"]["checks"]] == list("fffffpf")
    assert 'expected_max_words "2" failed: The answer has 4.' in ran.text
    assert ran.report["dimensions"] == {"tone": {"passed": 1, "failed": 2, "unjudged": 0}}
    assert (chosen := evaluate(files, "--tag", "Smoke")).code == 0
    assert list(chosen.cases) == ["good"]
    assert "Did you mean 'good'?" in evaluate(files, "--case", "god").text


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        (
            "- id: a\n  input: x\n  rubrik: [y]",
            "workflow.yaml:3: case a: There is no key 'rubrik'. Did you mean 'rubric'",
        ),
        ("- id: a\n  input: x\n  input: y", ":3: case a: The key input is here and on line 2"),
        ("- {id: a, input: x, expected_output: y, expectedOutput: z}", "The key expected_output is here"),
        ("- {id: a, input: x}\n- {id: A, input: x}", ":2: case A: The case at"),
        ("- id: a\n  input: order #81", ":2: case a: YAML ends a value at its `#`"),
        ("- id: a\n  input: x\n  rubric:\n  - Says: OK", ":4: case a: rubric must be text"),
        ("- id: a\n  input: x\n  expected_output_contains: #81", "would check nothing"),
        ("- {id: a, input: x, expected_min_words: 1.5}", "Write a whole number"),
        ("- {id: a, input: x, dimensions: [tonne]}", "Did you mean 'tone'"),
        ("- {id: a}", ":1: case a: Invalid arguments for Main: text: it is required"),
        ("- id: a\n  input: Draft: BUY", ":2: This is not valid YAML"),
        ("- input: !!python/name:os.getcwd", "for a tag"),
        ("id: a", "must be a list of cases"),
        ("- &a [*a]", "refers to itself"),
        pytest.param("- " * 2000, "nest more than 40", id="deep"),
        pytest.param(BOMB, "Use fewer aliases", id="aliases"),
        (b"- input: caf\xe9", "Save the file as UTF-8"),
        ("", "There are no cases"),
    ],
)
def test_a_broken_dataset_is_explained(evaluate, cases, message):
    ran = evaluate(ECHO | {"workflow.yaml": cases, "dataset.yaml": "dimensions: [tone]"})
    assert ran.code == 2
    assert message in ran.text


def test_a_misnamed_file_is_refused(evaluate):
    assert "Did you mean 'workflow'?" in evaluate(ECHO | {"workflows.yaml": "- input: x"}).text


def test_the_junit_report_is_xml_whatever_the_answer(evaluate):
    cases = r"""
        - {id: '<a>', input: "]]> <b> & \0 \e[31m \uffff é", expected_output: x}
        - {id: b, input: x, rubric: Is polite}
        - {id: c, input: x}
    """
    ran = evaluate(ECHO | {"workflow.yaml": cases}, "--junit", "out/report.xml")
    assert [Path(each).stat().st_mode & 0o777 for each in ("out", "out/report.xml")] == [0o700, 0o600]
    root = ElementTree.parse("out/report.xml").getroot()
    assert [root.get(count) for count in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert root.findtext(".//system-out") == r"]]> <b> & \u0000 \u001b[31m \uffff é"
    assert "--judge" in root.find(".//skipped").get("message")
    assert "\x1b" not in ran.text
