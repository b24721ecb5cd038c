"""Forms that are made from schemas, with no script."""

from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from ripstop.errors import InvalidValue
from ripstop.kernel.shapes import Shape
from ripstop.web.console import fields
from tests.web.console import paperwork

DELIVERY = {
    "value": "1.200",
    "carrier": "post",
    "day": "2030-01-31",
    "pickup": "2030-01-31T09:30:00+01:00",
    "to": {"street": " Main St\u202e", "postcode": "00710"},
    "not_before": None,
    "parcels": 1,
    "tags": ["glass"],
}


class Tree(BaseModel):
    name: str
    parent: "Tree | None" = None


def schema_of(annotation):
    return Shape(annotation).schema(for_person=True)


def edit(annotation, value, typed):
    """The control's kind and the edit, if a browser sends what it was served but for `typed`."""
    schema = schema_of(annotation)
    whole = {"properties": {"it": schema}, "$defs": schema.get("$defs", {})}
    (field,) = fields.for_edit(whole, {"it": value}, "a")
    form = {each.id: each.text for each in field.controls} | {f"field.a.0{part}": text for part, text in typed.items()}
    return field.control.kind if field.control else "members", fields.edit_from([field], form)


@pytest.mark.parametrize(
    ("annotation", "value", "kind"),
    [
        (Decimal, "1.200", "number"),
        (date, "2030-01-31", "date"),
        (time, "09:30:00", "time"),
        (datetime, "2030-01-31T09:30:15Z", "datetime-local"),
        (datetime, "2030-01-31T09:30:00.123456Z", "line"),
        (datetime, "2030-01-31T09:30:00+00:19", "line"),
        (Literal["a", "b"] | None, None, "choice"),
        (list[Decimal], ["1.200", "2"], "list"),
        (list[str], ["two\nlines"], "json"),
        (list[str], ["", " a"], "json"),
        (str, "a\u202eb", "json"),
        (Any, "text", "json"),
        (paperwork.Delivery, DELIVERY, "members"),
        (paperwork.Address | None, None, "members"),
        (paperwork.Address, {"street": "a", "postcode": "12345", "floor": 2}, "json"),
        (Tree, {"name": "a", "parent": None}, "members"),
    ],
)
def test_a_value_gets_a_control_that_holds_it_unchanged(annotation, value, kind):
    assert edit(annotation, value, {}) == (kind, None)


@pytest.mark.parametrize(
    ("annotation", "value", "typed", "edited"),
    [
        (datetime, "2030-01-31T09:30:00+01:00", {"": "2030-02-01T10:00"}, "2030-02-01T10:00+01:00"),
        (datetime, "2030-01-31T09:30:00", {"": "2030-02-01T10:00"}, "2030-02-01T10:00"),
        (datetime, "2030-01-31T09:30:00", {".zone": "Z"}, "2030-01-31T09:30Z"),
        (date | None, "2030-01-31", {"": ""}, None),
        (str, "a note", {"": ""}, ""),
        (list[Decimal], ["1.200"], {"": "1.200\n 2,50\n"}, ["1.200", "2.50"]),
        (list[str], ["a"], {"": ""}, []),
        (paperwork.Address | None, {"street": "a", "postcode": "12345"}, {".0": "", ".1": ""}, None),
        (paperwork.Delivery, DELIVERY, {".4.1": "12345"}, DELIVERY | {"to": DELIVERY["to"] | {"postcode": "12345"}}),
    ],
)
def test_an_edit_changes_only_what_was_touched(annotation, value, typed, edited):
    assert edit(annotation, value, typed)[1] == {"it": edited}


@pytest.mark.parametrize(
    ("annotation", "value", "typed", "words"),
    [
        (Decimal, "5", {"": "1.200"}, "Write 1200 or 1.2"),
        (Decimal, "5", {"": ""}, "it is empty. Write a number."),
        (list[Decimal], [], {"": "1\n1.200"}, "Line 2 of it is '1.200', which can be read in two ways"),
        (datetime | None, None, {"": "2030-02-01T10:00"}, "it needs its time zone"),
        (paperwork.Address | None, None, {".0": "Main St"}, "Postcode is empty. Write text with 5 digits."),
        (list[paperwork.Address], [], {"": "[{"}, "it is not JSON"),
    ],
)
def test_a_refusal_names_the_field(annotation, value, typed, words):
    with pytest.raises(InvalidValue, match=words):
        edit(annotation, value, typed)


def test_a_form_has_the_titles_and_bounds_and_marks_each_refused_field(console):
    run = console.start(paperwork.deliver)
    page = console.logged_in()(f"/approvals/{run.steps()[0].approval}")
    for words in ("Declared value In euros, for the insurer.", "A number above 0 and at most 1500", "Deliver to"):
        assert words in page.text
    typed = {"field.0": "2000", "field.1": "post", "field.2": "2030-01-31", "field.3": "2030-01-31T09:30"}
    page = page.press("answer", typed | {"field.4.0": "Main St", "field.4.1": "123"})
    assert page.status == 422 and "Declared value is 2000. Write a number above 0 and at most 1500." in page.text
    assert [given["value"] for _, given in page.tags if "aria-invalid" in given] == ["2000", "2030-01-31T09:30", "123"]
    page.press("answer", {"field.0": "19,90", "field.3.zone": "+01:00", "field.4.1": "00710", "field.7": "a\r\nb"})
    console.catch_up()
    assert run.result() == DELIVERY | {
        "value": "19.90",
        "pickup": run.result()["pickup"],
        "to": {"street": "Main St", "postcode": "00710"},
        "tags": ["a", "b"],
    }
    assert datetime.fromisoformat(run.result()["pickup"]).isoformat() == DELIVERY["pickup"]
