"""JSON that a model wrote, read so that a Decimal gets every digit of it."""

import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Self

from ripstop.base.typed import limits
from ripstop.kernel import codec


class Digits(float):
    """A float that was written otherwise than Python prints it. Pydantic makes a Decimal from a float's str()."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.text,)

    @property
    def is_rounded(self) -> bool:
        return Decimal(self.text) != Decimal(float.__repr__(self))


def loads(text: str) -> Any:
    return json.loads(text, parse_float=_fraction)


def loads_storable(text: str, deepest: int = limits.DEEPEST) -> Any:
    """Like `loads`, but it raises ValueError for a value that the journal could not keep."""
    limits.check_json(text, deepest)
    value = json.loads(text, parse_float=lambda it: _fraction(limits.checked_digits(it)), parse_int=limits.checked_int)
    codec.dumps(value)  # refuses NaN and infinity
    return value


def _fraction(digits: str) -> float:
    return number if repr(number := float(digits)) == digits else Digits(digits)


def dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(name)}: {dumps(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(dumps, value))}]"
    return value.text if isinstance(value, Digits) else json.dumps(value, ensure_ascii=False)


def among(value: Any) -> Iterator[Digits]:
    if isinstance(value, Digits):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from among(item)


def replaced(value: Any, replace: Callable[[Digits], Any]) -> Any:
    return codec.map_leaves(value, lambda leaf: replace(leaf) if isinstance(leaf, Digits) else leaf)


def as_text(value: Any, validated: Any) -> Any:
    """`value` with its Digits as text wherever its `validated` form has a Decimal."""
    if isinstance(value, dict) and isinstance(validated, dict):
        return {name: as_text(item, validated.get(name)) for name, item in value.items()}
    if isinstance(value, list) and isinstance(validated, list) and len(value) == len(validated):
        return list(map(as_text, value, validated))
    return value.text if isinstance(value, Digits) and isinstance(validated, Decimal) else value
