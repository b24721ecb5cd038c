"""Flower, on ripstop's Celery app."""

import signal
from collections.abc import Sequence
from contextlib import suppress

from flower import command
from flower.app import Flower
from flower.urls import settings as web_settings
from tornado.options import Error as OptionError
from tornado.options import options

from ripstop.errors import UsageError
from ripstop_workers.celery_app import CeleryApp

_COLUMNS = "name,state,kwargs,result,received,runtime,worker"


def serve(app: CeleryApp, host: str, port: int, extra_args: Sequence[str]) -> None:
    """Blocks. FLOWER_* variables are read too. With an in-process broker it sees the workers of this process."""
    if unknown := [argument for argument in extra_args if not command.is_flower_option(argument)]:
        raise UsageError(f"Flower has no option {unknown[0]!r}. Write its options as --name=value.")
    options.tasks_columns = _COLUMNS
    options.enable_events = False  # ripstop's workers always send them
    try:
        command.apply_env_options()
        command.apply_options("flower", [f"--address={host}", f"--port={port}", *extra_args])
    except (OptionError, ValueError) as error:
        raise UsageError(f"Flower refused its options: {error}") from error
    command.extract_settings()
    command.setup_logging()
    flower = Flower(capp=app, options=options, **web_settings)
    try:
        bound_port = flower.start_http_server()
    except OSError as error:
        raise UsageError(f"Flower cannot listen on {host}:{port}: {error.strerror}. Choose another.") from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Flower is ready at http://{host}:{bound_port}", flush=True)
    with suppress(KeyboardInterrupt):
        flower.start()
    flower.stop()
