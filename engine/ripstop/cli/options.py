"""Arguments and options that several commands take."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer

from ripstop.base.durations import with_unit
from ripstop.errors import UsageError


def _needs_unit(option: typer.CallbackParam, text: str | None) -> str | None:
    if text is not None:
        with_unit(text, option.opts[0])
    return text


def duration_option(help: str) -> Any:
    """An option whose text has a unit. The client, which programs call too, would take "30" for seconds."""
    return typer.Option(metavar="DURATION", help=help, callback=_needs_unit)


Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE", help="A .loom file, an App's .py file or module, or a .json list of servers."),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, from `ripstop runs`.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who is acting. Default: the system user.")]
Comment = Annotated[str | None, typer.Option("--comment", metavar="TEXT", help="Kept in the journal.")]
Host = Annotated[str, typer.Option("--host", metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 picks a free one.")]
Inputs = Annotated[list[str] | None, typer.Option("--input", metavar="NAME=VALUE", help="An input; repeatable.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="A label; repeatable.")]
Configs = Annotated[
    list[str] | None,
    typer.Option("--config", metavar="FILE", help="An mcpServers or tool_servers.json file; repeatable."),
]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="The tenant that the run is for.")]
ForUser = Annotated[
    str | None, typer.Option("--user", metavar="USER", help="Who the run is for. They cannot decide in it over HTTP.")
]
Whose = Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="The tenant that it belongs to.")]
OnlyTenant = Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="Only of this tenant.")]
Statuses = Annotated[
    list[str] | None, typer.Option("--status", metavar="STATUS", help="Only with this status; repeatable.")
]
Limit = Annotated[int, typer.Option("--limit", metavar="N", help="List at most this many.")]
Prompts = Annotated[str | None, typer.Option("--prompts", metavar="DIR", help="The folder of a script's prompt files.")]
Queue = Annotated[str | None, typer.Option("--queue", metavar="NAME", help="For the run, and steps that name none.")]
Priority = Annotated[
    str | None, typer.Option("--priority", metavar="LEVEL", help="high, normal or low: its place in a backlog.")
]
Delay = Annotated[str | None, duration_option("Start after this long, such as 10m.")]
Deadline = Annotated[str | None, duration_option("Fail the run this long after its start.")]
Model = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help="Run every agent of a script on this model.")
]
CapTokens = Annotated[
    int | None, typer.Option("--max-tokens", metavar="N", min=1, max=10**15, help="For all calls. Default: 500,000.")
]
CapUsd = Annotated[str | None, typer.Option("--max-usd", metavar="DOLLARS", help="For all calls.")]
MaxTokens = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=10**15, help="The token budget of a script's run.")
]

VALUES_MAY_BE_NEGATIVE = {"ignore_unknown_options": True}


def is_alone(context: typer.Context) -> bool:
    """Whether a group was given no subcommand. With one, options before it are refused, since they would be ignored."""
    if context.invoked_subcommand is not None and any(context.params.values()):
        raise UsageError(f"Write the options after {context.invoked_subcommand}.")
    return context.invoked_subcommand is None


def listed(given: Iterable[str] | None) -> list[str]:
    """The values of a repeatable option, each of which may be several with commas."""
    return [one.strip() for each in given or () for one in each.split(",")]


def not_an_option(value: str) -> str:
    """Refuse a misspelt option. The parser passes unknown options on as values, so that -5 can be one."""
    if value.startswith("--"):
        raise UsageError(f"There is no option {value}. See --help.")
    return value
