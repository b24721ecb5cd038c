import pytest

from ripstop import Ladder, Rung, UsageError
from ripstop.autonomy.calculator import Calculator, History, Listed
from ripstop.autonomy.expressions import Resolver, parse, written
from ripstop.autonomy.ladders import rules_of
from ripstop.testing import answer

DAY = 86400
CASES = [  # the newest first, a day apart
    {"_at": -days * DAY, "amount": amount, "agrees": agrees, "tier": tier}
    for days, (amount, agrees, tier) in enumerate([(10, True, "a"), (20, None, "a"), (30, False, "b"), (40, True, "b")])
]


def value(text, cases=CASES):
    measures = {"large": (["c"], parse("c.amount > 15")), "cap": ((), parse("25"))}
    tree = Resolver(measures, ["amount", "tier"]).resolve(parse(text))
    return Calculator(History(Listed(cases)), 0, {"amount": "30.00", "proposal": "pay"}).value(tree)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("history.span == 3d and history.age == 72h", True),
        ("history.where(large).last(2).sum(amount)", 50),
        ("history.since(1d).count", 2),
        ("history.between(1d, 2d).mean(amount)", 25),
        ("history.rate(agrees).n", 3),
        ("history.rate(agrees) > 66%", True),
        ("history.max(amount) - history.min(amount) + history.median(amount)", 55),
        ("history.quantile(amount, 0.5)", 25),
        ("history.any(not agrees) and not history.all(agrees)", True),
        ("history.by(tier).count", 2),
        ("history.by(tier).min(rate(agrees))", 0.5),
        ("case.amount > cap and large(case) and case.proposal.choice in ['pay', '5%']", True),
        ("abs(-2) * max(1, 3) / 4", 1.5),
        ("not (case.confidence > 0.5)", None),
        ("1 / 0 > 0 or true", True),
        ("history.last(0).rate(agrees).lower95 >= 0", None),
    ],
)
def test_values(text, expected):
    assert value(text) == expected
    assert written(parse(text)) == text


def test_wilson_bounds_are_the_published_ones():
    cases = [{"_at": 0, "agrees": number < 81} for number in range(263)]  # Newcombe 1998, table II
    assert value("history.rate(agrees)", cases)[2:] == pytest.approx((0.2553, 0.3662), abs=5e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case.amonut > 1", "amount"),
        ("history.rate(agrees).lower > 1", "lower95"),
        ("history.last() > 1", "takes 1"),
        ("open('x')", "no function open"),
        ("history.__class__", "not known"),
        ("[x for x in history]", "not part of the language"),
        ("history.count >=", "cannot be read"),
        ("loop > 1", "use itself"),
        ("count(dangerous) > 1", "history.count"),
        ("history.count(dangerous)", "neither true nor false"),
        ("case.amount > 1 and case.amount - 1", "neither true nor false"),
        ("9" * 400 + "% > 1", "cannot be read"),
        ("-" * 4000 + "1", "cannot be read"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_condition_is_refused_where_it_is_declared(text, message):
    ladder = Ladder([Rung("act", "autonomous", escalate=text)], measures={"loop": "loop + loop"})
    with pytest.raises(UsageError, match=message):
        rules_of("refund", ["yes"], ladder, remember=["amount"])


@pytest.mark.parametrize("rule", ["climb", "slip"])
def test_only_escalate_has_a_case(rule):
    ladder = Ladder([Rung("watch", "blind"), Rung("act", "autonomous", **{rule: "amount > 200"})])
    with pytest.raises(UsageError, match="only `escalate`"):
        rules_of("refund", ["yes"], ladder, remember=["amount"])


def test_running_totals_equal_a_count_from_scratch(harness, desk):
    texts = [
        "history.since(2d).sum(amount)",
        "history.last(4).where(reversed).sum(amount)",
        "history.where(amount > 3).last(3).span",
        "history.where(reversed).count",
        "history.count(reversed)",
        "history.age",
    ]
    never = Rung("never", "confirm", climb=[f"{text} < 0" for text in texts])
    desk = harness(
        desk(Ladder([Rung("watch", "blind"), never]), keep_records="5d"), decisions={"refund": answer("reject")}
    )
    for number in range(12):
        desk.run("triage", {"amount": number}, id=f"t{number}")
        if number % 3 == 2:
            desk.client.ladders.reverse("refund", f"t{number - 1}")
        desk.skip("3d" if number == 6 else "13h")
        desk.client.ladders.prune()
        cases = [
            each.facts["values"] | {"_at": (each.at - desk.now).total_seconds(), "reversed": each.reversed}
            for each in desk.client.ladders.entries("refund", "gold")
            if each.kind == "case"
        ]
        (standing,) = desk.client.ladders.standings()
        assert [need["value"] for need in standing.needs] == [value(text, cases) for text in texts]
