"""The commands that act on a run without its code: start, signal, cancel, terminate, resume and fork."""

from functools import partial
from typing import Annotated, Any, Literal

import typer

from ripstop.cli.filter_options import Filters, Manner, RunIds, on_many, only_run
from ripstop.cli.options import (
    VALUES_MAY_BE_NEGATIVE,
    AsJson,
    By,
    Deadline,
    Delay,
    ForUser,
    Inputs,
    Labels,
    MaxTokens,
    Model,
    Priority,
    Queue,
    RunId,
    Tenant,
    not_an_option,
)
from ripstop.cli.output import ExitCode, print_json, say, tell
from ripstop.cli.text import command, named, shorten
from ripstop.errors import Conflict, WouldRepeat

commands = typer.Typer()

NewId = Annotated[str | None, typer.Option("--id", metavar="ID", help="The new run's id. Repeating it is harmless.")]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Kept in the journal.")]


@commands.command()
def start(
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="A workflow's or an agent's name.")],
    input: Inputs = None,
    id: NewId = None,
    model: Model = None,
    max_tokens: MaxTokens = None,
    queue: Queue = None,
    priority: Priority = None,
    delay: Delay = None,
    deadline: Deadline = None,
    label: Labels = None,
    tenant: Tenant = None,
    user: ForUser = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Queue a run for the workers, and print its id."""
    from ripstop.cli import values
    from ripstop.client import Client
    from ripstop.kernel.workflows import OVERRIDES, Overrides

    inputs = values.read_unknown_inputs(input)
    given = {"model": (model or "").strip(), "max_tokens": max_tokens}
    if overrides := Overrides({option: value for option, value in given.items() if value}):
        inputs[OVERRIDES] = overrides
    run = Client(tenant=tenant).start(
        workflow.strip(), inputs, **values.start_options(id, queue, priority, delay, deadline, label, user, by)
    )
    print_json(run.info().as_json()) if as_json else say(run.id)


@commands.command(context_settings=VALUES_MAY_BE_NEGATIVE)
def signal(
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in ctx.receive(NAME).")],
    value: Annotated[str | None, typer.Argument(metavar="VALUE", help="JSON, or else text.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Send it only once under this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a signal to a run."""
    from ripstop.client import Client

    read = partial(_signal_value, None if value is None else not_an_option(value))
    is_new = Client().get(run)._signal(not_an_option(name).strip(), read, id)
    if as_json:
        print_json({"new": is_new})
    else:
        say(f"Sent {name} to run {run}." if is_new else f"Run {run} already has the signal {name} with id {id}.")


def _signal_value(text: str | None, schema: dict[str, Any] | None) -> Any:
    """Read the value as JSON, or else as text. If the receive takes only text, 81 and "81" are both the text 81."""
    from ripstop.base.typed.values import Typed, read_either

    return None if text is None else Typed(text, read_either(text, schema, "The value"))


@commands.command()
@on_many
def cancel(
    runs: RunIds = None,
    reason: Reason = None,
    at_once: Annotated[bool, typer.Option("--terminate", help="End them now, with no `finally`.")] = False,
    by: By = None,
    as_json: AsJson = False,
    *,
    filters: Filters,
    manner: Manner,
) -> None:
    """Stop runs, and let their `finally` blocks compensate."""
    _stop("terminate" if at_once else "cancel", runs, reason, by, as_json, filters, manner)


@commands.command()
@on_many
def terminate(
    runs: RunIds = None,
    reason: Reason = None,
    by: By = None,
    as_json: AsJson = False,
    *,
    filters: Filters,
    manner: Manner,
) -> None:
    """End runs and their children now, with no `finally`."""
    _stop("terminate", runs, reason, by, as_json, filters, manner)


def _stop(
    action: Literal["cancel", "terminate"],
    runs: list[str] | None,
    reason: str | None,
    by: str | None,
    as_json: bool,
    filters: Filters,
    manner: Manner,
) -> None:
    from ripstop.cli import bulk
    from ripstop.client import Client
    from ripstop.client.bulk.orders import Order

    if (run := only_run(runs, filters, manner)) is None:
        return bulk.operate(Order(action, comment=reason), runs, filters, manner, by, as_json)
    was_stuck = (handle := Client().get(run)).status() == "stuck"
    (handle.terminate if action == "terminate" else handle.cancel)(by=by, reason=reason)
    if as_json:
        print_json(handle.info().as_json())
    elif handle.info().ended_at:
        say(f"Run {run} has ended: {handle.status()}.")
    elif was_stuck:
        say(f"Run {run} is asked to stop. {bulk.STAYS_STUCK} To end it now: {command('terminate', run)}")
    else:
        say(f"Run {run} is asked to stop. It ends once a worker has finished its effects and its `finally` blocks.")


@commands.command()
@on_many
def resume(runs: RunIds = None, by: By = None, as_json: AsJson = False, *, filters: Filters, manner: Manner) -> None:
    """Replay stuck runs again, once their code is fixed."""
    from ripstop.cli import bulk
    from ripstop.client import Client
    from ripstop.client.bulk.orders import Order

    if (run := only_run(runs, filters, manner)) is None:
        return bulk.operate(Order("resume"), runs, filters, manner, by, as_json)
    (handle := Client().get(run)).resume(by=by)
    if as_json:
        print_json(handle.info().as_json())
    else:
        say(f"Run {run} will be replayed by the next worker that has its workflow.")


@commands.command()
def fork(
    run: RunId,
    step: Annotated[
        str | None, typer.Argument(metavar="STEP", help="The first step to run afresh. Default: the last that failed.")
    ] = None,
    id: NewId = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Repeat effects without asking.")] = False,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Queue a run that reuses an ended one's steps, and print its id."""
    from ripstop.client import Client

    source = Client().get(run)
    try:
        new = source.fork(step, id=id, by=by)
    except WouldRepeat as refusal:
        inputs = {each.key: each.input for each in source.steps()}
        tell(f"A fork of {run} repeats these effects:")
        for key in refusal.effects:
            tell(f"    {key}  {shorten(named(inputs.get(key, {})), 300)}".rstrip())  # it may be another fork's
        if not yes:
            _ask_to_repeat()
        new = source.fork(step, id=id, by=by, repeat_effects=True)
    print_json(new.info().as_json()) if as_json else say(new.id)


def _ask_to_repeat() -> None:
    from ripstop.cli import prompts

    if not prompts.can_ask():
        raise Conflict("Nothing was forked. To repeat those effects, add --yes.")
    if not prompts.agrees("Repeat them?"):
        tell("Nothing was forked.")
        raise typer.Exit(ExitCode.FAILED)
