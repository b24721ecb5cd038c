"""Flower, on ripstop's Celery app."""

import asyncio
import ipaddress
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from flower import command
from flower.urls import settings as web_settings
from flower.views import BaseHandler
from kombu.exceptions import ChannelError
from tornado.ioloop import IOLoop
from tornado.options import Error as OptionError
from tornado.options import options

from ripstop.base.database_urls import shown
from ripstop.errors import UsageError
from ripstop.journal.reads.outlines import Outlines
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.dashboard.listener import Listener
from ripstop_workers.dashboard.mirror import Mirror
from ripstop_workers.dashboard.pages import Dashboard

_COLUMNS = "name,state,kwargs,result,received,runtime,worker"
_USER = "ripstop"
_LOOPBACK = "127.0.0.1"
_TIME_TO_STOP = 5.0


def serve(app: CeleryApp, host: str, port: int, extra_args: Sequence[str], password: str | None) -> None:
    """Blocks. FLOWER_* variables are read too."""
    _configure([f"--address={host}", f"--port={port}", *extra_args])
    _require_login(password)
    flower, url = _listen(app, IOLoop.current(), "--host or --port")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: flower.request_stop())
    print(f"Flower checks its rows against {shown(app.settings.database_url)}")
    print(f"Flower is ready at {url}", flush=True)
    flower.start()


@contextmanager
def in_background(app: CeleryApp, port: int) -> Iterator[str]:
    """A read-only Flower on loopback, and its URL. With an in-process broker it sees the workers of this process."""
    _configure([f"--address={_LOOPBACK}", f"--port={port}", "--read_only", "--logging=none", f"--conf={os.devnull}"])
    loop = IOLoop(make_current=False)

    async def listen() -> tuple[Dashboard, str]:  # tornado joins its sockets to the loop that is running
        return _listen(app, loop, "--flower-port")

    def run() -> None:
        asyncio.set_event_loop(loop.asyncio_loop)
        flower.start()

    flower, url = loop.run_sync(listen)
    (thread := threading.Thread(target=run, name="ripstop-flower", daemon=True)).start()
    try:
        yield url
    finally:
        flower.request_stop()
        thread.join(_TIME_TO_STOP)


def _configure(arguments: Sequence[str]) -> None:
    if unknown := [argument for argument in arguments if not command.is_flower_option(argument)]:
        raise UsageError(f"Flower has no option {unknown[0]!r}. Write its options as --name=value.")
    options.tasks_columns = _COLUMNS
    options.enable_events = False  # ripstop's workers always send them
    try:
        command.apply_env_options()
        command.apply_options("flower", arguments)
    except (OptionError, ValueError, OSError) as error:
        raise UsageError(f"Flower refused its options: {error}") from error
    command.extract_settings()
    command.setup_logging()
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # it asks for workers before there is one


def _require_login(password: str | None) -> None:
    """Refuses a public address with no login. It reads Flower's final options, since three sources can set them."""
    if password:
        if not password.isascii():  # Flower's comparison raises on anything else
            raise UsageError("Flower takes only ASCII in RIPSTOP_FLOWER_PASSWORD. Make one with: openssl rand -hex 32")
        options.basic_auth = [f"{_USER}:{password}"]
    logins = options.basic_auth or ()
    has_login = all(login.partition(":")[2] for login in logins) if logins else bool(options.auth)
    if not (has_login or options.unix_socket or _is_loopback(options.address)):
        raise UsageError(
            f"Flower will not listen on {options.address or 'every address'} without a password. "
            f"Set RIPSTOP_FLOWER_PASSWORD or RIPSTOP_FLOWER_PASSWORD_FILE; the user is {_USER}."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _QueueCounter:
    """For Flower's Broker tab, whose own Redis client drops the URL's TLS options, and a socket's user and database."""

    def __init__(self, app: CeleryApp) -> None:
        self._app = app

    async def queues(self, names: Sequence[str]) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._count, names)

    def _count(self, names: Sequence[str]) -> list[dict[str, Any]]:
        counts = dict.fromkeys(names, 0)
        with self._app.connection_for_read() as connection, connection.channel() as channel:
            for name in names:
                with suppress(ChannelError):  # in Redis an empty queue does not exist
                    counts[name] = channel.queue_declare(name, passive=True).message_count
        return [{"name": name, "messages": count} for name, count in counts.items()]


def _listen(app: CeleryApp, loop: IOLoop, option: str) -> tuple[Dashboard, str]:
    BaseHandler.get_broker = lambda handler: _QueueCounter(handler.capp)
    listener = Listener(
        app,
        loop,
        db=options.db,
        persistent=options.persistent,
        enable_events=options.enable_events,
        state_save_interval=options.state_save_interval,
        max_workers_in_memory=options.max_workers,
        max_tasks_in_memory=options.max_tasks,
    )
    mirror = Mirror(listener.rows, Outlines(app.settings))
    flower = Dashboard(listener, mirror, capp=app, options=options, io_loop=loop, **web_settings)
    host = f"[{options.address}]" if ":" in options.address else options.address
    try:
        return flower, f"http://{host}:{flower.start_http_server()}"
    except OSError as error:
        raise UsageError(
            f"Flower cannot listen on {host}:{options.port}: {error.strerror}. Choose another {option}."
        ) from error
