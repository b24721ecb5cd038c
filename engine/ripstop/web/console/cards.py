"""What a decision's own page shows beside its call."""

from dataclasses import dataclass
from typing import Any

from ripstop.client import ApprovalInfo, Usage
from ripstop.client.info import shown_inputs
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import console, views
from ripstop.journal.reads.readers import OPERATOR
from ripstop.kernel.records import Kind
from ripstop.web.console import conversation, fields

_DEPTH = 100  # how many steps of the conversation a card has


@dataclass(frozen=True)
class Card:
    """`skips` says that the conversation leaves out steps between its task and its other lines."""

    inputs: dict[str, Any]
    usage: Usage
    fields: list[fields.Field]
    conversation: list[conversation.Line]
    skips: bool


def of(journal: Journal, approval: ApprovalInfo) -> Card:
    run, leading = views.run(journal, approval.run, OPERATOR), console.leading_to(journal, approval.id, _DEPTH)
    return Card(
        inputs=shown_inputs(run.inputs) if run else {},
        usage=Usage.total(views.usages(journal, [approval.run])[approval.run]),
        fields=_fields(approval),
        conversation=conversation.lines(each.step for each in leading),
        skips=_skips_steps(leading),
    )


def _skips_steps(earlier: list[console.Earlier]) -> bool:
    return bool(earlier) and (earlier[0].nearness > len(earlier) or earlier[0].step.kind != Kind.AGENT)


def _fields(approval: ApprovalInfo) -> list[fields.Field]:
    if approval.kind == "approval":
        return fields.for_edit(approval.schema, approval.arguments, approval.id)
    return fields.for_answer(approval.schema or {}, approval.id)
