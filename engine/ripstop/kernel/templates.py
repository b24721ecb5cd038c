"""Business keys and the keys of limits, which are filled in from a step's arguments, as in "refund:{order_id}"."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import combinations
from string import Formatter
from typing import Any

from pydantic import BaseModel, RootModel

from ripstop.base.typed import limits
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec
from ripstop.kernel.shapes import Packed, Types
from ripstop.kernel.signatures import Arguments, Signature
from ripstop.kernel.values import objects
from ripstop.kernel.values.trees import drawn_fields

_LONGEST = 1000  # bytes
_LAST_ATTRIBUTE = re.compile(r"(.+)\.(\w+)")


def stored_form(key: str) -> str:
    """The key with escapes, so that any text can be stored."""
    return codec.dumps(key)[1:-1]


def check_key(key: str) -> str:
    """Return `key`, if it is a valid business key."""
    if not isinstance(key, str) or not 0 < len(key) <= _LONGEST:
        raise InvalidValue(f'The key is {key!r:.80}. Give text of 1 to {_LONGEST} characters, such as "refund:81".')
    return key


class _Filler(Formatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        """500, 500.0 and 500.00 are one amount, so they give one key."""
        if isinstance(value, Decimal | float) and not format_spec:
            limits.check_number(number := Decimal(str(value)))  # a validator may have made it
            text = format(number, "f")
            return text.rstrip("0").rstrip(".") if "." in text else text
        return super().format_field(value, format_spec)


class _SortingFiller(_Filler):
    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        value, first = super().get_field(field_name, args, kwargs)
        return sorted(value, key=repr) if isinstance(value, set | frozenset) else value, first


class _Unstable(Exception):
    pass


class _StableFiller(_Filler):
    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        value, first = super().get_field(field_name, args, kwargs)
        if _text_may_change(value):
            raise _Unstable(
                f"the text of {{{field_name}}} would change with a new field, or from one process to the next, and "
                f"the effect would happen again. Name the ids in it, as in {{{field_name}.id}}"
            )
        return value, first


def _text_may_change(value: Any) -> bool:
    """Whether a value is or contains a set, or an object that prints all its fields."""
    if isinstance(value, set | frozenset):
        return len(value) > 1
    if not objects.is_object(cls := type(value)):
        return any(map(_text_may_change, objects.members(value).values()))
    if isinstance(value, BaseModel):
        return not objects.defines(cls, "__str__", BaseModel) and not isinstance(value, RootModel)
    is_generated = hasattr(cls.__repr__, "__wrapped__")  # by dataclasses
    return is_generated and not objects.defines(cls, "__str__", object)


class Template:
    """A format string for a key. `what` names it in errors, and `fields` are the arguments that it uses."""

    def __init__(self, text: str, what: str) -> None:
        self.text, self._what = text, what
        try:
            fields = [field for _, field, _, _ in Formatter().parse(text) if field is not None]
        except (TypeError, ValueError):
            raise UsageError(f'{what} is {text!r}. Write a template such as "refund:{{order_id}}".') from None
        self.paths = [re.split(r"[.\[]", field.replace("]", "")) for field in fields]
        self.fields = [path[0] for path in self.paths]
        self.attributes = [path for field in fields if (path := _LAST_ATTRIBUTE.fullmatch(field))]
        self._has_only_names = all(map(str.isidentifier, fields)) and text.count("{") == len(fields)

    def fill(self, arguments: Mapping[str, Any], *, stable: bool = False, sorts_sets: bool = False) -> str:
        """With `stable`, refuse a value whose text could differ in another process or release, as a set's does."""
        try:
            if self._has_only_names and all(type(arguments[name]) in (str, int) for name in self.fields):
                key = stored_form(self.text.format_map(arguments))  # the same, and many times faster
            else:
                filler = _StableFiller if stable else _SortingFiller if sorts_sets else _Filler
                key = stored_form(filler().vformat(self.text, (), arguments))
        except _Unstable as error:
            raise InvalidValue(f"{self._what} cannot be filled in: {error}.") from None
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise InvalidValue(f"{self._what} cannot be filled in: {error!r}.") from None
        if (size := len(key.encode())) > _LONGEST:
            raise InvalidValue(f"{self._what} comes to {size} bytes; the limit is {_LONGEST}.")
        return key


def key_of(
    template: Template, signature: Signature, checked: Arguments, given: Iterable[str], packed: Packed, format: int
) -> tuple[str, Types]:
    """A call's business key, and the notes that let the journal tell whether another call has used it."""
    key, marks = template.fill(checked, stable=format > 1), signature.marks(checked, given)
    notes = {
        "former_keys": [each for each in _former_keys(template, signature, checked, packed) if each != key],
        "key_was_drawn": _uses_drawn(template, checked, marks.get("drawn", ())),
    }
    return key, marks | {name: note for name, note in notes.items() if note}


def _former_keys(template: Template, signature: Signature, checked: Arguments, packed: Packed) -> list[str]:
    """How format 1, which read some values as other types, may have spelled the key. The likeliest is last."""
    former = signature.as_read_by_format_1(packed, template.fields)
    keys: list[str] = []
    for count in range(1, len(former) + 1):
        for some in combinations(former, count):
            with suppress(InvalidValue):
                key = template.fill(checked | {name: former[name] for name in some})
                keys = [*(each for each in keys if each != key), key]
    return keys


def _uses_drawn(template: Template, checked: Arguments, drawn_parameters: Iterable[str]) -> bool:
    for path in template.attributes:
        owner = Formatter().get_field(path[1], (), checked)[0]
        if objects.is_object(type(owner)) and path[2] in drawn_fields(owner):
            return True
    return not set(template.fields).isdisjoint(drawn_parameters)
