"""How a tool's call can fail, and which failures are evidence that nothing happened."""

from collections.abc import Iterable
from typing import Any

from ripstop.errors import TIMED_OUT, NotDone, RipstopError, UsageError

Refusal = int | str  # an HTTP status or an MCP error code, or words of the error

# HTTP defines each of these statuses to mean that the request was not carried out.
TURNED_AWAY = frozenset({307, 308, 401, 405, 407, 411, 413, 414, 415, 429, 431})


class ToolError(RipstopError):
    """A server answered that a call failed. That does not say how far the call had got."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class ToolRefused(NotDone):
    """A call was not carried out, and another try would fare no better."""


def is_client_error(status: int) -> bool:
    return 400 <= status < 500 and status not in TIMED_OUT


def is_declared(error: ToolError, refusals: Iterable[Refusal]) -> bool:
    said = str(error).casefold()
    return any(each == error.code if isinstance(each, int) else each.casefold() in said for each in refusals)


def checked_refusals(given: Any, what: str) -> list[Refusal]:
    """A number in quotes counts as a code. Matched as text, "402" would also be found in an order's number."""
    refusals: list[Refusal] = []
    for each in given if isinstance(given, list | tuple | set | frozenset) else [given]:
        if isinstance(each, str):
            each = int(each) if each.strip().removeprefix("-").isdecimal() else each.strip()
        if type(each) not in (int, str) or each == "":
            raise UsageError(f'{what} has {each!r}. Write statuses or words of the error, as in [402, "declined"].')
        if isinstance(each, int) and each >= 0 and not is_client_error(each):
            raise UsageError(
                f"{what} has {each}, which can also follow a call that was carried out. "
                "Write a status from 400 to 498, other than 408."
            )
        refusals.append(each)
    return refusals
