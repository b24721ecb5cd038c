"""The commands that run a deployment and watch it: worker, serve, dev, flower and metrics."""

import gc
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ripstop.cli.allocator import restart_with_tuned_allocator
from ripstop.cli.knowledge import index_at_start
from ripstop.cli.logs import LogFormat, LogLevel, log_to_stderr, set_up_logging
from ripstop.cli.options import Host, OnlyTenant, Port, Sources, listed
from ripstop.cli.output import say
from ripstop.settings import Settings, read_variable

commands = typer.Typer()

LOOPBACK = "127.0.0.1"

Concurrency = Annotated[int, typer.Option(metavar="N", max=10_000, help="How many steps run at once.")]


@commands.command()
def worker(
    sources: Sources,
    concurrency: Concurrency = 32,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A queue to serve; repeatable. Default: all that the steps name."),
    ] = None,
    log_format: Annotated[LogFormat | None, typer.Option(case_sensitive=False, help="Default: text.")] = None,
    log_level: Annotated[
        LogLevel | None, typer.Option(case_sensitive=False, help="Default: info for ripstop, warning for the rest.")
    ] = None,
    health_file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Dated when the worker last could work; says why not.")
    ] = None,
) -> None:
    """Run a Celery worker until SIGTERM or Ctrl-C."""
    restart_with_tuned_allocator()  # before the slow imports

    from ripstop.cli.sources import load
    from ripstop.kernel.names import check_name
    from ripstop.runtime.telemetry.tracing import export_by_environment
    from ripstop_workers import run_worker

    app = load(sources)
    queues = sorted({check_name(name, "--queue") for name in listed(queue)})
    queues = queues or app.registry.queues()
    set_up_logging(log_format, log_level)
    export_by_environment()
    index_at_start(app)

    def announce(name: str) -> None:
        gc.freeze()  # so that full collections skip what was imported, and ended runs are freed soon and cheaply
        gc.collect()
        workflows = ", ".join(app.registry.workflows) or "none"
        say(f"Worker {name} is ready. Slots: {concurrency}. Queues: {', '.join(queues)}. Workflows: {workflows}.")

    run_worker(app.registry, app.settings, concurrency, queues, announce, health_file)


@commands.command()
def serve(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Take the settings, workflows and servers from these."),
    ] = None,
    host: Host = LOOPBACK,
    port: Port = 8000,
    flower_url: Annotated[
        str | None, typer.Option(metavar="URL", envvar="RIPSTOP_FLOWER_URL", help="Where the console links to Flower.")
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            envvar="RIPSTOP_TRUSTED_PROXIES",
            help="An address or network whose X-Forwarded-For and -Proto are believed; repeatable.",
        ),
    ] = None,
) -> None:
    """Serve the console and the web hook."""
    from ripstop.cli.sources import load
    from ripstop.journal.db.apps import open_app
    from ripstop.web import create_app, server

    app = load(sources) if sources else None
    settings = app.settings if app else Settings.load()
    proxies = [proxy for each in trusted_proxy or () for proxy in each.replace(",", " ").split()]
    log_to_stderr("ripstop", "uvicorn.access")
    settings, _ = open_app(settings)  # so that a wrong URL fails now, and not at the first request
    web = create_app(app or settings, flower_url=flower_url)
    server.serve(web, host, port, proxies, lambda url: say(f"The console and the web hook are ready at {url}"))


@commands.command()
def dev(
    sources: Sources,
    port: Port = 8000,
    flower_port: Annotated[int, typer.Option(metavar="PORT", min=0, max=65535, help="0 picks a free one.")] = 5555,
    concurrency: Concurrency = 32,
) -> None:
    """Run a worker, the console and Flower in one process, on loopback."""
    from ripstop.cli.sources import load
    from ripstop.client.connection import person
    from ripstop.journal import api_tokens
    from ripstop.journal.db.apps import open_app
    from ripstop.runtime.telemetry.tracing import export_by_environment
    from ripstop.web import create_app, server
    from ripstop_workers import background_flower, run_worker

    app = load(sources)
    set_up_logging(None, None)
    export_by_environment()

    def announce(_: str) -> None:
        say(f"Console  {url}/login#{api_tokens.for_this_process(person(None))}")
        say(f"Flower   {flower_url}/tasks")
        say(f"ripstop is ready. Workflows: {', '.join(app.registry.workflows) or 'none'}. Ctrl-C stops it.")

    # Both ports are taken before the worker starts, so that a busy one interrupts no step.
    with server.listen(LOOPBACK, port, "--port") as listener:
        url = server.url_of(listener)
        settings = replace(
            app.settings,
            public_url=app.settings.public_url or url,
            ledger_key=app.settings.sealing_key(),  # a ledger outlives the signing key that is made up here
            signing_key=app.settings.signing_key or secrets.token_urlsafe(32),
        )
        app.settings = settings = open_app(settings, to_work=True)[0]
        index_at_start(app)
        with (
            background_flower(settings, flower_port) as flower_url,
            server.in_background(create_app(app, flower_url=flower_url), listener),
        ):
            run_worker(app.registry, settings, concurrency, app.registry.queues(), announce)


@commands.command()
def metrics(tenant: OnlyTenant = None) -> None:
    """Print the journal's Prometheus metrics."""
    from ripstop.client import Client

    print(Client(tenant=tenant).metrics(), end="")


@commands.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def flower(
    context: typer.Context,
    host: Host = LOOPBACK,
    port: Port = 5555,
    read_only: Annotated[bool, typer.Option("--read-only", help="Nobody can stop a worker from it.")] = False,
) -> None:
    """Serve Flower, Celery's dashboard.

    Beyond loopback it needs RIPSTOP_FLOWER_PASSWORD, for the user ripstop. Other options, written --name=value, go to
    Flower.
    """
    from ripstop_workers import run_flower

    options = [*context.args, "--read_only"] if read_only else context.args
    run_flower(Settings.load(), host, port, options, read_variable("RIPSTOP_FLOWER_PASSWORD"))
