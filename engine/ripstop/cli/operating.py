"""The commands of an operator: resume, prune, db and token."""

from typing import Annotated

import typer

from ripstop.cli.options import AsJson, By, RunId
from ripstop.cli.output import ExitCode, print_json, say
from ripstop.settings import Settings

commands = typer.Typer()
db = typer.Typer(no_args_is_help=True, help="Manage the journal's schema and encryption.")
token = typer.Typer(no_args_is_help=True, help="Manage the web hook's tokens.")
commands.add_typer(db, name="db")
commands.add_typer(token, name="token")


@commands.command()
def resume(run: RunId, by: By = None) -> None:
    """Replay a stuck run again, once its code is fixed."""
    from ripstop.client import Client

    Client().get(run).resume(by=by)
    say(f"Run {run} will be replayed by the next worker that has its workflow.")


@commands.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="How long ago a run ended, such as 30d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and remove nothing.")] = False,
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="Only this tenant's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Remove ended runs that nothing needs, and expired business keys."""
    from ripstop.client import Client

    counts = vars(Client(tenant=tenant).prune(older_than, dry_run=dry_run))
    if as_json:
        print_json(counts | {"dry_run": dry_run})
    else:
        listed = ", ".join(f"{what}: {count:,}" for what, count in counts.items() if count)
        say(f"{'Would remove' if dry_run else 'Removed'} {listed or 'nothing'}.")


@db.command()
def key() -> None:
    """Print a new key for RIPSTOP_ENCRYPTION_KEYS. It is stored nowhere."""
    from ripstop.journal.keyring import new_key

    say(new_key())


@db.command()
def rotate() -> None:
    """Encrypt every payload with the first of RIPSTOP_ENCRYPTION_KEYS. Workers may keep running."""
    from ripstop.client.connection import Connection
    from ripstop.journal import rotation

    journal = Connection(Settings.load(), None).journal
    outcome = rotation.rotate(journal)
    say(f"Rows encrypted with key {journal.keyring.first}: {outcome.rewritten:,}.")
    if not outcome.done:
        say("Not finished: a step was running, or a process has another first key. Keep every key, and run this again.")
        raise typer.Exit(ExitCode.FAILED)
    say("The journal needs no other key.")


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
