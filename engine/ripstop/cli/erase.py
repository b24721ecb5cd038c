"""The erase command."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.cli.options import AsJson, By, Labels, Whose
from ripstop.cli.output import ExitCode, print_json, say, tell
from ripstop.errors import Conflict

if TYPE_CHECKING:
    from ripstop.client import Erasure

_MOST_LISTED = 30  # of each kind; --json has them all
_WORDS = {"search": "search entries", "copies": "copies in other runs", "cases": "ledger entries"}


def erase(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="With its children and forks.")] = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="USER", help="A user's runs, conversations, sessions and facts.")
    ] = None,
    label: Labels = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and erase nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    by: By = None,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """Remove all that is stored about a run, a user or a label."""
    from ripstop.cli.values import pairs
    from ripstop.client import Client, erasing

    asked = Client(tenant=tenant)._connection, run, user, pairs(label, "--label") if label else None, by
    listing, show = erasing.erase(*asked, dry_run=True), tell if as_json else say
    if dry_run and as_json:
        return print_json(listing.as_json())
    for line in _listing(listing):
        show(line)
    if dry_run:
        return None
    if listing.obstacles:
        raise Conflict("Nothing was erased. The lines above say what is in the way.")
    if listing.counts and not yes:
        _ask()
    done = erasing.erase(*asked, dry_run=False, agreed=listing.runs)
    if as_json:
        return print_json(done.as_json())
    if done.counts:
        say(f"Erased {_counted(done)}.")
    for line in _notes("Also left", [each for each in done.left if each not in listing.left]):
        say(line)
    return None


def _listing(erasure: "Erasure") -> Iterator[str]:
    whose = f" in tenant {erasure.tenant}" if erasure.tenant else ""
    yield f"To erase{whose}: {_counted(erasure)}." if erasure.counts else f"There is nothing to erase{whose}."
    kinds = {"Runs": erasure.runs, "Keys, which go on preventing a second call": erasure.keys}
    for title, names in (kinds | {"Sessions": erasure.sessions, "Copies": erasure.copies}).items():
        more = [f"and {len(names) - _MOST_LISTED:,} more"] if names[_MOST_LISTED:] else []
        yield from _notes(title, names[:_MOST_LISTED] + more)
    yield from _notes("Left", erasure.left)
    yield from _notes("In the way", erasure.obstacles)


def _notes(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []


def _counted(erasure: "Erasure") -> str:
    counts = sorted(erasure.counts.items(), key=lambda each: each[0] != "runs")
    return ", ".join(f"{_WORDS.get(what, what)}: {count:,}" for what, count in counts)


def _ask() -> None:
    if sys.stdin is None or not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Conflict("Nothing was erased, since there is no terminal to ask on. To erase all of that, add --yes.")
    print("Erase all of that? It cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        tell("Nothing was erased.")
        raise typer.Exit(ExitCode.FAILED)
