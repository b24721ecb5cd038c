"""A call's business key, and what the journal must know to tell whether another call has used it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from string import Formatter

from ripstop.errors import InvalidValue
from ripstop.kernel.shapes import Packed, Types
from ripstop.kernel.signatures import Arguments, Signature
from ripstop.kernel.templates import Template
from ripstop.kernel.values import objects
from ripstop.kernel.values.trees import drawn_fields

_LAST_ATTRIBUTE = re.compile(r"(.+)\.(\w+)")


def key_of(
    template: Template, signature: Signature, checked: Arguments, given: Iterable[str], packed: Packed, format: int
) -> tuple[str, Types]:
    """The key, and notes to store with the call's types."""
    key, marks = template.fill(checked, stable=format > 1), signature.marks(checked, given)
    notes = {
        "former_keys": [each for each in _former_keys(template, signature, checked, packed) if each != key],
        "key_was_drawn": _uses_drawn(template, checked, marks.get("drawn", ())),
    }
    return key, marks | {name: note for name, note in notes.items() if note}


def _former_keys(template: Template, signature: Signature, checked: Arguments, packed: Packed) -> list[str]:
    """How format 1 may have spelled it, having had some values back as other types. The last has them all so."""
    former = signature.as_read_by_format_1(packed, template.fields)
    keys: list[str] = []
    for count in range(1, len(former) + 1):
        for some in combinations(former, count):
            with suppress(InvalidValue):
                key = template.fill(checked | {name: former[name] for name in some})
                keys = [*(each for each in keys if each != key), key]
    return keys


def _uses_drawn(template: Template, checked: Arguments, drawn_parameters: Iterable[str]) -> bool:
    for _, field, _, _ in (formatter := Formatter()).parse(template.text):
        if field and (path := _LAST_ATTRIBUTE.fullmatch(field)):
            owner = formatter.get_field(path[1], (), checked)[0]
            if objects.is_object(type(owner)) and path[2] in drawn_fields(owner):
                return True
    return not set(template.fields).isdisjoint(drawn_parameters)
