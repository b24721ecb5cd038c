"""Recognises the exceptions that mean that a call got no answer.

Any other exception is no proof that nothing happened. Only NotDone and a step's own refusals are.
"""

import errno
import re
from collections.abc import Iterator

from ripstop.errors import TIMED_OUT, OutcomeUnknown

# By name, since each HTTP and database library has classes of its own and none of them is ours to import.
_LOST = re.compile(
    r"Timeout|TimedOut|DeadlineExceeded|Connection(Error|Closed|Lost|Reset|Failure)|Disconnect|NetworkError"
    r"|TransportError|ProtocolError|IncompleteRead|ChunkedEncoding|PayloadError|EOFError|SSLError|OperationalError"
    r"|BadStatusLine|RpcError"
)
_UNREACHABLE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN, errno.ENETRESET)
_STATUS_ATTRIBUTES = ("status_code", "status", "http_status", "code")


def leaves_outcome_unknown(error: BaseException) -> bool:
    """Whether a timeout, a lost connection or an HTTP 5xx is anywhere among its causes."""
    return any(map(_is_unanswered, _causes(error)))


def is_refusal(error: BaseException, refusals: tuple[type[Exception], ...]) -> bool:
    """Whether it is a declared refusal. A declared class does not count for a 502 or a garbled reply that it covers."""
    if type(error) in refusals and _is_network_error(type(error)):  # such as a failure to connect, named on purpose
        # Its own causes come from the libraries below. One from the same library is an earlier request's.
        earlier = [each for each in _causes(error) if _library(each) == _library(error) and type(each) not in refusals]
        return not any(map(_is_unanswered, earlier))
    declared = any(
        type(error) is kind if kind.__module__ == "builtins" else isinstance(error, kind) for kind in refusals
    )
    return declared and not leaves_outcome_unknown(error)


def _is_unanswered(error: BaseException) -> bool:
    return (
        isinstance(error, OutcomeUnknown)
        or not isinstance(error, Exception)  # an exit or a cancellation cut the call short
        or _is_network_error(type(error))
        or (isinstance(error, OSError) and error.errno in _UNREACHABLE)
        or _has_unknown_status(error)
    )


def _library(error: BaseException) -> str:
    return type(error).__module__.partition(".")[0]


def _is_network_error(kind: type[BaseException]) -> bool:
    return any(_LOST.search(each.__name__) for each in kind.__mro__)


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    waiting: list[object] = [error]
    while waiting:
        if isinstance(cause := waiting.pop(), BaseException) and id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            waiting += [cause.__cause__, cause.__context__, *cause.args]
            if isinstance(cause, BaseExceptionGroup):
                waiting += cause.exceptions


def _has_unknown_status(error: BaseException) -> bool:
    try:
        response = getattr(error, "response", None)
        statuses = [getattr(source, name, None) for source in (error, response) for name in _STATUS_ATTRIBUTES]
        if isinstance(response, dict):  # botocore
            statuses.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    except Exception:  # a property of the user's exception raised; doubt is the safe answer
        return True
    return any(isinstance(status, int) and (500 <= status <= 599 or status in TIMED_OUT) for status in statuses)
