"""Serves the console and the web hook with uvicorn."""

import asyncio
import ipaddress
import logging
import re
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import uvicorn
from fastapi import FastAPI

from ripstop.errors import UsageError

_DRAIN = 10
_DRAIN_IN_BACKGROUND = 1
# Every token is longer than this, and a UUID is shorter. Going by length also covers a link that arrives mangled.
_SECRET_IN_URL = re.compile(r"(?<=\?).+|[^/?]{41,}")


def listen(host: str, port: int, option: str = "--host or --port") -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UsageError(f"Cannot listen on {host}:{port}: {cause}. Choose another {option}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


def serve(web: FastAPI, host: str, port: int, proxies: Sequence[str], on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the URL once connections are accepted."""
    server = _server(web, proxies, _DRAIN)
    # uvicorn raises the signal again after it has drained.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        on_ready(url_of(listener))
        server.run([listener])


@contextmanager
def in_background(web: FastAPI, listener: socket.socket, proxies: Sequence[str] = ()) -> Iterator[None]:
    server = _server(web, proxies, _DRAIN_IN_BACKGROUND)
    thread = threading.Thread(target=server.run, args=([listener],), name="ripstop-web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(_DRAIN)


def _server(web: FastAPI, proxies: Sequence[str], drain: int) -> uvicorn.Server:
    """X-Forwarded-For and X-Forwarded-Proto are believed only from `proxies`."""
    logging.getLogger("uvicorn.access").addFilter(_hide_tokens)
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    config = uvicorn.Config(
        web,
        log_config=None,
        timeout_graceful_shutdown=drain,
        forwarded_allow_ips=[_network(proxy) for proxy in proxies],
        server_header=False,
        ws="none",  # its handshakes are logged apart, with their whole URL
    )
    config.load()
    return uvicorn.Server(config)


def _network(proxy: str) -> str:
    """Check a proxy's address. uvicorn would take a misspelt one for a name, and silently trust nobody."""
    try:
        return str(ipaddress.ip_network(proxy, strict=False))
    except ValueError:
        raise UsageError(
            f"The trusted proxy {proxy!r} is not an IP address or a network. Write 127.0.0.1 or 10.0.0.0/8."
        ) from None


def _hide_tokens(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        client, method, url, *rest = record.args
        record.args = (client, method, _SECRET_IN_URL.sub("...", str(url)), *rest)
    return True


def _is_a_fault(record: logging.LogRecord) -> bool:
    """A stream of events can last for days, so cutting it off is part of any shutdown."""
    is_cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (is_cancelled or "timeout graceful shutdown exceeded" in str(record.msg))
