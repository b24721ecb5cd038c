"""The retry command."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ripstop.cli.filter_options import Filters, Manner, RunIds, on_many, only_run
from ripstop.cli.options import AsJson, By
from ripstop.cli.output import ExitCode, print_json, say, tell
from ripstop.cli.text import command, name, named, shorten
from ripstop.errors import Conflict

if TYPE_CHECKING:
    from ripstop.client import Client, Run, StepInfo

commands = typer.Typer()

_PATIENCE, _LOOK_EVERY = 3.0, 0.05  # seconds; a worker takes milliseconds, but there may be none


@commands.command()
@on_many
def retry(
    runs: RunIds = None,
    step: Annotated[
        str | None, typer.Option("--step", metavar="STEP", help="Go on from this earlier step: its key, or its name.")
    ] = None,
    repeat_effects: Annotated[
        bool, typer.Option("--repeat-effects", help="Go on although effects followed the failure.")
    ] = False,
    by: By = None,
    as_json: AsJson = False,
    *,
    filters: Filters,
    manner: Manner,
) -> None:
    """Have failed runs go on from their failure, on the newest code.

    A call that may have taken effect is never made again: it goes in doubt. --yes does not allow repeated effects.
    """
    from ripstop.cli import bulk, prompts
    from ripstop.client import Client
    from ripstop.client.bulk.orders import Order, place_of

    if (id := only_run(runs, filters, manner)) is None:
        order = Order("retry", step=step, repeat_effects=repeat_effects)
        return bulk.operate(order, runs, filters, manner, by, as_json)
    run, may_ask = (client := Client()).get(id), prompts.can_ask() and not manner.yes
    tries, plan = run.info().retries, run.retry_plan(step)
    if plan.effects:
        _ask_to_repeat(run, plan.effects, repeat_effects, may_ask)
        if (run.retry_plan(step), run.info().retries) != (plan, tries):  # a person may take long to answer
            raise Conflict(f"Run {run.id} has changed meanwhile, so nothing was retried. Run the command again.")
    run._retry(step, plan.effects, by)
    out = tell if as_json else say
    out(f"Run {name(run.id)} is queued, and goes on from {', '.join(plan.again[:5]) or 'its failure'}.")
    unsure = [place_of(each, run.id) for each in plan.unsure]
    if unsure and may_ask:
        unsure = _ask_about(client, unsure, by)
    for holder, key in unsure:
        out(f"{name(key)} may have taken effect, so it is not made again: it goes in doubt.")
        out(f"    Check with its receiver, then add {bulk.WORDS} to:  {command('resolve', holder, key)}")
    if as_json:
        print_json(run.info().as_json())


def _ask_to_repeat(run: "Run[Any]", effects: list[str], is_allowed: bool, may_ask: bool) -> None:
    from ripstop.cli import prompts

    inputs = {each.key: each.input for each in run.steps()}
    tell(f"These effects followed the failure of {name(run.id)}. A retry may repeat them, or rely on what they undid:")
    for key in effects:
        tell(f"    {key}  {shorten(named(inputs.get(key, {})), 300)}".rstrip())  # it may be another run's
    if is_allowed:
        return
    if not may_ask:
        raise Conflict("Nothing was retried. To go on all the same, add --repeat-effects.")
    if not prompts.agrees("Retry it, though effects may then happen again?"):
        tell("Nothing was retried.")
        raise typer.Exit(ExitCode.FAILED)


def _ask_about(client: "Client", unsure: list[tuple[str, str]], by: str | None) -> list[tuple[str, str]]:
    """Asks about each call that a worker puts in doubt within a moment. Gives those that are still to be settled."""
    from ripstop.cli import resolve

    left, deadline = list(unsure), time.monotonic() + _PATIENCE
    waiting = list(unsure)
    while waiting and time.monotonic() < deadline:
        for holder, key in list(waiting):
            if step := _for_a_person(run := client.get(holder), key):
                waiting.remove((holder, key))
                if resolve.ask(run, step, by):
                    left.remove((holder, key))
                deadline = time.monotonic() + _PATIENCE
        time.sleep(_LOOK_EVERY if waiting else 0)
    return left


def _for_a_person(run: "Run[Any]", key: str) -> "StepInfo | None":
    return next(
        (it for it in run._unknown_steps() if it.key == key and it.doubt and it.doubt.waits_for == "person"), None
    )
