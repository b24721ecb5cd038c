"""The commands of an operator: resume, db and token."""

from typing import Annotated

import typer

from ripstop.cli.options import By, RunId
from ripstop.cli.output import say
from ripstop.settings import Settings

commands = typer.Typer()
db = typer.Typer(no_args_is_help=True, help="Manage the journal's schema.")
token = typer.Typer(no_args_is_help=True, help="Manage the web hook's tokens.")
commands.add_typer(db, name="db")
commands.add_typer(token, name="token")


@commands.command()
def resume(run: RunId, by: By = None) -> None:
    """Replay a stuck run again, once its code is fixed."""
    from ripstop.client import Client

    Client().get(run).resume(by=by)
    say(f"Run {run} will be replayed by the next worker that has its workflow.")


@db.command()
def upgrade() -> None:
    """Create the schema, or bring it up to this release's."""
    from ripstop.journal.database import Database
    from ripstop.journal.schema import migrate

    before, after = migrate(Database(Settings.load().database_url), upgrade=True)
    if before == after:
        say(f"The schema is up to date, at revision {after}.")
    else:
        say(f"Upgraded the schema from revision {before} to {after}." if before else f"Created schema {after}.")


@token.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Recorded as the one who decided.")],
    role: Annotated[list[str] | None, typer.Option("--role", metavar="ROLE", help="A role; repeatable.")] = None,
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="See only this tenant.")] = None,
) -> None:
    """Print a new token. Only its hash is stored."""
    from ripstop.client.connection import Connection
    from ripstop.journal import tokens

    say(tokens.create(Connection(Settings.load(), None).journal, name, role or (), tenant))
