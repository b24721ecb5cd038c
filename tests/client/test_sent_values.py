"""A value means the same whenever and however it is sent, and a valid one is not refused by a narrower schema."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    WrapValidator,
    field_serializer,
    model_validator,
)

from ripstop import App, Approval, InvalidValue
from ripstop.base.typed import exact_json
from ripstop.cli import values
from ripstop.cli.control import _signal_value
from ripstop.kernel.shapes import Packed, Shape
from ripstop.kernel.signatures import Signature, pack_unchecked
from ripstop.testing import Harness


def german(value):
    return value.replace(".", "").replace(",", ".") if isinstance(value, str) else value


German = Annotated[Decimal, BeforeValidator(german)]


class Before(BaseModel):
    amount: German


class Whole(BaseModel):
    amount: Decimal

    @model_validator(mode="before")
    @classmethod
    def read(cls, given):
        return {"amount": german(given["amount"])} if isinstance(given, dict) else given


class Wrapped(BaseModel):
    amount: Decimal

    @model_validator(mode="wrap")
    @classmethod
    def read(cls, given, handler):
        return handler({"amount": german(given["amount"])} if isinstance(given, dict) else given)


class Plain(BaseModel):
    amount: Decimal


class Renamed(BaseModel):
    model_config = ConfigDict(populate_by_name=True, extra="forbid")
    amount: Decimal = Field(alias="total")
    fee: Decimal = Field(validation_alias=AliasChoices("charge", AliasPath("data", "fee")))


class Odd(BaseModel):
    model_config = ConfigDict(title="Something else")
    at: date
    pin: int = Field(exclude=True)

    @field_serializer("at")
    def write(self, at):
        return f"{at:%d/%m/%Y}"


AMOUNT, ODD = Decimal("1200.50"), Odd(at=date(2030, 1, 2), pin=7)
RENAMED = Renamed(amount=1, fee=2)
FOR_VALIDATORS = [
    (German, "1.200,50", AMOUNT),
    (German | None, "1.200,50", AMOUNT),
    (Annotated[Decimal, WrapValidator(lambda value, handler: handler(german(value)))], "1.200,50", AMOUNT),
    (Annotated[Decimal, PlainValidator(lambda value: Decimal(german(value)))], "1.200,50", AMOUNT),
    (
        Annotated[Plain, BeforeValidator(lambda v: Plain(amount=german(v["amount"])))],
        {"amount": "1,5"},
        Plain(amount=1.5),
    ),
    *((model, {"amount": "1.200,50"}, model(amount=AMOUNT)) for model in (Before, Whole, Wrapped)),
    (list[Wrapped], [{"amount": "1.200,50"}], [Wrapped(amount=AMOUNT)]),
]
VALID = [
    *FOR_VALIDATORS,
    (Renamed, {"amount": 1, "charge": 2}, RENAMED),
    (Renamed, {"total": 1, "data": {"fee": 2}}, RENAMED),
    (Annotated[float, Field(multiple_of=0.01)], 19.99, 19.99),
    (Annotated[Decimal, Field(multiple_of=Decimal("0.01"))], "19.99", Decimal("19.99")),
    (Annotated[str, Field(pattern=r"^\p{L}+$")], "é", "é"),
    (datetime, 1893456000, datetime(2030, 1, 1, tzinfo=UTC)),
    (timedelta, 5, timedelta(seconds=5)),
    (Renamed, RENAMED, RENAMED),
    (Odd, ODD, ODD),
    (dict[str, list[Odd | None]], {"a": [ODD]}, {"a": [ODD]}),
]


def waiting(test, workflow):
    run = test.client.start(workflow)
    test.work()
    return run


def as_signal(annotation, send, early=False):
    @(app := App()).workflow
    async def main(ctx):
        return repr(await ctx.receive("n", schema=annotation, timeout="1h"))

    with Harness(app) as test:
        send(run := test.client.start(main) if early else waiting(test, main))
        return run.result()


def early_signal(annotation, value):
    return as_signal(annotation, lambda run: run.signal("n", value), early=True)


def awaited_signal(annotation, value):
    return as_signal(annotation, lambda run: run.signal("n", value))


def answer(annotation, value):
    @(app := App()).workflow
    async def main(ctx):
        return repr(await ctx.ask("Which?", schema=annotation))

    with Harness(app) as test:
        run = waiting(test, main)
        test.client.answer(test.client.approvals()[0].id, value, by="ann")
        return run.result()


def edit(annotation, value):
    @(app := App()).step(approval=Approval(editable=["given"]))
    def show(given: annotation | None = None) -> str:
        return repr(given)

    @app.workflow
    async def main(ctx):
        return await ctx.step(show)

    with Harness(app) as test:
        run = waiting(test, main)
        test.client.approve(test.client.approvals()[0].id, by="ann", edit={"given": value})
        return run.result()


def resolved(annotation, value):
    @(app := App()).step
    def pay() -> annotation:
        raise TimeoutError

    @app.workflow
    async def main(ctx):
        return repr(await ctx.step(pay))

    with Harness(app) as test:
        (run := waiting(test, main)).resolve("pay", result=value)
        return run.result()


@pytest.mark.parametrize("way", [early_signal, awaited_signal, answer, edit, resolved])
@pytest.mark.parametrize(("annotation", "sent", "meant"), VALID)
def test_a_valid_value_arrives_as_its_type_reads_it(way, annotation, sent, meant):
    got = way(annotation, sent)
    assert got == repr(meant) or (isinstance(meant, datetime) and got.startswith("datetime.datetime(2030, 1, 1, 0, 0,"))


@pytest.mark.parametrize("way", [awaited_signal, answer, edit, resolved])
@pytest.mark.parametrize(
    ("annotation", "sent", "cause"),
    [
        (Renamed, {"charge": 2}, "total is missing"),
        (Renamed, {"amount": "much", "charge": 2}, "amount"),
        (Renamed, {"amount": 1, "charge": 2, "tip": 3}, "tip"),
        (Annotated[float, Field(multiple_of=0.01)], 19.995, "in steps of 0.01"),
        (date, 0, "is 0. Write a date"),
    ],
)
def test_a_misfit_is_still_refused(way, annotation, sent, cause):
    with pytest.raises(InvalidValue, match=cause):
        way(annotation, sent)


def test_an_instance_of_another_class_is_checked_as_an_answer():
    with pytest.raises(InvalidValue, match="amount is missing"):
        answer(Plain, ODD)


@pytest.mark.parametrize(
    ("annotation", "sent", "meant"),
    [(set[int], [1, 1], {1}), (bool, 1, True), (Annotated[str, StringConstraints(True, max_length=1)], " a ", "a")],
)
def test_an_awaited_signal_is_as_lax_as_its_type(annotation, sent, meant):
    assert awaited_signal(annotation, sent) == repr(meant)


def test_a_program_is_refused_what_the_worker_would_set_aside():
    with pytest.raises(InvalidValue, match="Write a number"):
        awaited_signal(Decimal, "1,200.50")


def test_a_json_number_does_not_reach_a_validator_as_text():
    body = exact_json.loads('{"amount": 1200.50}', "The body")
    assert Before(**exact_json.typed(body, Shape(Before).schema(for_person=True))).amount == AMOUNT


def signature_of(annotation):
    def flow(value: annotation): ...

    return Signature(flow, "flow")


def by_run(annotation, text):
    signature = signature_of(annotation)
    return repr(signature.admit(values.read_inputs({"value": text}, signature))["value"])


def by_start(annotation, text):
    stored = pack_unchecked(values.read_unknown_inputs([f"value={text}"]), "The input", 1000)
    return repr(signature_of(annotation).unpack(Packed.of(stored), from_outside=True)["value"])


def by_signal(annotation, text, early=False):
    return as_signal(annotation, lambda run: run._signal("n", lambda schema: _signal_value(text, schema), None), early)


def by_early_signal(annotation, text):
    return by_signal(annotation, text, early=True)


def by_edit(annotation, text):
    return edit(annotation, values.read_members({"value": text}, signature_of(annotation).schema(["value"]))["value"])


@pytest.mark.parametrize("way", [by_run, by_start, by_signal, by_early_signal, by_edit])
@pytest.mark.parametrize(
    ("annotation", "text", "meant"),
    [
        (German, "1.200,50", AMOUNT),
        (German | None, "null", None),
        (Annotated[int, BeforeValidator(abs)], "12", 12),
        *((model, '{"amount": "1.200,50"}', model(amount=AMOUNT)) for model in (Plain, Before, Whole, Wrapped)),
        (Whole, '{"amount": 1200.5}', Whole(amount="1200,5")),
        (Decimal, "1,200.50", AMOUNT),
        (Decimal, '"1,200.50"', AMOUNT),
        (timedelta, "1h", timedelta(hours=1)),
        (str, "81", "81"),
        (str, "[1]", "[1]"),
        (Any, "2030.10", "2030.10"),
        (Any, "12345e10", "12345e10"),
    ],
)
def test_what_a_person_types_is_read_alike_everywhere(way, annotation, text, meant):
    assert way(annotation, text) == repr(meant)


@pytest.mark.parametrize("way", [by_run, by_start, by_signal, by_edit])
@pytest.mark.parametrize(
    ("annotation", "text", "cause"),
    [
        *((annotation, "1.200", "two ways") for annotation in (Decimal, int, float, German)),
        *((model, '{"amount": 1.200}', "two ways") for model in (Plain, Whole)),
        *((model, '{"amount": "1.200"}', "two ways") for model in (Plain, Whole)),
        (Renamed, '{"amount": "1.200", "charge": 1}', "two ways"),
        (Renamed, '{"amount": 1, "data": {"fee": "1.200"}}', "two ways"),
        (dict[str, timedelta], '{"wait": 30}', "no unit"),
        (timedelta, "01:30", "1h30min"),
        (Annotated[timedelta, BeforeValidator(str.strip)], "01:30", "1h30min"),
    ],
)
def test_what_has_two_meanings_is_refused_everywhere(way, annotation, text, cause):
    with pytest.raises(InvalidValue, match=cause):
        way(annotation, text)


@pytest.mark.parametrize("way", [by_start, by_signal, by_early_signal])
def test_without_the_code_json_stays_json_where_the_type_has_room_for_it(way):
    got = [way(str | list[int] | None, text) for text in ('"a"', "[1]", "null", "[urgent]")]
    assert got == ["'a'", "[1]", "None", "'[urgent]'"]
