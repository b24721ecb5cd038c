"""The commands for business keys."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.cli.options import AsJson, By, Comment, Whose
from ripstop.cli.output import print_json, print_lines, say
from ripstop.cli.text import command, literal, name, shorten

if TYPE_CHECKING:
    from ripstop.client import KeyInfo, ReleaseInfo

_WIDTH = 1000  # of a value; --json has them whole
_STATES = {
    "in_use": "in use. Its call has not settled, and other calls wait for it.",
    "done": "done. Its effect happened, and a later call gets the same outcome without running.",
    "unsure": "unsure. Its call failed and may have taken effect, so a later call uses the same idempotency key.",
    "free": "free. The next call runs.",
}

commands = typer.Typer(help="Show a business key, or release it so that its effect can happen again.")

Key = Annotated[str, typer.Argument(metavar="KEY", help="Such as refund:81. `ripstop show RUN` has a step's.")]


@commands.command()
def show(key: Key, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Show what a key holds, and who has released it."""
    from ripstop.client import Client

    found = Client(tenant=tenant).key(key)
    print_json(found.as_json()) if as_json else print_lines(_lines(found))


@commands.command()
def release(
    key: Key,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Release it only once under this id.")] = None,
    comment: Comment = None,
    by: By = None,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """Free a key whose effect was undone. The next call with it runs."""
    from ripstop.client import Client

    found = Client(tenant=tenant).release_key(key, by=by, comment=comment, id=id)
    if as_json:
        print_json(found.as_json())
    elif found.run is None and not found.erased:
        say(f"Released {found.key}{_freed(found.releases[-1])}. The next call with it runs.")
    else:
        say(f"Released {found.key} earlier. Since then, {_call(found)} has used it.")


def _lines(key: "KeyInfo") -> Iterator[str]:
    from ripstop.cli.folding import folded
    from ripstop.cli.text import local_time

    state = "free, and remembers an earlier call." if key.state == "free" and key.earlier else _STATES[key.state]
    if key.erased and key.state == "done":
        state = "done. Its effect happened, so a later call does not run. It fails with ResultErased."
    yield f"Key {key.key} is {state}"
    facts = {
        "Tenant": key.tenant,
        "Call": (key.run or key.erased) and _call(key),
        "Sent as": key.idempotency_key,
        "Result": shorten(literal(key.result), _WIDTH) if key.state == "done" and not key.error else None,
        "Error": key.error and not key.erased and shorten(key.error, _WIDTH),
        "Earlier": key.earlier,
        "Lapses": key.expires_at and local_time(key.expires_at),
    }
    yield from folded(*(f"{label:<10}{value}" for label, value in facts.items() if value))
    for each in key.releases:
        comment = f": {shorten(literal(each.comment), _WIDTH)}" if each.comment else ""
        by = name(each.by) if each.by else f"run {each.by_run}" if each.by_run else "(erased)"
        yield from folded(f"Released  {local_time(each.at)} by {by}{_freed(each)}{comment}")
    if key.earlier and key.state != "in_use":
        yield "If the step has an approval rule, its next call with this key is held for a person."
    if key.state == "in_use":
        yield f"See what the call waits for:  {command('show', key.run or '')}"
    elif key.state != "free" or key.earlier:
        whose = shlex.join(["--tenant", key.tenant]) if key.tenant else ""
        yield f"To let it happen anew:  {command('keys release', key.key, options=whose)}"


def _freed(release: "ReleaseInfo") -> str:
    return f" from {_call(release)}"


def _call(held: "KeyInfo | ReleaseInfo") -> str:
    return f"step {held.step} of run {held.run}" if held.run else "an erased call"
