"""The commands that decide: approve, reject and answer."""

from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.cli.options import VALUES_MAY_BE_NEGATIVE, AsJson, By, Comment, not_an_option
from ripstop.cli.output import print_json, print_lines
from ripstop.cli.text import name, named
from ripstop.errors import InvalidValue

if TYPE_CHECKING:
    from ripstop.client import Client

commands = typer.Typer()

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="From `ripstop approvals`.")]
Revision = Annotated[
    str | None,
    typer.Option("--revision", metavar="R", help="From `ripstop approvals`. Refuse if the call was edited since."),
]


@commands.command()
def approve(
    id: ApprovalId,
    edit: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Change an editable argument; repeatable.")
    ] = None,
    revision: Revision = None,
    comment: Comment = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Approve a held step. It runs once it has enough approvers."""
    from ripstop.cli import values
    from ripstop.client import Client
    from ripstop.client.connection import person

    texts, client = values.pairs(edit or (), "--edit"), Client()
    changes = values.read_members(texts, client.approval(id).schema)
    client.approve(id, by=person(by), edit=changes, comment=comment, revision=revision)
    _confirm("Approved", client, id, as_json)


@commands.command()
def reject(
    id: ApprovalId, revision: Revision = None, comment: Comment = None, by: By = None, as_json: AsJson = False
) -> None:
    """Refuse a held step or a question."""
    from ripstop.client import Client
    from ripstop.client.connection import person

    client = Client()
    client.reject(id, by=person(by), comment=comment, revision=revision)
    _confirm("Rejected", client, id, as_json)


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
    _confirm("Answered", client, id, as_json)


def _confirm(verb: str, client: "Client", id: str, as_json: bool) -> None:
    """Says what was decided. It waits a moment for a review, and raises if that refuses the edit or the answer."""
    from ripstop.cli import requests
    from ripstop.cli.folding import folded, quoted
    from ripstop.client import reviews

    approval = reviews.approval_after_review(client, id)
    if approval.open and approval.problem and not approval.approved_by:
        raise InvalidValue(f"It is refused, and {approval.id} is open again: {approval.problem}")
    if as_json:
        print_json(approval.as_json())
        return
    edit = {each: value for each, value in approval.arguments.items() if approval.asked.get(each) != value}
    edit = (approval.decision or {}).get("edit") or edit
    done = f"{verb} {name(approval.step)} of run {name(approval.run)}{f', with {named(edit)}' if edit else ''}."
    summary, remains = requests.summary(approval), requests.what_remains(approval)
    print_lines([*folded(done), *(quoted(summary) if summary else ()), *([remains] if remains else ())])
