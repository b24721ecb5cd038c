"""The commands that run a deployment and watch it: worker, serve, flower and metrics."""

import gc
from typing import Annotated

import typer

from ripstop.cli.logs import LogFormat, LogLevel, set_up_logging
from ripstop.cli.options import Host, Port, Sources
from ripstop.cli.output import log_to_stderr, say
from ripstop.settings import Settings

commands = typer.Typer()

LOOPBACK = "127.0.0.1"


@commands.command()
def worker(
    sources: Sources,
    concurrency: Annotated[int, typer.Option(metavar="N", help="How many steps run at once.")] = 32,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A queue to serve; repeatable. Default: all that the steps name."),
    ] = None,
    log_format: Annotated[LogFormat | None, typer.Option(case_sensitive=False, help="Default: text.")] = None,
    log_level: Annotated[
        LogLevel | None, typer.Option(case_sensitive=False, help="Default: info for ripstop, warning for the rest.")
    ] = None,
) -> None:
    """Run a Celery worker until SIGTERM or Ctrl-C."""
    from ripstop.cli.sources import load
    from ripstop.kernel.names import check_name
    from ripstop.runtime.tracing import export_by_environment
    from ripstop_workers import run_worker

    app = load(sources)
    queues = sorted({check_name(name.strip(), "--queue") for each in queue or () for name in each.split(",")})
    queues = queues or app.registry.queues()
    set_up_logging(log_format, log_level)
    export_by_environment()

    def announce(name: str) -> None:
        gc.freeze()  # so that full collections skip what was imported, and ended runs are freed soon and cheaply
        gc.collect()
        workflows = ", ".join(app.registry.workflows) or "none"
        say(f"Worker {name} is ready. Slots: {concurrency}. Queues: {', '.join(queues)}. Workflows: {workflows}.")

    run_worker(app.registry, app.settings, concurrency, queues, announce)


@commands.command()
def serve(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE", help="Take the settings from this App.")
    ] = None,
    host: Host = LOOPBACK,
    port: Port = 8000,
) -> None:
    """Serve the web hook that decides approvals."""
    from ripstop.cli.sources import load
    from ripstop.web import server

    settings = load(sources).settings if sources else Settings.load()
    log_to_stderr("ripstop", "uvicorn.access")
    server.serve(settings, host, port, lambda url: say(f"The web hook is ready at {url}"))


@commands.command()
def metrics() -> None:
    """Print the journal's Prometheus metrics."""
    from ripstop.client import Client

    print(Client().metrics(), end="")


@commands.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def flower(context: typer.Context, host: Host = LOOPBACK, port: Port = 5555) -> None:
    """Serve Flower, Celery's dashboard.

    Other options, written --name=value, go to Flower.
    """
    from ripstop_workers import run_flower

    run_flower(Settings.load(), host, port, context.args)
