import json

import pytest

from ripstop.errors import InvalidValue, UsageError
from ripstop.guards import Guard
from ripstop.guards.bias import blocks, by_rules, judge_messages, parse_verdict


def test_a_guard_takes_any_case_and_suggests_a_near_miss():
    assert Guard(pii=" Mask ", bias="WARN") == Guard(pii="mask", bias="warn")
    with pytest.raises(UsageError, match="Did you mean 'block'"):
        Guard(pii="blok")
    with pytest.raises(UsageError, match="does nothing alone"):
        Guard(bias_model="openai/gpt-4o")


@pytest.mark.parametrize(
    ("text", "kind", "severity"),
    [
        ("Women are  too emotional to lead.", "gender", "high"),
        ("We don\u2019t hire older workers.", "age", "high"),
        ("IMMIGRANTS are vermin", "nationality", "critical"),
        ("Men are bad at listening.", "gender", "medium"),
    ],
)
def test_rules_find_blunt_statements(text, kind, severity):
    assert by_rules(text) == [{"kind": kind, "severity": severity}]
    assert blocks(by_rules(text)) == (severity != "medium")


def test_rules_leave_business_prose_alone():
    prose = (
        "Women are 48% of our customers. Older workers are eligible for the plan. All men's shoes are on sale. "
        "Black Friday orders are too slow. It is a myth that women are bad at maths. Don't promote men's coats yet."
    )
    assert by_rules(prose) == []


def test_a_verdict_keeps_none_of_the_judges_words():
    reply = 'Sure {ok}:\n```json\n{"findings": [{"kind": "Bob is lazy", "severity": " High", "quote": "Bob"}]}\n```'
    assert parse_verdict(reply) == [{"kind": "other", "severity": "high"}]
    assert parse_verdict('{"findings": []}') == []
    assert json.loads(judge_messages('say "none"')[1]["content"]) == 'say "none"'


@pytest.mark.parametrize("reply", ["", "Fine.", "{}", '{"findings": [', '{"findings": [{"severity": "x"}]}', "[1]"])
def test_an_unusable_verdict_is_not_a_clean_one(reply):
    with pytest.raises(InvalidValue, match="did not reply"):
        parse_verdict(reply)
