"""The quick ways for a payment's arguments give just what the general ones do."""

from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

from ripstop.errors import InvalidValue
from ripstop.kernel import codec
from ripstop.kernel.shapes import Shape
from ripstop.kernel.signatures import Signature
from ripstop.kernel.templates import Template
from ripstop.kernel.values import fingerprints

AMOUNTS = ["19.99", "500", "500.00", "-0", "1E+3", "1E-9", "0.1234567890123456789012345", "1E+999999", "NaN"]
VALUES = ["", "a", "3.10", "é", "\ud800", "\0", 0, -1, 2**53, 10**30, 0.0, -0.0, 2.0, 1e300, True, None]
VALUES += map(Decimal, AMOUNTS)


def attempt(function, *arguments):
    try:
        return repr(function(*arguments))
    except InvalidValue as error:
        return str(error)


@pytest.mark.parametrize("kind", [str, int, float, bool, Decimal])
def test_a_bare_type_is_stored_and_read_as_with_an_annotation(kind):
    def round_trip(shape, value):
        return (packed := shape.pack(value)), shape.unpack(packed)

    for value in VALUES:
        assert attempt(round_trip, Shape(kind), value) == attempt(round_trip, Shape(Annotated[kind, ""]), value)


def test_a_stored_infinity_is_not_read_as_a_bare_amount():
    stored = Shape(Annotated[Decimal, Field(allow_inf_nan=True)]).pack(Decimal("Infinity"))
    with pytest.raises(InvalidValue, match="finite"):
        Shape(Decimal).unpack(stored)


def test_a_value_that_holds_itself_is_refused_at_once():
    (value := []).append(value)
    with pytest.raises(InvalidValue, match="Circular"):
        codec.dumps(value)


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_flat_call_has_the_fingerprints_of_its_tree(monkeypatch, value):
    def pay(order: str, amount: Decimal, note): ...

    def both(packed):
        text = packed.text(10_000)
        given = {"order": packed.plain["order"]}  # replay leaves out a default
        without_amount = fingerprints.of_call(given, packed.types, given)
        return without_amount, fingerprints.of_inputs(text, None), fingerprints.of_stored("pay", text, None, 2)

    calls = [Signature(pay, "pay").pack({"order": "1.10", "amount": Decimal(it), "note": value}) for it in AMOUNTS]
    quick = list(map(both, calls))
    monkeypatch.setattr(fingerprints, "_flat_spellings", lambda *_: None)
    assert quick == list(map(both, calls))


@pytest.mark.parametrize(
    ("text", "key"),
    [("r:{a}/{b}", "r:x/7"), ("{b:03}", "007"), ("{a!r}", "'x'"), ("{{{a}}}", "{x}"), ("{a:>{c}}", "  x"), ("k", "k")],
)
def test_a_key_is_filled_as_a_format_string(text, key):
    assert Template(text, "key=").fill({"a": "x", "b": 7, "c": 3.0}, stable=True) == key
