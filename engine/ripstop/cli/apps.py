"""The apps command: the apps that share a journal."""

from typing import Annotated

import typer

from ripstop.base.app_names import DEFAULT_APP, check_app_name
from ripstop.cli.options import AsJson, is_alone
from ripstop.cli.output import aligned, print_json, print_lines, say
from ripstop.settings import Settings

commands = typer.Typer(help="List, add and rename the apps of a journal.")

Name = Annotated[str, typer.Argument(metavar="NAME", help=f"An app's name. One that has none is {DEFAULT_APP}.")]


@commands.callback(invoke_without_command=True)
def apps(context: typer.Context, as_json: AsJson = False) -> None:
    if is_alone(context):
        list_apps(as_json)


@commands.command("list")
def list_apps(as_json: AsJson = False) -> None:
    """List the apps, oldest first."""
    from ripstop.journal.db.apps import listed
    from ripstop.journal.db.dialect import in_app

    found = [(app.name, in_app("ripstop_runs", app.number).removesuffix("runs")) for app in listed(_url()).values()]
    if as_json:
        print_json([{"name": name, "table_prefix": prefix} for name, prefix in found])
    elif found:
        print_lines(aligned([("NAME", "TABLE PREFIX"), *found]))
    else:
        say("No app has used this journal yet.")


@commands.command()
def add(name: Name, as_json: AsJson = False) -> None:
    """Add an app that shares nothing with the others. It starts with no runs and no business keys."""
    from ripstop.journal.db import apps

    is_new = apps.add(_url(), name := check_app_name(name, "NAME"))
    if as_json:
        print_json({"name": name, "new": is_new})
    else:
        added = f"Added the app {name}. It has no runs or keys, so code that has run as another app would pay again."
        say(added if is_new else f"The journal already has the app {name}.")


@commands.command()
def rename(
    old: Annotated[str, typer.Argument(metavar="OLD", help=f"Its name now, or {DEFAULT_APP} if it has none.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The name in App(name=).")],
    as_json: AsJson = False,
) -> None:
    """Give an app another name. It keeps its runs, its business keys and all else."""
    from ripstop.journal.db import apps

    apps.rename(_url(), old := check_app_name(old, "OLD"), new := check_app_name(new, "NEW"))
    if as_json:
        print_json({"name": new, "was": old})
    else:
        say(f"The app {old} is now {new}. Give that name to every App that ran as {old}, and restart them.")


@commands.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Take an app off the list, if it has no runs, business keys or schedules. Stop its processes first."""
    from ripstop.journal.db import apps

    apps.remove(_url(), name := check_app_name(name, "NAME"))
    print_json({"name": name}) if as_json else say(f"Removed the app {name}.")


def _url() -> str:
    return Settings.load().database_url
