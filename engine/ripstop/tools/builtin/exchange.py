"""One HTTP request and its reply, to a guarded address, within a deadline and a size.

It uses httpcore2 directly, which takes no proxy from the environment, follows no redirect and logs no URL.
"""

import ssl
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpcore2
from httpx2 import URL

from ripstop.base.durations import describe
from ripstop.errors import NotDone, OutcomeUnknown
from ripstop.tools.builtin.addresses import AddressGuard

_CHUNK = 16_384
_TROUBLE = (httpcore2.TimeoutException, httpcore2.NetworkError, httpcore2.ProtocolError)


@dataclass(frozen=True, slots=True)
class Reply:
    """`flaw` says why the body is left out. The status still tells what became of the request."""

    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    flaw: str | None = None


def exchange(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    guard: AddressGuard,
    deadline: float,
    max_bytes: int,
) -> Reply:
    """Raises NotDone if no byte of the request left, and OutcomeUnknown if one did and no status came back."""
    wire = _Wire(guard, deadline)
    target = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    sent = {"host": url.netloc.decode(), "user-agent": "ripstop", "accept": "*/*", "accept-encoding": "gzip", **headers}
    if body is None and method in ("POST", "PUT", "PATCH"):
        body = b""  # some servers insist on a length
    allowed = describe(max(0, round(deadline - time.monotonic(), 1)))
    try:
        with (
            httpcore2.ConnectionPool(network_backend=wire) as pool,
            pool.stream(method, target, headers=list(sent.items()), content=body) as response,
        ):
            received = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
            try:
                content = _read(response.iter_stream(), received.get("content-encoding", ""), max_bytes)
            except (*_TROUBLE, ValueError, zlib.error) as error:
                return Reply(response.status, received, b"", _cause(error, allowed))
            return Reply(response.status, received, content)
    except _TROUBLE as error:
        if wire.wrote:
            raise OutcomeUnknown(f"The request to {url.host} got no reply: {_cause(error, allowed)}.") from None
        raise NotDone(f"{url.host} cannot be reached: {_cause(error, allowed)}.") from None


def _cause(error: Exception, allowed: str) -> str:
    if isinstance(error, httpcore2.TimeoutException):
        return f"it took more than {allowed} (timeout=)"
    return str(error)[:200].rstrip(".") or "the connection was lost"


def _read(chunks: Iterable[bytes], encoding: str, limit: int) -> bytes:
    if (encoding := encoding.strip().lower()) not in ("", "identity", "gzip"):
        raise ValueError(f"it is encoded as {encoding!r:.40}, which was not asked for")
    inflater = zlib.decompressobj(wbits=31) if encoding == "gzip" else None
    body, received = bytearray(), 0
    for chunk in chunks:
        received += len(chunk)
        body += inflater.decompress(chunk, limit + 1 - len(body)) if inflater else chunk
        if len(body) > limit or received > limit + _CHUNK:
            raise ValueError(f"it has more than {limit:,} bytes (max_bytes=). Ask for less")
    if inflater and received and (not inflater.eof or inflater.unused_data):
        raise ValueError("it is not one whole gzip stream")
    return bytes(body)


class _Wire(httpcore2.NetworkBackend, httpcore2.NetworkStream):
    """One connection. Every wait ends at the same deadline, so a reply that trickles in cannot go on for ever."""

    _stream: httpcore2.NetworkStream

    def __init__(self, guard: AddressGuard, deadline: float) -> None:
        self._guard, self._deadline = guard, deadline
        self.wrote = False

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore2.NetworkStream:
        addresses = self._guard.addresses(host, port)
        failure: Exception = httpcore2.ConnectError("it has no address")
        for index, address in enumerate(addresses):
            try:
                timeout = self._left() / min(len(addresses) - index, 2)  # a dead address leaves time for the next
                self._stream = httpcore2.SyncBackend().connect_tcp(address, port, timeout)
                return self
            except _TROUBLE as error:
                failure = error
        raise failure

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.NetworkStream:
        self._stream = self._stream.start_tls(ssl_context, server_hostname, self._left())
        return self

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _CHUNK):
            left, self.wrote = self._left(), True
            self._stream.write(buffer[start : start + _CHUNK], left)

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def _left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise httpcore2.TimeoutException
        return left
