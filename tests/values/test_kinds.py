"""The values that pydantic's JSON alone would change, and those that cannot be kept."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from threading import Lock
from typing import Annotated, Any, Generic, Literal, TypeVar
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    SecretStr,
    field_serializer,
    field_validator,
)

from ripstop import App, Approval, InvalidValue, RunFailed, UsageError
from ripstop.kernel.shapes import Packed, Shape
from ripstop.redaction import register
from ripstop.testing import Harness
from tests.values.strategies import described

T = TypeVar("T")


class Paid(BaseModel):
    order: str


class Declined(BaseModel):
    order: str


class Refund(BaseModel):
    amount: int


class PartRefund(Refund):
    keep: int


class Scan(BaseModel):
    data: bytes


class Loose(BaseModel):
    meta: dict[str, Any]


class Cents(BaseModel):
    amount: int = Field(le=1000)

    @field_validator("amount")
    @classmethod
    def to_cents(cls, amount):
        return amount * 100


class Wire(BaseModel):
    amount: Decimal

    @field_serializer("amount")
    def in_cents(self, amount):
        return int(amount * 100)


@dataclass
class Doubled:
    amount: int

    def __post_init__(self):
        self.amount *= 2
        self.label = f"{self.amount} EUR"


@dataclass(frozen=True)
class Pinned:
    id: int


class Account(str):
    __slots__ = ()


BERLIN = datetime(2030, 3, 30, 12, tzinfo=ZoneInfo("Europe/Berlin"))
CASES = [
    (Paid | Declined, Declined(order="81")),
    (Refund, PartRefund(amount=500, keep=300)),
    (Scan, Scan(data=b"\x89PNG\xff")),
    (Loose, Loose(meta={"cap": float("inf"), "at": BERLIN, "pair": (1, 2)})),
    (Cents, Cents(amount=9)),
    (Wire, Wire(amount=5)),
    (Doubled, Doubled(4)),
    (bytes | str, "abcd"),
    (Decimal | str, "007"),
    (datetime, BERLIN),
    (Any, {"amount": Decimal("1.10"), "order": Declined(order="81"), "ids": {(1, 2): Account("a")}, "$": "tag"}),
    (Any, defaultdict(list, a=[1])),
    (Any, re.compile("a+", re.IGNORECASE)),
    (frozenset[Pinned], frozenset({Pinned(1), Pinned(2)})),
]


@pytest.mark.parametrize(("kind", "value"), CASES, ids=lambda each: type(each).__name__)
def test_an_answer_an_edit_and_a_resolved_result_are_what_was_given(kind, value):
    app, seen = App(), []

    @app.step(approval=Approval(editable=["x"]))
    def pay(x: kind | None) -> kind:
        seen.append(x)
        raise TimeoutError

    @app.workflow
    async def main(ctx, x: kind) -> kind:
        answer = await ctx.ask("Which?", schema=kind)
        result = await ctx.step(pay, None)
        seen.extend([x, answer, result])
        return result

    with Harness(app) as harness:
        client, run = harness.client, harness.start(main, {"x": value})
        client.answer(client.approvals()[0].id, value, by="ana")
        harness.work()
        client.approve(client.approvals()[0].id, by="ana", edit={"x": value})
        harness.work()
        run.resolve("pay", happened=value)
        harness.deploy(app)
        assert [described(each) for each in (run.result(), *seen)] == [described(value)] * 5


def test_people_and_programs_get_plain_json_with_every_field_of_an_argument():
    app = App()

    @app.step(approval=True)
    def pay(refund: Refund, fee: Decimal) -> Refund:
        return refund

    @app.workflow
    async def main(ctx, at: datetime) -> Refund:
        return await ctx.step(pay, PartRefund(amount=500, keep=300), Decimal("1.50"))

    with Harness(app) as harness:
        run = harness.start(main, {"at": BERLIN})
        [approval] = harness.client.approvals()
        assert approval.arguments == {"refund": {"amount": 500, "keep": 300}, "fee": "1.50"}
        harness.client.approve(approval.id, by="ana")
        assert run.result() == PartRefund(amount=500, keep=300)
        assert (run.info().inputs, run.info().result) == ({"at": "2030-03-30T12:00:00+01:00"}, {"amount": 500})
        assert '"$"' not in json.dumps([list(harness.client.export()), [each.as_json() for each in run.events()]])


def test_a_validator_runs_once_on_the_way_to_a_payment():
    app, paid = App(), []

    @app.step(approval=True)
    def pay(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> None:
        paid.append(cents)

    @app.workflow
    async def main(ctx) -> None:
        await ctx.step(pay, 5)

    with Harness(app) as harness:
        run = harness.start(main)
        [approval] = harness.client.approvals()
        harness.client.approve(approval.id, by="ana")
        run.result()
    assert (approval.arguments, paid) == ({"cents": 500}, [500])


def test_a_sender_with_other_types_is_read_as_json():
    app = App()

    class Order(BaseModel):
        amount: Decimal = Field(gt=0)

    @app.workflow
    async def main(ctx, order: Order, note: str) -> str:
        return repr((order, note))

    theirs = type("Order", (BaseModel,), {"__annotations__": {"amount": float}, "__module__": "billing"})
    with Harness(app) as harness:
        run = harness.client.start("main", {"order": theirs(amount=2.5), "note": Decimal("1.10")})
        assert run.result() == "(Order(amount=Decimal('2.5')), '1.10')"
        with pytest.raises(RunFailed, match="greater than 0"):
            harness.client.start("main", {"order": theirs(amount=-1), "note": ""}).result()


def test_json_that_fits_two_members_of_a_union_is_refused():
    class Credit(BaseModel):
        kind: Literal["credit"] = "credit"

    class Debit(BaseModel):
        kind: Literal["debit"] = "debit"

    with pytest.raises(InvalidValue, match="fits both Paid and Declined"):
        Shape(list[Paid | Declined]).admit([{"order": "81"}])
    with pytest.raises(InvalidValue, match="fits both Credit and Debit"):
        Shape(Credit | Debit).admit({})
    assert Shape(Credit | Debit).admit({"kind": "debit"}) == Debit()


class Money:
    def __init__(self, cents, currency="EUR"):
        self.cents, self.currency = cents, currency


def as_money(value):
    return value if isinstance(value, Money) else Money(value)


MONEY = Annotated[Money, PlainValidator(as_money), PlainSerializer(lambda money: money.cents)]


class Session(BaseModel):
    name: str
    _lock: Any = PrivateAttr(default_factory=Lock)
    _token: str = PrivateAttr(default_factory=lambda: "tok-never-stored")


def test_what_a_validator_makes_again_is_not_stored():
    packed = Shape(Session).pack(Session(name="a"))
    assert "tok-never" not in packed.text(1000)
    back = Shape(Session).unpack(packed)
    assert back._token == "tok-never-stored" and back._lock.acquire()
    assert vars(Shape(MONEY).unpack(Shape(MONEY).pack(Money(5)))) == {"cents": 5, "currency": "EUR"}


class Drifting(tzinfo):
    def utcoffset(self, at):
        return None if at is None else timedelta(hours=at.month % 2)


class Login(BaseModel):
    user: str
    password: str = Field("", exclude=True)


def looped():
    ring = []
    ring.append(ring)
    return ring


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (MONEY, Money(5, "USD"), "would not come back as it is"),
        (datetime, datetime(2030, 1, 1, tzinfo=Drifting()), "Use zoneinfo.ZoneInfo"),
        (Any, {"lock": Lock()}, "cannot be stored as JSON"),
        (Any, iter([1]), "cannot be made again"),
        (Any, looped(), "holds itself"),
        (Login, Login(user="ana", password="tok-93hf72aa"), "secrets are never stored"),
    ],
)
def test_an_argument_that_cannot_be_kept_is_refused_before_the_effect(kind, value, message):
    app, paid = App(), []
    register("tok-93hf72aa")

    @app.step
    def pay(x: kind) -> None:
        paid.append(x)

    @app.workflow
    async def main(ctx) -> None:
        await ctx.step(pay, value)

    with Harness(app) as harness, pytest.raises(RunFailed, match=message):
        harness.run(main)
    assert not paid


class WithSecret(BaseModel):
    token: SecretStr | None = None


class WithClient(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    money: Money


@pytest.mark.parametrize("kind", [list[WithSecret], WithClient, Callable[[], int]])
def test_a_result_type_that_cannot_be_kept_is_refused_where_it_is_declared(kind):
    app = App()

    @app.step
    def pay() -> kind: ...

    with pytest.raises(UsageError, match="pay cannot be recorded: in its result"):
        Harness(app)


class Card(BaseModel):
    number: Annotated[str, PlainSerializer(lambda number: number[-4:])]


class DebitCard(Card):
    pin: Annotated[str, PlainSerializer(lambda pin: "hidden")]


@dataclass
class Fee:
    amount: int


@dataclass
class LateFee(Fee):
    days: int


def test_an_approver_sees_a_subclass_through_its_serializers():
    value = DebitCard(number="4111111111111111", pin="1234"), LateFee(5, 3)
    shown = Shape(tuple[Card, Fee]).pack(value, whole=True).plain
    assert shown == [{"number": "1111", "pin": "hidden"}, {"amount": 5, "days": 3}]


def test_what_libraries_return_is_not_refused_after_the_effect():
    sparse = PartRefund(amount=1, keep=2)
    del sparse.keep
    with_client = Session(name="b")
    with_client._token = object()
    assert Shape(Session).unpack(Shape(Session).pack(with_client)).name == "b"
    value = [sparse, time.gmtime(0), defaultdict(lambda: 0, a=1), Session(name="a")]
    back = Shape(Any).unpack(Shape(Any).pack(value))
    assert back[:3] == value[:3] and not hasattr(back[0], "keep") and back[3]._lock.acquire()


class Page(BaseModel, Generic[T]):
    items: list[T]


def test_a_generic_model_comes_back_in_a_process_that_never_subscripted_it():
    text = Shape(Any).pack(Page[Paid](items=[Paid(order="81")])).text(1000)
    for name in ("Page[Paid]", "Page[Declined]"):  # this process has only the first
        back = Shape(Any).unpack(Packed.of(text.replace("Page[Paid]", name)))
        assert (type(back).__name__, back.items) == (name, [Paid(order="81")])
