"""Knows the exceptions that mean that a call got no answer.

Any other exception is no proof that nothing happened. Only NotDone and a step's own refusals are.
"""

import errno
import re
from collections.abc import Iterator

from ripstop.errors import OutcomeUnknown

# By name, since each HTTP and database library has classes of its own and none of them is ours to import.
_LOST = re.compile(
    r"Timeout|TimedOut|DeadlineExceeded|Connection(Error|Closed|Lost|Reset|Failure)|Disconnect|NetworkError"
    r"|TransportError|ProtocolError|IncompleteRead|ChunkedEncoding|PayloadError|EOFError|SSLError|OperationalError"
    r"|BadStatusLine|RpcError"
)
_UNREACHABLE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN, errno.ENETRESET)
_TIMED_OUT = (408, 499)  # a server or a proxy gave up waiting
_STATUS_ATTRIBUTES = ("status_code", "status", "http_status", "code")


def leaves_outcome_unknown(error: BaseException) -> bool:
    """Whether a timeout, a lost connection or an HTTP 5xx is anywhere among its causes."""
    return any(
        isinstance(cause, OutcomeUnknown)
        or not isinstance(cause, Exception)  # an exit or a cancellation cut the call short
        or any(_LOST.search(kind.__name__) for kind in type(cause).__mro__)
        or (isinstance(cause, OSError) and cause.errno in _UNREACHABLE)
        or _has_unknown_status(cause)
        for cause in _causes(error)
    )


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
    return any(isinstance(status, int) and (500 <= status <= 599 or status in _TIMED_OUT) for status in statuses)
