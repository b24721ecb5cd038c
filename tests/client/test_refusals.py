"""A value that does not fit its schema is refused in words that name the field and say what to write."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from ripstop.base.typed.patterns import in_words
from ripstop.client.input_validation import fit
from ripstop.errors import InvalidValue
from ripstop.kernel.shapes import Shape


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: Literal["card"]
    last: str = Field(title="Last digits", pattern=r"^\d{4}$")


class Bank(BaseModel):
    kind: Literal["bank"]
    iban: str = Field(pattern="^(DE|FR).+$", description="A German or French IBAN.", examples=["DE89"])


def limited(annotation, **limits):
    return Annotated[annotation, Field(**limits)]


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (limited(Decimal, gt=0, le=1500), "1500.10", "It is 1500.10. Write a number above 0 and at most 1500."),
        (limited(int, ge=1, le=5) | None, 9, "It is 9. Write a whole number from 1 to 5, or null."),
        (limited(float, multiple_of=0.05), 0.12, "It is 0.12. Write a number, in steps of 0.05."),
        (limited(str, max_length=3), "four", "It has 4 characters. Write text of at most 3 characters."),
        (str, None, "It is missing. Write text."),
        (date, [], "It is a list of 0. Write a date such as 2030-01-31."),
        (Literal[1, 2], 3, "It is 3. Write 1 or 2."),
        (set[int], [1, 1], "It has an item twice. Write a JSON list with no repeats (each a whole number)."),
        (Card, "x", "It is 'x'. Write a JSON object with kind (\"card\") and last (text with 4 digits)."),
        (Card, {"kind": "card"}, "It is refused: last (Last digits) is missing. Write text with 4 digits."),
        (
            list[Card] | None,
            [{"kind": "card", "last": "1234", "cvc": 1}],
            "It is refused: 0.cvc is not a field. The fields are kind, last.",
        ),
        (
            Card | Bank,
            {"kind": "bank", "iban": "GB1"},
            "It is refused: iban is 'GB1'. "
            'Write text in the required format, such as "DE89" (A German or French IBAN).',
        ),
    ],
)
def test_a_refusal_says_what_to_write(annotation, value, words):
    with pytest.raises(InvalidValue) as refusal:
        fit(value, Shape(annotation).schema(for_person=True), "It")
    assert str(refusal.value) == words


@pytest.mark.parametrize(
    "schema",
    [
        {"not": {"type": "object"}},
        {"oneOf": [{"type": "object"}, {"required": ["a"]}]},
        {"properties": {"a": False}},
        {"propertyNames": {"maxLength": 0}},
        {"dependentRequired": {"a": ["b"]}},
        {"properties": {"b": {}}, "patternProperties": {"^c": {}}, "additionalProperties": False},
        {"anyOf": [False, {"minProperties": 2}]},
    ],
)
def test_a_schema_written_by_hand_refuses_in_words_too(schema):
    with pytest.raises(InvalidValue, match=r"^It "):
        fit({"a": 1}, schema, "It")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"^INV-\d{4}$", '"INV-", then 4 digits'),
        (r"^[A-Z]{2}[0-9A-Z]{11,30}$", "2 capital letters, then 11 to 30 digits or capital letters"),
        (r"^re_", '"re_", then anything'),
        (r"^(a|b)$", None),
        (r"^[^a]+$", None),
    ],
)
def test_a_simple_pattern_is_put_into_words(pattern, words):
    assert in_words(pattern) == words
