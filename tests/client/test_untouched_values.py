"""An edit of one member sends the whole object back. The members that nobody touched must come out the same."""

import json
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from ripstop.base.typed import exact_json
from ripstop.client.input_validation import fit
from ripstop.errors import InvalidValue
from ripstop.kernel.shapes import Shape


class Account(BaseModel):
    kind: Literal["account"] = "account"
    number: str


class Voucher(BaseModel):
    kind: Literal["voucher"] = "voucher"
    number: Decimal


class Locker(BaseModel):
    site: str
    number: int


def through_a_form(text, type):
    schema = Shape(type).schema(for_person=True)
    return fit(exact_json.typed(exact_json.loads(text, "It"), schema), schema, "It")


@pytest.mark.parametrize(
    "type, shown",
    [
        (str | Decimal, "00710"),
        (int | Decimal, 1),
        (Literal["auto"] | str, "AUTO"),
        (dict[str, Decimal], {"vat": "19.00"}),
        (tuple[str, Decimal], ["007", "0.10"]),
        (Account | Voucher | Locker, {"kind": "account", "number": "007"}),
        (Account | Voucher | Locker, {"kind": "voucher", "number": "7.50"}),
        (Account | Voucher | Locker, {"site": "North", "number": 7}),
    ],
)
def test_a_value_sent_back_as_shown_is_unchanged(type, shown):
    assert json.dumps(through_a_form(json.dumps(shown), type)) == json.dumps(shown)


def test_amounts_in_a_mapping_are_exact_and_checked():
    assert through_a_form('{"vat": 0.1234567890123456789}', dict[str, Decimal]) == {"vat": "0.1234567890123456789"}
    with pytest.raises(InvalidValue, match="vat"):
        through_a_form('{"vat": "some"}', dict[str, Decimal])
