"""JSON that a model wrote, read so that a Decimal gets every digit of it."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Self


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
    return json.loads(text, parse_float=lambda digits: n if repr(n := float(digits)) == digits else Digits(digits))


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


def spelled(value: Any, spell: type[str] | type[float]) -> Any:
    """`value` with its Digits as text, or as plain floats."""
    if isinstance(value, dict):
        return {name: spelled(item, spell) for name, item in value.items()}
    if isinstance(value, list):
        return [spelled(item, spell) for item in value]
    return spell(value) if isinstance(value, Digits) else value
