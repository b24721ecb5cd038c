"""What a person types is read in one way by --input, --edit and the console's forms, or refused with the cause."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, Field

from ripstop import InvalidValue
from ripstop.base.typed.epochs import refuse_numbers_as_dates
from ripstop.base.typed.values import read_for_worker, read_untyped
from ripstop.cli import values
from ripstop.client.input_validation import fit
from ripstop.kernel.shapes import Shape
from ripstop.kernel.signatures import Signature
from ripstop.web.console import fields
from ripstop.web.console.controls import NOTHING, control_for


class Speed(Enum):
    SLOW = "slow"
    NONE = "none"


class Invoice(BaseModel):
    total: Decimal
    due: date | None = Field(None, alias="dueOn")


@dataclass
class Visit:
    at: datetime


def signature_of(annotation):
    def flow(value: annotation): ...

    return Signature(flow, "flow")


def by_input(text, signature):
    return values.read_inputs({"value": text}, signature)


def by_edit(text, signature):
    schema = signature.schema(["value"])
    return fit(values.read_members({"value": text}, schema), schema, "The edit")


def by_form(text, signature):
    schema = signature.schema(["value"])
    control = control_for("it", "value", schema["properties"]["value"], schema, NOTHING)
    return fit({"value": control.value({"it": text, "it.zone": "none"})}, schema, "The edit")


@pytest.fixture(params=[by_input, by_edit, by_form])
def typed(request):
    def read(annotation, text):
        signature = signature_of(annotation)
        return signature.load(request.param(text, signature))["value"]

    return read


@pytest.mark.parametrize(
    ("annotation", "text", "meant"),
    [
        *((Decimal, text, Decimal("1200.50")) for text in ["1,200.50", "1.200,50", "1 200,50", "1'200.50", "1200,50"]),
        *((int, text, 1000) for text in ["1_000", "1e3", " 1000 ", "+1000", "1\u00a0000", "1000.0"]),
        (Decimal, "1e3", Decimal("1e3")),
        (Decimal, "1.200e0", Decimal("1.200")),
        (Decimal, "0.125", Decimal("0.125")),
        (Decimal, "1234.567", Decimal("1234.567")),
        (Decimal, "\u221212,5", Decimal("-12.5")),
        (Decimal, "1,20,000", Decimal("120000")),
        (int, "1.200.000", 1_200_000),
        (float, "1,200,000.5", 1_200_000.5),
        (str, " 1.200 ", " 1.200 "),
        *((bool, text, True) for text in ["Yes", " ON ", "1", "true"]),
        (bool, "off", False),
        (int | None, "None", None),
        (date | None, "NULL", None),
        (Speed, " SLOW ", Speed.SLOW),
        (Speed | None, "None", Speed.NONE),
        (Literal[1, "a"], "1", 1),
        *((date, text, date(2030, 1, 31)) for text in ["2030/1/31", "31.01.2030", "01/31/2030", "Jan 31, 2030"]),
        (date, "02/02/2030", date(2030, 2, 2)),
        (datetime, "2030-01-31 9:30", datetime(2030, 1, 31, 9, 30)),
        (datetime, "31 January 2030, 9:30 pm utc", datetime(2030, 1, 31, 21, 30, tzinfo=UTC)),
        (datetime, "20300131T093000Z", datetime(2030, 1, 31, 9, 30, tzinfo=UTC)),
        (time, "12am", time(0, 0)),
        (timedelta, "1h30m", timedelta(minutes=90)),
        (timedelta, "-2 days", timedelta(days=-2)),
        (timedelta, "PT1M", timedelta(minutes=1)),
        (timedelta, "1 day, 1:00:00", timedelta(hours=25)),
        (timedelta, "0", timedelta(0)),
        (Invoice, '{"total": "1.200,50", "dueOn": "31/01/2030"}', Invoice(total="1200.50", dueOn="2030-01-31")),
        (list[float], "[3.141, 1e-300]", [3.141, 1e-300]),
    ],
)
def test_a_value_is_read_as_it_was_meant(typed, annotation, text, meant):
    assert str(got := typed(annotation, text)) == str(meant) and got == meant


@pytest.mark.parametrize(
    ("annotation", "text", "meanings"),
    [
        (Decimal, "1.200", [1200, Decimal("1.2")]),
        (Decimal, "-1,234", [-1234, Decimal("-1.234")]),
        (Decimal, "100.000", [100_000, 100]),
        (int, "2.000", [2000, 2]),
        (float, "1,250", [1250, 1.25]),
        (date, "01/02/2030", [date(2030, 1, 2), date(2030, 2, 1)]),
        (datetime, "20300131", [datetime(2030, 1, 31), datetime.fromtimestamp(20300131, UTC)]),
        (timedelta, "30", [timedelta(seconds=30), timedelta(minutes=30), timedelta(days=30)]),
        (timedelta, "01:30", [timedelta(minutes=90), timedelta(seconds=90)]),
        (timedelta, "6M", [timedelta(minutes=6), timedelta(days=180)]),
        (timedelta, "1.500s", [timedelta(seconds=1500), timedelta(seconds=1.5)]),
    ],
)
def test_text_with_two_meanings_is_refused_with_a_spelling_for_each(typed, annotation, text, meanings):
    with pytest.raises(InvalidValue) as refusal:
        typed(annotation, text)
    spellings = re.findall(r"-?\d[\w:.-]*(?<!\.)", str(refusal.value).partition("Write")[2])
    assert [typed(annotation, each) for each in spellings] == meanings


@pytest.mark.parametrize(
    ("annotation", "text", "cause"),
    [
        (Decimal, "$5", "currency"),
        *((Decimal, text, "not a number") for text in ["1,2,3", "12 50", "1.200.50", "NaN", "10\u00b2", "--5"]),
        (Decimal | None, " ", "not a number"),
        (Decimal, "1e99999999999999999999", "limit of 100 digits"),
        (int, "1.5", "whole number"),
        (bool, "maybe", "yes or no"),
        (Speed, "slo", "Did you mean 'slow'"),
        (date, "0", "a number where a date is wanted"),
        *((date, text, "not a date") for text in ["2030-02-30", "01/02/30"]),
        (time, "930", "not a time of day"),
        (Invoice, '{"total": 1.200}', "value.total is '1.200'"),
        (Invoice, '{"total": "1,200"}', "two ways"),
        (Invoice, '{"total": 1, "total": 2}', "two values"),
        (list[Invoice], '[{"total": 1, "dueOn": 0}]', "value.0.dueOn is 0, a number"),
        (list[timedelta], "[30]", "no unit"),
        (list[float], "[2.000]", "two ways"),
        (dict[date, int], '{"0": 1}', "date"),
        (Any, "2.000", "two ways"),
    ],
)
def test_a_refusal_names_the_cause(typed, annotation, text, cause):
    with pytest.raises(InvalidValue, match=cause):
        typed(annotation, text)


@pytest.mark.parametrize(
    "value",
    [Decimal("1.200"), Decimal("1E+3"), 2.125, timedelta(days=-400, seconds=1.5), datetime.now(UTC), time(9, 30)],
)
def test_what_a_program_sends_is_exact(value):
    shape = Shape(type(value))
    assert fit(plain := shape.dump(value), shape.schema(for_person=True), "The answer") == plain


def test_what_a_form_showed_may_be_sent_back():
    schema = signature_of(list[Invoice]).schema(["value"])
    (field,) = fields.for_edit(schema, {"value": [{"total": "1.200", "dueOn": None}]}, "a")
    assert fields.edit_from([field], {field.control.id: field.control.text}) is None
    edit = fields.edit_from([field], {field.control.id: field.control.text.replace("null", '"2030-01-31"')})
    assert fit(edit, schema, "The edit") == {"value": [{"total": "1.200", "dueOn": "2030-01-31"}]}
    with pytest.raises(InvalidValue, match="two ways"):
        fields.edit_from([field], {field.control.id: field.control.text.replace("1.200", "1.300")})


@pytest.mark.parametrize("read", [read_for_worker, read_untyped])
def test_with_no_type_an_unclear_amount_needs_quotes(read):
    for text in ("1.200", "1.234", '{"amount": 2.000}'):
        with pytest.raises(InvalidValue, match="double quotes"):
            read(text, "It")
    assert (read('"1.200"', "It"), read("[3.141]", "It")) == ("1.200", [3.141])


@pytest.mark.parametrize(
    ("annotation", "plain"),
    [(datetime, "20300131"), (Visit, {"at": 203001310930}), (set[date], [0]), (dict[str, list[date]], {"a": [86400]})],
)
def test_a_program_cannot_send_a_number_that_lands_near_1970(annotation, plain):
    with pytest.raises(InvalidValue, match="a number where a date is wanted"):
        refuse_numbers_as_dates(plain, Shape(annotation).load(plain))


@pytest.mark.parametrize(
    ("annotation", "plain"),
    [
        (datetime, 1896048000),
        (datetime, 1896048000000),
        (Annotated[date, BeforeValidator(date.fromisoformat)], "20300131"),
    ],
)
def test_a_program_may_send_a_unix_time_or_digits_that_its_validator_reads(annotation, plain):
    assert str(Shape(annotation).admit(plain)).startswith("2030-01-31")


def test_a_worker_refuses_the_number_that_start_could_not_judge(ripstop):
    Path("due.py").write_text(
        "from datetime import datetime\nfrom ripstop import App\napp = App()\n"
        "@app.workflow\nasync def due(ctx, at: datetime): return at.year\n"
    )
    assert ripstop("start", "due", "--id", "one", "--input", "at=20300131").returncode == 0
    ended = ripstop("run", "due.py", "--id", "one")
    assert ended.returncode == 1 and "Write 2030-01-31, or 1970-08-23T" in ended.stderr


def test_a_worker_reads_what_start_and_a_schedule_were_given(ripstop):
    Path("pay.py").write_text(
        "from decimal import Decimal\nfrom ripstop import App\napp = App()\n"
        "@app.workflow\nasync def pay(ctx, amount: Decimal): return f'paid {amount}'\n"
    )
    typed = ("--input", "amount=1.200,50")
    assert [ripstop("start", "pay", "--id", "one", *typed).returncode for _ in range(2)] == [0, 0]
    assert "paid 1200.50" in ripstop("run", "pay.py", "--id", "one", *typed).stdout
    assert ripstop("schedules", "create", "daily", "pay", "--every", "1d", *typed).returncode == 0
    tick = ripstop("schedules", "trigger", "daily").stdout.strip()
    assert "paid 1200.50" in ripstop("run", "pay.py", "--id", tick).stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("start main --delay 30", "--delay is '30', with no unit"),
        ("start main --deadline 1:30", "1h30min"),
        ("start main --input amount=1.200", "Write 1200 or 1.2."),
        ("runs --since 20300131", "Write 2030-01-31"),
        ("runs --until 01/02/2030", "2030-01-02 or 2030-02-01"),
        ("runs --since 1.5", "7 days"),
        ("prune --older-than 6m", '"6min" or "180d"'),
        ("replay --decision d --candidate c.py --since 14", "no unit"),
        ("replay --decision d --candidate c.py --max-usd $1.000", "Write 1000 or 1."),
    ],
)
def test_an_unclear_option_is_refused(inline, command, cause):
    refused = inline(*command.split())
    assert refused.returncode == 2 and cause in refused.stderr


@pytest.mark.parametrize("since", ["7d ago", "1000 days", "31 Jan 2020", "2020-01-31t09:00z"])
def test_since_takes_a_time_or_an_age(inline, since):
    inline("start", "main", "--id", "recent")
    assert "recent" in inline("runs", "--since", since).stdout
    assert "recent" not in inline("runs", "--until", since).stdout
