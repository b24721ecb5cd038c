"""Keys made from a step's arguments, such as "refund:{order_id}"."""

import re
from collections.abc import Mapping
from decimal import Decimal
from string import Formatter
from typing import Any

from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec

_LONGEST = 1000  # bytes


def stored_form(key: str) -> str:
    """Escaped, so that any text can be stored."""
    return codec.dumps(key)[1:-1]


def check_key(key: str) -> str:
    """`key`, if it can be a business key."""
    if not isinstance(key, str) or not 0 < len(key) <= _LONGEST:
        raise InvalidValue(f'The key is {key!r:.80}. Give text of 1 to {_LONGEST} characters, such as "refund:81".')
    return key


class _Filler(Formatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        """500, 500.0 and 500.00 are one amount, so they give one key."""
        if isinstance(value, Decimal | float) and not format_spec:
            text = format(Decimal(str(value)), "f")
            return text.rstrip("0").rstrip(".") if "." in text else text
        return super().format_field(value, format_spec)


class Template:
    """`what` names it in errors. `fields` are the arguments that it uses."""

    def __init__(self, text: str, what: str) -> None:
        self.text, self._what = text, what
        try:
            fields = [field for _, field, _, _ in Formatter().parse(text) if field is not None]
        except (TypeError, ValueError):
            raise UsageError(f'{what} is {text!r}. Write a template such as "refund:{{order_id}}".') from None
        self.fields = [re.split(r"[.\[]", field)[0] for field in fields]

    def fill(self, arguments: Mapping[str, Any]) -> str:
        try:
            key = stored_form(_Filler().vformat(self.text, (), arguments))
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise InvalidValue(f"{self._what} cannot be filled in: {error!r}.") from None
        if (size := len(key.encode())) > _LONGEST:
            raise InvalidValue(f"{self._what} comes to {size} bytes; the limit is {_LONGEST}.")
        return key
