"""A run's events as server-sent events. A stream that waits holds no thread."""

import json
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from fastapi import HTTPException, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from ripstop.client import AsyncRun, Run
from ripstop.client.cursor import Cursor
from ripstop.errors import DatabaseUnavailable, NotFound
from ripstop.kernel.states import ENDED
from ripstop.web.access import Login

MOST_STREAMS = 500  # of one tenant
RECHECK_AFTER = 5.0
# A session may be all in its cookie. Only a new request shows that it has ended, so the reader must connect again.
HOSTS_STREAM_LASTS = 60.0
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "`event` is the type, `id` the cursor, and `data` JSON with type, time, step, data and cursor.",
        "content": {"text/event-stream": {}},
    },
    204: {"description": "The run has ended, and no event follows that one."},
}
_SLOWEST_READER = 60.0

_threads = ThreadPoolExecutor(4, "ripstop-events")  # so that streams leave most database connections to requests
_open: Counter[str | None] = Counter()


def stream(run: Run[Any], after: str | None, login: Login, *, follow: bool = True) -> Response:
    """Call it in a thread. The login is checked again as events come, so that the stream ends with it."""
    Cursor.load(run.id, after)  # refused now, while a status can still be sent
    if after and run.status() in ENDED and next(run.events(after, follow=False), None) is None:
        return Response(status_code=204)  # which tells a browser not to connect again
    if _open[run._connection.tenant] >= MOST_STREAMS:
        raise HTTPException(429, f"The limit of {MOST_STREAMS} open streams is reached.", {"Retry-After": "5"})
    return EventSourceResponse(_messages(run, after, login, follow), sep="\n", send_timeout=_SLOWEST_READER)


async def _messages(run: Run[Any], after: str | None, login: Login, follow: bool) -> AsyncIterator[ServerSentEvent]:
    tenant, checked_at = run._connection.tenant, time.monotonic()
    ends_at = checked_at + HOSTS_STREAM_LASTS if follow and login.is_the_hosts else math.inf
    _open[tenant] += 1
    try:
        with suppress(NotFound, DatabaseUnavailable):  # the reader connects again, and then gets the error
            async for event in AsyncRun(run, _threads).events(after, follow):
                if time.monotonic() - checked_at > RECHECK_AFTER:
                    if time.monotonic() > ends_at or not await login.holds():
                        return
                    checked_at = time.monotonic()
                yield ServerSentEvent(json.dumps(event.as_json()), event=event.type, id=event.cursor or None, sep="\n")
    finally:
        _open[tenant] -= 1
