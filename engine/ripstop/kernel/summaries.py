"""An approval's summary, as in "Refund {amount} for order {order.id}".

It is filled in from the call's JSON by whoever shows it, so it follows an edit and needs none of the user's code.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from string import Formatter
from typing import Any, NamedTuple

from ripstop.errors import UsageError
from ripstop.kernel import codec

_LONGEST, _LONGEST_VALUE = 500, 200
_FIELD = re.compile(r"[^\W\d]\w*(\.\w+|\[\w+\])*")
_NUMBER_FORMAT = re.compile(r",?(\.\d{1,2}f)?")


class Part(NamedTuple):
    text: str
    is_value: bool  # it comes from an argument, and so perhaps from a model or a customer


def parameters_in(template: str) -> list[str]:
    """Raises UsageError for a template that cannot be filled in."""
    try:
        if not isinstance(template, str) or len(template) > _LONGEST:
            raise ValueError(f"it is not text of up to {_LONGEST} characters")
        fields = [each[1:] for each in Formatter().parse(template) if each[1] is not None]
        for field, spec, conversion in fields:
            if conversion or not _FIELD.fullmatch(field or "") or not _NUMBER_FORMAT.fullmatch(spec or ""):
                raise ValueError("braces hold a parameter, as in {amount}, {amount:,.2f} or {payee.name}")
    except ValueError as problem:
        raise UsageError(
            f'summary= is {template!r:.80}: {problem}. Write a line such as "Refund {{amount}} to {{payee}}".'
        ) from None
    return [_path(field or "")[0] for field, _, _ in fields]


def parts(template: str, arguments: Mapping[str, Any]) -> list[Part]:
    found = []
    for words, field, spec, _ in Formatter().parse(template):
        if words:
            found.append(Part(words, False))
        if field is not None:
            found.append(Part(_value(field, spec or "", arguments), True))
    return found


def fill(template: str, arguments: Mapping[str, Any]) -> str:
    return "".join(part.text for part in parts(template, arguments))


def _path(field: str) -> list[str]:
    return re.findall(r"\w+", field)


def _value(field: str, spec: str, value: Any) -> str:
    try:
        for name in _path(field):
            value = value[int(name) if isinstance(value, list) else name]
    except (LookupError, TypeError, ValueError):  # a property, or an optional part that is missing
        return f"{{{field}}}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if spec and codec.is_number(value) and len(text) <= _LONGEST_VALUE:
        with suppress(ArithmeticError):
            exact = Decimal(text)
            # A format must not round what is approved.
            if abs(exact.adjusted()) <= _LONGEST_VALUE and Decimal(format(exact, spec).replace(",", "")) == exact:
                text = format(exact, spec)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"
