"""Every `$ref` that the engine follows by itself goes through one function."""

import pytest

from ripstop.base.typed.schemas import alternatives_of, resolve_ref
from ripstop.errors import InvalidValue
from ripstop.tools.builtin import openapi_spec

ROOT = {"$id": "other.json", "$defs": {"a/b~": 1, "c d": [2, {"e": 3}], "null": None}}
SPEC = """
openapi: 3.0.0
paths:
  /a:
    get:
      parameters: [{$ref: "%s"}]
      responses: {200: {x-parameter: {name: q, in: query}}}
loop: {$ref: "#/loop"}
"""


def operations(reference):
    return list(openapi_spec.operations(openapi_spec.parse((SPEC % reference).encode()), ["get"], bool, ()))


@pytest.mark.parametrize(
    ("reference", "part"), [("#", ROOT), ("#/$defs/a~1b~0", 1), ("#/$defs/c%20d/1/e", 3), ("#/$defs/null", None)]
)
def test_a_pointer_is_read_as_the_standard_says(reference, part):
    assert resolve_ref(reference, ROOT, "missing") == part


@pytest.mark.parametrize(
    "reference", ["", "#anchor", "#/x", "#/$defs/c d/2", "#/$defs/c d/e", "#/$defs/null/x", "other.json#/$defs"]
)
def test_what_is_not_a_pointer_into_the_document_is_missing(reference):
    assert resolve_ref(reference, ROOT, "missing") == "missing"


def test_a_missing_definition_allows_anything():
    assert alternatives_of({"$ref": "#/$defs/x"}, ROOT) == [{}]


def test_a_spec_may_refer_through_a_number_that_is_a_key():
    (operation,) = operations("#/paths/~1a/get/responses/200/x-parameter")
    assert list(operation.parameters) == ["q"]


@pytest.mark.parametrize(
    ("reference", "said"), [("#/loop", "only to itself"), ("#/x", "not in it"), ("other.yaml#/x", "outside itself")]
)
def test_a_spec_with_a_bad_reference_is_refused(reference, said):
    with pytest.raises(InvalidValue, match=said):
        operations(reference)
