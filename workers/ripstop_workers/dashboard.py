"""Flower, on ripstop's Celery app."""

import asyncio
import ipaddress
import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from flower import command
from flower.app import Flower
from flower.urls import settings as web_settings
from flower.views import BaseHandler
from kombu.exceptions import ChannelError
from tornado.ioloop import IOLoop
from tornado.options import Error as OptionError
from tornado.options import options

from ripstop.errors import UsageError
from ripstop.journal.db.apps import open_app
from ripstop.journal.lifecycle import due
from ripstop.journal.reads import views
from ripstop.kernel.states import RunStatus
from ripstop.runtime.publish import journal_with_broker
from ripstop.settings import Settings
from ripstop_workers import events
from ripstop_workers.brokers import broker_for
from ripstop_workers.celery_app import CeleryApp

_COLUMNS = "name,state,kwargs,result,received,runtime,worker"
_USER = "ripstop"
_LOOPBACK = "127.0.0.1"
log = logging.getLogger("ripstop.broker")

_MIRROR_EVERY = 1.0
_MOST_RUNS = 200


def serve(app: CeleryApp, host: str, port: int, extra_args: Sequence[str], password: str | None) -> None:
    """Blocks. FLOWER_* variables are read too."""
    _configure([f"--address={host}", f"--port={port}", *extra_args])
    _require_login(password)
    flower, url = _listen(app, IOLoop.current(), "--host or --port")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print(f"Flower is ready at {url}", flush=True)
        flower.start()
    flower.stop()


@contextmanager
def in_background(app: CeleryApp, port: int) -> Iterator[str]:
    """A read-only Flower on loopback, and its URL. With an in-process broker it sees the workers of this process."""
    _configure([f"--address={_LOOPBACK}", f"--port={port}", "--read_only", "--logging=none", f"--conf={os.devnull}"])
    loop, stopped = IOLoop(make_current=False), threading.Event()

    async def listen() -> tuple[Flower, str]:  # tornado joins its sockets to the loop that is running
        return _listen(app, loop, "--flower-port")

    def run() -> None:
        asyncio.set_event_loop(loop.asyncio_loop)
        flower.start()

    flower, url = loop.run_sync(listen)
    threading.Thread(target=run, name="ripstop-flower", daemon=True).start()
    arguments = app.settings, flower.events.state.tasks, stopped
    threading.Thread(target=_mirror_runs, args=arguments, name="ripstop-mirror", daemon=True).start()
    try:
        yield url
    finally:
        stopped.set()
        loop.add_callback(flower.stop)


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


def _listen(app: CeleryApp, loop: IOLoop, option: str) -> tuple[Flower, str]:
    BaseHandler.get_broker = lambda handler: _QueueCounter(handler.capp)
    flower = Flower(capp=app, options=options, io_loop=loop, **web_settings)
    host = f"[{options.address}]" if ":" in options.address else options.address
    try:
        return flower, f"http://{host}:{flower.start_http_server()}"
    except OSError as error:
        raise UsageError(
            f"Flower cannot listen on {host}:{options.port}: {error.strerror}. Choose another {option}."
        ) from error


def _mirror_runs(settings: Settings, rows: Mapping[str, Any], stopped: threading.Event) -> None:
    """Announce each of the newest runs that Flower's `rows` lack, or show with another status.

    Flower has had no event of earlier runs, of runs that no worker serves, or of other processes' runs.
    """
    broker, app = broker_for(settings), settings.app_name
    while not stopped.wait(_MIRROR_EVERY):
        try:
            journal = journal_with_broker(open_app(settings)[1], settings, broker, patient=False)
            runs = views.newest_bulletins(journal, _MOST_RUNS)
            if changed := [
                run for run in runs if _shown_status(rows.get(events.run_row_id(run.run, app))) != run.status
            ]:
                with_reason = {bulletin.run: bulletin for bulletin in due.waiting_bulletins(journal, _MOST_RUNS)}
                broker.emit(
                    [events.run_changed(broker.hostname, with_reason.get(run.run, run), app) for run in changed]
                )
        except Exception as error:
            log.debug("Could not read the newest runs: %r", error)


def _shown_status(row: Any) -> str | None:
    return None if row is None else (row.result or RunStatus.QUEUED).partition(":")[0]
