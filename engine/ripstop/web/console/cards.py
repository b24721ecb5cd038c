"""All that a page shows of a decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ripstop.client import ApprovalInfo, Usage
from ripstop.client.info import shown_inputs
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import console, views
from ripstop.kernel import codec
from ripstop.kernel.records import Kind
from ripstop.web.console import conversation, fields

IN_A_LIST, ALONE = 5, 100  # how many steps of the conversation a card has
_LONGEST_IN_A_LIST = 10_000


@dataclass(frozen=True)
class Card:
    """`skips` says that the conversation leaves out steps between its task and its other lines."""

    approval: ApprovalInfo
    is_top_up: bool
    status: str
    workflow: str
    tenant: str
    inputs: dict[str, Any]
    usage: Usage
    fields: list[fields.Field]
    conversation: list[conversation.Line]
    skips: bool

    @property
    def is_long(self) -> bool:
        """Whether it needs a page of its own. Nobody may approve arguments that are cut short."""
        return len(codec.dumps([self.approval.arguments, self.approval.question])) > _LONGEST_IN_A_LIST


def cards(journal: Journal, approvals: Sequence[ApprovalInfo], depth: int) -> list[Card]:
    if not approvals:
        return []
    ids = [approval.id for approval in approvals]
    contexts, leading = console.contexts(journal, ids), console.leading_to(journal, ids, depth)
    usages = views.usages(journal, [approval.run for approval in approvals])
    return [
        Card(
            approval=approval,
            is_top_up=context.step_kind == Kind.BUDGET,
            status=context.step_status,
            workflow=context.run.workflow,
            tenant=context.run.tenant,
            inputs=shown_inputs(context.run.inputs),
            usage=Usage.total(usages[approval.run]),
            fields=_fields(approval),
            conversation=list(conversation.lines(each.step for each in leading[approval.id])),
            skips=_skips_steps(leading[approval.id]),
        )
        for approval in approvals
        if (context := contexts.get(approval.id))
    ]


def _skips_steps(earlier: list[console.Earlier]) -> bool:
    return bool(earlier) and (earlier[0].nearness > len(earlier) or earlier[0].step.kind != Kind.AGENT)


def _fields(approval: ApprovalInfo) -> list[fields.Field]:
    if approval.kind == "approval":
        return fields.for_edit(approval.schema, approval.arguments, approval.id)
    return fields.for_answer(approval.schema or {}, approval.id)
