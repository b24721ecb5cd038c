from datetime import UTC, datetime

import pytest

from ripstop import NotDone
from ripstop.tools import Calculator, Clock, Text
from tests.support.toolkits import gated, use

calculator, clock, text = Calculator(), Clock(zone="Europe/Paris"), Text()


def test_none_needs_approval():
    assert gated(calculator) == gated(clock) == gated(text) == set()


@pytest.mark.parametrize(
    ("expression", "result", "exact"),
    [
        ("0.1 + 0.2", "0.3", True),
        ("0.1 + 0.2 == 0.3", True, True),
        ("12345678901234567890.01 \u00d7 3", "37037036703703703670.03", True),
        ("ROUND(2.675, 2)", "2.68", True),
        ("round_even(2.665, 2)", "2.66", True),
        ("round(-0.001, 2)", "0.00", True),
        ("round(100 / 3, 2)", "33.33", False),
        ("1 / 3 * 3", "1", False),
        ("1 + 2^100\n", str(1 + 2**100), True),
        ("-7 // 2 * 10 + -7 % 2", "-39", True),
        ("factorial(25)", "15511210043330985984000000", True),
        ("sqrt(2)", "1.414213562373095048801688724", False),
        ("log(8, 2)", "3", False),
        ("sin(pi / 2)", "1", False),
        ("10 ** 100 / 3", "3.333333333333333333333333333E+99", False),
        ("mean(1.10, 2.20)", "1.65", True),
        ("pstdev([2, 4, 4, 4, 5, 5, 7, 9])", "2", True),
        ("median([3, 1, 2]) + count([1, 1])", "4", True),
        ("percentile([9, 3, 5], 90)", "8.2", True),
    ],
)
def test_calculations(expression, result, exact):
    assert use(calculator, "calculator", expression=expression) == {"result": result, "exact": exact}


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        *((each, "too large") for each in ("10**200000", "9**9**9**9", "factorial(1e9)", "1e-9999", "exp(1e9)")),
        *((each, "plain numbers") for each in ("", "$5", "1,250.50 * 2", "max(1,000)", "'a' * 9", "x = 1", "1; 2")),
        *((each, "plain numbers") for each in ("(1).real", "1 << 9", "[1]", "2j", "x", "sum", "lambda: 1", "1 +")),
        *((each, "wrong arguments") for each in ("[1] * 9", "mean([])", "stdev([1])", "sqrt()", "sum([[1]])")),
        *((each, "no real value") for each in ("sqrt(-1)", "ln(0)", "round(1, 900)", "0 ** -1")),
        *((each, "percent signs") for each in ("200 * 15% + 3", "1 # one\n+ 2")),
        ("1 / 0", "by zero"),
        ("1 % 0", "by zero"),
        ("sqr(4)", "Did you mean 'sqrt'"),
        pytest.param("-" * 9000 + "1", "too deeply", id="deep"),
        pytest.param("1" * 30_000, "20000", id="long"),
    ],
)
def test_bad_calculations(expression, why):
    with pytest.raises(NotDone, match=why):
        use(calculator, "calculator", expression=expression)


def test_times():
    now = datetime.fromisoformat(use(clock, "clock_now", zone="asia/tokyo")["time"])
    assert now.utcoffset().seconds == 9 * 3600 and abs(now - datetime.now(UTC)).seconds < 60
    assert use(clock, "clock_zones", search="New York") == ["America/New_York"]
    assert use(clock, "clock_convert", time="2030-07-01 02:00", to_zone="America/New_York") == {
        "time": "2030-06-30T20:00:00-04:00",
        "zone": "America/New_York",
        "weekday": "Sunday",
    }
    assert use(clock, "clock_difference", start="2030-03-31", end="2030-04-01")["hours"] == 23


@pytest.mark.parametrize(
    ("time", "amount", "result"),
    [
        ("2032-01-31", {"months": 1}, "2032-02-29T00:00:00+01:00"),
        ("2030-01-15", {"months": -1, "years": -1}, "2028-12-15T00:00:00+01:00"),
        ("2030-03-30T12:00", {"days": 1}, "2030-03-31T12:00:00+02:00"),
        ("2030-03-30T12:00", {"hours": 24}, "2030-03-31T13:00:00+02:00"),
        ("2030-10-27T01:30Z", {"minutes": 1}, "2030-10-27T02:31:00+01:00"),
    ],
)
def test_adding_to_a_time(time, amount, result):
    assert use(clock, "clock_add", time=time, **amount)["time"] == result


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"time": "01/02/2030"}, "not a time"),
        ({"time": "2030-10-27T02:30"}, "twice or never"),
        ({"time": "now", "zone": "Tokyo"}, "Asia/Tokyo"),
        ({"time": "now", "zone": "../x"}, "no time zone"),
        ({"time": "now", "hours": "nan"}, "finite"),
        ({"time": "now", "years": 9000}, "9999"),
        ({"time": "now", "hours": 1e300}, "9999"),
    ],
)
def test_bad_times(arguments, why):
    with pytest.raises(NotDone, match=why):
        use(clock, "clock_add", **arguments)


def test_text():
    assert use(text, "text_count", text="a b\r\né\r\n") == {"characters": 8, "words": 3, "lines": 2}
    assert use(text, "text_find", text="aa\nA+a+", search="a+") == {"count": 2, "lines": [{"line": 2, "text": "A+a+"}]}
    assert use(text, "text_replace", text="a.b", old=".", new=r"\1") == r"a\1b"
    assert use(text, "text_sort", text="b\nC\na\nb", unique=True) == "a\nb\nC"
    assert use(text, "text_encode", text="abc", format="sha256").startswith("ba7816bf")
    assert use(text, "text_json", text='\ufeff[{"n": 2}, {"n": 5}]', filter="map(.n) | max") == 5
    for format in ("base64", "hex", "url"):
        encoded = use(text, "text_encode", text="é ???>>>/", format=format)
        assert use(text, "text_decode", text=encoded.rstrip("="), format=format) == "é ???>>>/"


@pytest.mark.parametrize(
    ("tool", "arguments", "why"),
    [
        ("replace", {"text": "a" * 2000, "old": "a", "new": "b" * 2000}, "past the limit"),
        ("decode", {"text": "!!", "format": "base64"}, "base64"),
        ("json", {"text": "{'a': 1}"}, "not valid JSON"),
        ("json", {"text": "[" * 100_000}, "not valid JSON"),
        ("json", {"text": "1", "filter": ".["}, "not a valid jq filter"),
        ("json", {"text": "1", "filter": "env"}, "cannot read the environment"),
    ],
)
def test_bad_text(tool, arguments, why):
    with pytest.raises(NotDone, match=why):
        use(text, f"text_{tool}", **arguments)
