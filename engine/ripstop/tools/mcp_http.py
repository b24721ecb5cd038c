"""MCP over streamable HTTP and SSE, with a bound on replies and a record of whether a call reached the server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ripstop.tools.endpoint import DIAL_TIMEOUT
from ripstop.tools.failures import TURNED_AWAY
from ripstop.tools.remote import LARGEST_REPLY, TOO_LARGE

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
# The protocol gives these three to a bad session, origin or scope. A tool's own errors come inside a message.
_TURNED_AWAY = {each for each in TURNED_AWAY if each >= 400} | {400, 403, 404}
_KEEP_ALIVE = 1.0  # shorter than servers', or one may close a connection just as a call is sent on it


@dataclass
class Delivery:
    """What HTTP tells of one call. The library gives the same errors for calls that ran and calls that did not."""

    deadline: asyncio.Timeout | None = None
    posted: int = 0
    turned_away: int = 0
    trouble: str | None = None

    @property
    def never_arrived(self) -> bool:
        return 0 < self.turned_away == self.posted

    def give_up(self) -> None:
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(0)


# The library sends each message in the context of the task that asked for it.
DELIVERY: ContextVar[Delivery] = ContextVar("delivery")


class HttpTransport:
    def __init__(self, url: str, headers: dict[str, str], *, sse: bool) -> None:
        self._url, self._headers, self.sse = url, headers, sse
        self.broken = False
        self.trouble: str | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        client, largest = _Client(self, self._headers), 2 * LARGEST_REPLY  # so that our limit is hit first
        if self.sse:
            async with sse_client(
                self._url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=largest
            ) as pair:
                yield pair
        else:
            async with (
                client,
                streamable_http_client(
                    self._url, http_client=client, max_sse_event_size=largest, keep_open_on_network_error=True
                ) as pair,
            ):
                yield pair


class _Client(httpx2.AsyncClient):
    def __init__(self, owner: HttpTransport, headers: dict[str, str]) -> None:
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE)
        super().__init__(headers=headers, timeout=httpx2.Timeout(None, connect=DIAL_TIMEOUT), limits=limits)
        self._owner = owner

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "DELETE":  # ending a session must not wait on a hung server
            request.extensions["timeout"] = httpx2.Timeout(_KEEP_ALIVE).as_dict()
        delivery, posting = DELIVERY.get(), request.method == "POST"
        if posting:
            delivery.posted, delivery.trouble = delivery.posted + 1, None
        options["stream"] = True
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as error:
            self._note(delivery, posting, str(error) or type(error).__name__, isinstance(error, _NEVER_SENT))
            raise
        if (status := response.status_code) in (307, 308):
            delivery.posted -= posting  # the library sends it again, if it stays on this server
        if status >= 400 or (status >= 300 and not self._owner.sse):
            self._note(delivery, posting, f"HTTP {status} {response.reason_phrase}", status in _TURNED_AWAY)
        headers = [pair for pair in response.headers.raw if pair[0].lower() != b"content-encoding"]
        body = _Bounded(response, self._owner, delivery)
        bounded = httpx2.Response(status, headers=headers, stream=body, request=request)
        bounded.next_request = response.next_request
        return bounded

    def _note(self, delivery: Delivery, posting: bool, trouble: str, turned_away: bool) -> None:
        if posting or self._owner.sse:
            delivery.trouble = trouble
            delivery.turned_away += posting and turned_away
        if self._owner.sse:  # the library only logs it, and the call would wait for its deadline
            self._owner.broken = True
            delivery.give_up()


class _Bounded(httpx2.AsyncByteStream):
    """A decoded body. That of a GET is a stream of many messages, so there the bound is on a line."""

    def __init__(self, response: httpx2.Response, owner: HttpTransport, delivery: Delivery) -> None:
        self._response, self._owner, self._delivery = response, owner, delivery
        self._listening = response.request.method == "GET" and response.is_success

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for chunk in self._response.aiter_bytes():
                size = len(chunk) if self._listening and b"\n" in chunk else size + len(chunk)
                if size > LARGEST_REPLY:
                    self._owner.trouble = self._delivery.trouble = TOO_LARGE
                    raise httpx2.ReadError(TOO_LARGE, request=self._response.request)
                yield chunk
        finally:
            self._owner.broken |= self._listening and self._owner.sse

    async def aclose(self) -> None:
        await self._response.aclose()
