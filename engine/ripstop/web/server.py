"""Serves the web hook with uvicorn."""

import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from ripstop.errors import UsageError
from ripstop.journal.schema import open_database
from ripstop.settings import Settings
from ripstop.web import create_app

_DRAIN = 10


def serve(settings: Settings, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the URL once connections are accepted."""
    open_database(settings.database_url)  # a wrong URL is told now, and not to the first caller
    config = uvicorn.Config(create_app(settings), log_config=None, timeout_graceful_shutdown=_DRAIN)
    config.load()
    # uvicorn raises the signal again after it has drained.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        address = f"[{host}]" if listener.family == socket.AF_INET6 else host
        on_ready(f"http://{address}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UsageError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
