"""The commands of an operator: prune, db and token."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ripstop.cli.options import AsJson, By, OnlyTenant
from ripstop.cli.output import ExitCode, aligned, print_json, print_lines, say
from ripstop.errors import UsageError
from ripstop.settings import Settings

if TYPE_CHECKING:
    from ripstop.journal.api_tokens import Issued
    from ripstop.journal.db.transactions import Journal

commands = typer.Typer()
db = typer.Typer(no_args_is_help=True, help="Manage the journal's schema, encryption and restores.")
token = typer.Typer(no_args_is_help=True, help="Manage the web hook's tokens.")
commands.add_typer(db, name="db")
commands.add_typer(token, name="token")


@commands.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="How long ago a run ended, such as 30d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and remove nothing.")] = False,
    tenant: OnlyTenant = None,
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
def key(as_json: AsJson = False) -> None:
    """Print a new key for RIPSTOP_ENCRYPTION_KEYS. It is stored nowhere."""
    from ripstop.journal.encryption.keyring import new_key

    print_json({"key": new_key()}) if as_json else say(new_key())


@db.command()
def rotate(as_json: AsJson = False) -> None:
    """Encrypt every payload with the first of RIPSTOP_ENCRYPTION_KEYS. Workers may keep running."""
    from ripstop.features import rotate_keys

    outcome = rotate_keys(journal := _journal())
    if as_json:
        print_json({"key": journal.keyring.first, "rewritten": outcome.rewritten, "done": outcome.done})
        raise typer.Exit(ExitCode.DONE if outcome.done else ExitCode.FAILED)
    say(f"Rows encrypted with key {journal.keyring.first}: {outcome.rewritten:,}.")
    if not outcome.done:
        say("Not finished: a step was running, or a process has another first key. Keep every key, and run this again.")
        raise typer.Exit(ExitCode.FAILED)
    say("The journal needs no other key.")


@db.command()
def upgrade(as_json: AsJson = False) -> None:
    """Create the schema, or bring it up to this release's."""
    from ripstop.journal.db.apps import number_of
    from ripstop.journal.db.schema import migrate, pool

    url = (settings := Settings.load()).database_url
    number = number_of(pool(url), settings)
    assert number is not None  # only an App's settings can name an app that is yet to be added
    before, after = migrate(pool(url, number), upgrade=True)
    if as_json:
        print_json({"before": before, "after": after})
    elif before == after:
        say(f"The schema is up to date, at revision {after}.")
    else:
        say(f"Upgraded the schema from revision {before} to {after}." if before else f"Created schema {after}.")


@db.command()
def restored(
    nothing_lost: Annotated[
        bool, typer.Option("--nothing-lost", help="Say instead that the journal has every commit, as after a move.")
    ] = False,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Say that the journal has lost commits, so that open runs ask before each `once` step."""
    from ripstop.client.connection import person
    from ripstop.journal.lifecycle import restores

    count = (restores.deny if nothing_lost else restores.declare)(_journal(), person(by))
    if as_json:
        print_json({"runs": count, "nothing_lost": nothing_lost})
    elif nothing_lost:
        say(f"The journal counts as whole. Runs that no longer ask before each `once` step: {count:,}.")
    else:
        say(f"Open runs: {count:,}. Each of their `once` steps asks its reconcile function first, or a person.")
        say(
            "Business keys first used after the backup are forgotten, and a new run with one pays again. Before the "
            "workers start, start again any run that may repeat a lost one, and then repeat this command so that it "
            "asks too. Its reconcile function must look the effect up by your own ids."
        )


@token.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Recorded as the one who decided.")],
    role: Annotated[list[str] | None, typer.Option("--role", metavar="ROLE", help="A role; repeatable.")] = None,
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="See only this tenant.")] = None,
    decide_only: Annotated[
        bool,
        typer.Option("--decide-only", help="Decide, and read the runs that ask its roles. Never start or steer one."),
    ] = False,
    start_only: Annotated[
        bool, typer.Option("--start-only", help="Start and read runs, but never decide or steer one. For a service.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print a new token. Only its hash is stored.

    Whoever started a run, or is its user, cannot decide or resolve in it, unless their token has the role self-approve.
    """
    from ripstop.journal import api_tokens

    if decide_only and start_only:
        raise UsageError("Give --decide-only or --start-only, not both. A token with neither does everything.")
    scope: api_tokens.Scope = "decide" if decide_only else "start" if start_only else "all"
    made = api_tokens.create(journal := _journal(), name, role or (), tenant, scope=scope)
    if as_json:
        (issued,) = [each for each in api_tokens.listed(journal) if each.hash == api_tokens.hash_of(made)]
        print_json(_token_as_json(issued) | {"token": made})
    else:
        say(made)


@token.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens, oldest first."""
    from ripstop.journal import api_tokens

    listed = [_token_as_json(each) for each in api_tokens.listed(_journal())]
    if as_json:
        print_json(listed)
    elif listed:
        print_lines(aligned([("ID", "NAME", "ROLES", "TENANT", "CREATED", "STATE"), *map(_token_row, listed)]))
    else:
        say("There are no tokens. Make one with: ripstop token create NAME")


@token.command()
def revoke(
    which: Annotated[
        str, typer.Argument(metavar="ID", help="A token's id, the token, or a name for all of its tokens.")
    ],
    as_json: AsJson = False,
) -> None:
    """Refuse a token from now on, and end its console logins."""
    from ripstop.journal import api_tokens

    revoked = api_tokens.revoke(_journal(), which)
    if as_json:
        print_json([_token_as_json(each) for each in revoked])
    else:
        print_lines(f"Revoked token {each.id} of {each.bearer.name}." for each in revoked)


def _token_as_json(issued: "Issued") -> dict[str, Any]:
    from ripstop.client.info import moment

    revoked_at = None if issued.revoked_at is None else moment(issued.revoked_at).isoformat()
    times = {"created_at": moment(issued.created_at).isoformat(), "revoked_at": revoked_at}
    return {"id": issued.id, **vars(issued.bearer), **times}


def _token_row(listed: dict[str, Any]) -> list[str]:
    state = "revoked" if listed["revoked_at"] else "active" if listed["scope"] == "all" else f"{listed['scope']}s only"
    roles, tenant = ", ".join(listed["roles"]) or "-", listed["tenant"] or "(all)"
    return [listed["id"], listed["name"], roles, tenant, listed["created_at"][:10], state]


def _journal() -> "Journal":
    from ripstop.client.connection import Connection

    return Connection(Settings.load(), None).journal
