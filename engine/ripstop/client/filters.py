"""Checks the filters of a client's lists."""

from collections.abc import Sequence

from ripstop.errors import InvalidValue, suggestion
from ripstop.kernel.names import check_label, check_name
from ripstop.kernel.states import RunStatus

_LONGEST_PAGE = 10_000


def several(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()


def user(id: str | None) -> str | None:
    return None if id is None else check_label(id, "A user's id")


def agent(name: str | None) -> str | None:
    return None if name is None else check_name(name, "agent")


def status(text: str) -> str:
    word = str(text).strip().lower().replace("-", "_").replace(" ", "_").replace("canceled", "cancelled")
    if word not in (known := [each.value for each in RunStatus]):
        raise InvalidValue(f"There is no status {text!r}. {suggestion(word, known)}")
    return word


def page(limit: int) -> int:
    if not isinstance(limit, int) or not 0 < limit <= _LONGEST_PAGE:
        raise InvalidValue(f"limit is {limit!r}. Give a number from 1 to {_LONGEST_PAGE:,}.")
    return limit
