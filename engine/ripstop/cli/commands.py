"""The table of commands, in the sections of `ripstop --help`. A command's module is imported when it is needed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ripstop.base.app_names import check_app_name

# Each command with its module, which has a Typer called `commands` or else a function of the command's name.
_SECTIONS = {
    "Start here": {"demo": "projects", "init": "projects", "run": "run", "dev": "serve", "show": "show"},
    "Look and decide": {
        "status": "status",
        **dict.fromkeys(["runs", "events", "approvals"], "show"),
        **dict.fromkeys(["approve", "reject", "answer"], "decide"),
        "resolve": "resolve",
        "export": "export",
    },
    "Steer runs": {
        **dict.fromkeys(["start", "signal", "cancel", "terminate", "resume", "fork"], "control"),
        "retry": "retry",
        "keys": "keys",
        "schedules": "schedules",
    },
    "Agents": {name: name for name in ("chat", "tools", "agents", "sessions", "memories", "knowledge", "ladders")},
    "Check and test": {
        "next": "projects",
        **dict.fromkeys(["check", "graph", "explain", "audit"], "inspecting"),
        "eval": "evaluate",
        "replay": "replay",
    },
    "Deploy and operate": {
        **dict.fromkeys(["worker", "serve", "flower", "metrics"], "serve"),
        "check-deploy": "check_deploy",
        "package": "projects",
        **dict.fromkeys(["db", "token", "prune"], "admin"),
        "erase": "erase",
        "apps": "apps",
    },
    "For editors and other programs": {"guide": "projects", "lsp": "inspecting", "mcp": "mcp"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}
# For these, the module's `commands` are subcommands.
_WHOLE_MODULE = {"keys", "schedules", "agents", "sessions", "memories", "knowledge", "ladders", "apps"}


class _Commands(Mapping[str, Any]):
    def __init__(self) -> None:
        self._loaded: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            module, holder = import_module(f"ripstop.cli.{_MODULES[name]}"), typer.Typer(rich_markup_mode=None)
            if name in _WHOLE_MODULE:
                holder.add_typer(module.commands, name=name)
            elif hasattr(module, "commands"):
                holder.add_typer(module.commands)
            else:
                holder.command()(getattr(module, name))
            self._loaded.update(typer.main.get_group(holder).commands)
        return self._loaded[name]


class _Sections(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = _Commands()  # type: ignore[assignment]  # nothing is ever added to it

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, _MODULES))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(widest), self.commands[name].get_short_help_str(200)) for name in names]
                )


cli = typer.Typer(
    cls=_Sections, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ripstop {version('ripstop')}")
        raise typer.Exit


@cli.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def _ripstop(
    context: typer.Context,
    app: Annotated[
        str | None, typer.Option("--app", metavar="NAME", help="Which app, in a journal that has several.")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A durable workflow engine for AI agents, on Celery.

    The journal is at RIPSTOP_DATABASE_URL, or else in the nearest .ripstop folder, here or above.
    """
    if app is not None:
        context.with_resource(_choosing(check_app_name(app, "--app")))


@contextmanager
def _choosing(app: str) -> Iterator[None]:
    """Choose the app through the environment, which every client reads, including those of the user's code."""
    before = {
        name: os.environ.pop(name) for name in ("RIPSTOP_APP_NAME", "RIPSTOP_APP_NAME_FILE") if name in os.environ
    }
    os.environ["RIPSTOP_APP_NAME"] = app
    try:
        yield
    finally:
        os.environ.pop("RIPSTOP_APP_NAME", None)
        os.environ.update(before)
