"""The commands that decide: approve, reject, answer and resolve."""

from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.cli.options import VALUES_MAY_BE_NEGATIVE, AsJson, By, Comment, RunId, not_an_option
from ripstop.cli.output import print_json, say
from ripstop.cli.text import named
from ripstop.errors import UsageError

if TYPE_CHECKING:
    from ripstop.client import ApprovalInfo

commands = typer.Typer()

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="From `ripstop approvals`.")]


@commands.command()
def approve(
    id: ApprovalId,
    edit: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Change an editable argument; repeatable.")
    ] = None,
    comment: Comment = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Let a held step run."""
    from ripstop.cli import values
    from ripstop.client import Client
    from ripstop.client.connection import person

    texts, client = values.pairs(edit or (), "--edit"), Client()
    changes = values.read_members(texts, client.approval(id).schema)
    client.approve(id, by=person(by), edit=changes, comment=comment)
    _confirm("Approved", client.approval(id), as_json)


@commands.command()
def reject(id: ApprovalId, comment: Comment = None, by: By = None, as_json: AsJson = False) -> None:
    """Refuse a held step or a question."""
    from ripstop.client import Client
    from ripstop.client.connection import person

    client = Client()
    client.reject(id, by=person(by), comment=comment)
    _confirm("Rejected", client.approval(id), as_json)


@commands.command(context_settings=VALUES_MAY_BE_NEGATIVE)
def answer(
    id: ApprovalId,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="Text, or JSON if the question wants another type.")],
    comment: Comment = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question."""
    from ripstop.cli import values
    from ripstop.client import Client
    from ripstop.client.connection import person

    client = Client()
    given = values.read_answer(not_an_option(value), client.approval(id))
    client.answer(id, given, by=person(by), comment=comment)
    _confirm("Answered", client.approval(id), as_json)


@commands.command(context_settings=VALUES_MAY_BE_NEGATIVE)
def resolve(
    run: RunId,
    step: Annotated[str, typer.Argument(metavar="STEP", help="The step's key, or its name.")],
    result: Annotated[str | None, typer.Argument(metavar="JSON", help="With --happened, the step's result.")] = None,
    happened: Annotated[bool, typer.Option("--happened", help="It took effect.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="It did not happen: run it again.")] = False,
    fail: Annotated[bool, typer.Option("--fail", help="It did not happen: fail the step.")] = False,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", help="Refuse unless this attempt is the one in doubt.")
    ] = None,
    comment: Comment = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Say what became of a step whose outcome is unknown."""
    from ripstop.client import Client

    if happened + retry + fail != 1 or (result is not None and not happened):
        raise UsageError("Give one of --happened [JSON], --retry and --fail.")
    handle = Client().get(run)
    if happened:
        value = None if result is None else handle._read_result(step, not_an_option(result))
        handle.resolve(step, result=value, attempt=attempt, by=by, comment=comment)
    else:
        handle.resolve(step, retry=retry, fail=fail, attempt=attempt, by=by, comment=comment)
    if as_json:
        print_json(handle.info().as_json())
    else:
        say(f"Step {step} of run {run} {'happened' if happened else 'will run again' if retry else 'has failed'}.")


def _confirm(verb: str, approval: "ApprovalInfo", as_json: bool) -> None:
    if as_json:
        print_json(approval.as_json())
    else:
        edit = (approval.decision or {}).get("edit")
        say(f"{verb} {approval.step} of run {approval.run}{f', with {named(edit)}' if edit else ''}.")
