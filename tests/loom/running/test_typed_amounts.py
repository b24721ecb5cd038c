"""An amount such as 1.200 is refused where a person types it, and is exact where a program gives it."""

from decimal import Decimal

import pytest

from ripstop.cli.run_arguments import Changes, start_or_find
from ripstop.errors import InvalidValue
from ripstop.kernel.steps import Step


def pay(amount: Decimal, invoice: str = "") -> Decimal:
    return amount


@pytest.fixture
def type_in(loaded, tmp_path, monkeypatch):
    """Starts a run as `ripstop run --input a=TEXT` does."""
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", f"sqlite:///{tmp_path / 'journal.db'}")

    def type_in(body, text):
        app = loaded(f"workflow Main(a) {{ {body} }} workflow Big(n) {{ alt (n > 200) {{ }} }}", Step(pay))
        return start_or_find(app, None, {"a": text}, {}, Changes())[0]

    return type_in


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("alt (a > 200) { }", "1.200"),
        ("alt (a == 1200) { }", "1,200"),
        ("set n = 5  loop until (n >= a) max 1 { }", "1.200"),
        ('set b = "{a}"  call Big(n = b)', "1.200"),
        ("run Pay(amount = a)", "1.200"),
        ("use Pay(amount = a.total)", '{"total": "1.200"}'),
        ("set b = a  set b = b.next  alt (b.total > 200) { }", '{"total": 1.200}'),
    ],
)
def test_an_input_that_may_be_two_amounts_is_refused(type_in, body, text):
    with pytest.raises(InvalidValue, match=r"Write 1200 or 1\.2\."):
        type_in(body, text)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("alt (a > 200) { }", "1.2000"),
        ("alt (a.rate > 2) { }", '{"rate": 3.141, "id": "1.200"}'),
        ('alt (a == "1.200") { run Pay(amount = 5, invoice = a) }', "1.200"),
    ],
)
def test_text_and_clear_amounts_are_taken_as_typed(type_in, body, text):
    assert type_in(body, text).info().inputs == {"a": text}


def test_a_decimal_from_a_program_is_exact(harness):
    script = "workflow Main(a) { run Pay(amount = a) -> r  alt (a < 2) { alt (r.value < 2) { return r.value } } }"
    assert harness(script, Step(pay)).run("Main", {"a": Decimal("1.200")}) == "1.200"


@pytest.mark.parametrize(("format", "paid"), [(1, "1.200"), (2, "1200")])
def test_a_person_is_asked_again(harness, monkeypatch, format, paid):
    monkeypatch.setattr("ripstop.journal.lifecycle.runs.FORMAT", format)
    script = 'workflow Main() { human_prompt "How much?" -> a  run Pay(amount = a) -> r  return r.value }'
    run = (world := harness(script, Step(pay))).start("Main")
    world.work()
    world.client.answer(world.client.approvals()[0].id, "1.200", by="ana")
    world.work()
    if format > 1:
        (again,) = world.client.approvals()
        assert "Write 1200 or 1.2" in again.question
        world.client.answer(again.id, "1200", by="ana")
    assert run.result() == paid
