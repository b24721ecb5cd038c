"""The options with which a command acts on every run that matches."""

import functools
import inspect
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer

from ripstop.cli.options import Labels, OnlyTenant, Statuses, listed

RunIds = Annotated[
    list[str] | None, typer.Argument(metavar="RUN", help="Runs' ids. With none, the runs that match the filters.")
]


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@dataclass(frozen=True)
class Filters:
    """Those of `ripstop runs`."""

    status: Statuses = None
    workflow: Annotated[str | None, _option("NAME", "Only of this workflow.")] = None
    label: Labels = None
    user: Annotated[str | None, typer.Option("--user", metavar="USER", help="Only for this user.")] = None
    error: Annotated[str | None, typer.Option("--error", metavar="GROUP", help="Only that failed in this way.")] = None
    search: Annotated[str | None, _option("TEXT", "Only what `ripstop runs --search` finds.")] = None
    since: Annotated[str | None, _option("WHEN", "Created since a time, or 2h ago.")] = None
    until: Annotated[str | None, _option("WHEN", "Created before a time, or 2h ago.")] = None
    parent: Annotated[str | None, _option("RUN", "Only this run's children.")] = None
    prefix: Annotated[str | None, _option("TEXT", "Only with an id that begins so.")] = None
    tenant: OnlyTenant = None

    def __bool__(self) -> bool:
        return any(value not in (None, []) for value in vars(self).values())

    def for_client(self) -> dict[str, Any]:
        from ripstop.cli.values import pairs

        given = {name: value for name, value in vars(self).items() if name not in ("status", "label")}
        return given | {"status": listed(self.status) or None, "labels": pairs(self.label or (), "--label") or None}

    def written(self) -> str:
        """As they would be typed."""
        given = [(name, [value] if isinstance(value, str) else value or ()) for name, value in vars(self).items()]
        return " ".join(f"--{name} {shlex.quote(each)}" for name, values in given for each in values)


@dataclass(frozen=True)
class Manner:
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Confirm the count of the runs that match.")] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print a line for each run.")] = False


def only_run(runs: list[str] | None, filters: Filters, manner: Manner) -> str | None:
    """The run's id, if the command is simply for one."""
    return runs[0] if runs and len(runs) == 1 and not (filters or manner.dry_run) else None


def on_many(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command an option for each field of its keyword parameters `filters` and `manner`."""
    groups: dict[str, Any] = {"filters": Filters, "manner": Manner}

    @functools.wraps(command)
    def grouped(**given: Any) -> None:
        made = {name: group(*(given.pop(each.name) for each in fields(group))) for name, group in groups.items()}
        command(**given, **made)

    parameters = [each for each in inspect.signature(command).parameters.values() if each.name not in groups]
    parameters += [
        inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type)
        for group in groups.values()
        for each in fields(group)
    ]
    grouped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    grouped.__annotations__ = {each.name: each.annotation for each in parameters}
    return grouped
