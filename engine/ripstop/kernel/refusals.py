"""Checks the exceptions that a step declares to mean that nothing happened. A wrong one would free a key."""

import re
from collections.abc import Iterator
from typing import Any

from ripstop.errors import NotDone, OutcomeUnknown, UsageError

_LOST = (TimeoutError, ConnectionResetError, ConnectionAbortedError, BrokenPipeError, OutcomeUnknown)
# By name, since each client library has classes of its own. Waiting to connect sends nothing.
_LOST_NAME = re.compile(r"(?<!Connect)(?<!Pool)Timeout|TimedOut|Connection(Error|Closed|Lost|Reset)|Disconnect")


def check_refusals(given: Any, what: str) -> tuple[type[Exception], ...]:
    """The classes in `given`; `what` names the option in the error."""
    kinds = tuple(given) if isinstance(given, list | tuple | set | frozenset) else () if given is None else (given,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise UsageError(f"{what} has {kind!r:.80}. Write exception classes, such as refusals=(CardDeclined,).")
        if kind is NotDone:
            raise UsageError(f"{what} has NotDone, which is retried, and a refusal is not. Leave it out.")
        if lost := next(_lost_among(kind), None):
            covers = "" if lost is kind else f", and so {lost.__name__}"
            raise UsageError(
                f"{what} has {kind.__name__}{covers}, which can be raised after the request has gone out. "
                "Name only exceptions that mean that nothing happened, such as a declined card."
            )
    return kinds


def _lost_among(kind: type[Exception]) -> Iterator[type[Exception]]:
    """The timeouts and lost connections that `except kind` catches. Other packages' subclasses come and go."""
    if issubclass(kind, _LOST) or _LOST_NAME.search(kind.__name__):
        yield kind
    yield from (lost for lost in _LOST if issubclass(lost, kind))
    for subclass in kind.__subclasses__():
        if subclass.__module__.partition(".")[0] == kind.__module__.partition(".")[0]:
            yield from _lost_among(subclass)
