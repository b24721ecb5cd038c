"""All that a page shows of a decision, or of a step in doubt."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ripstop.client import ApprovalInfo, DoubtInfo, Usage
from ripstop.client.info import shown_inputs
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.db.transactions import Journal, Row
from ripstop.journal.reads import inbox, views
from ripstop.kernel import codec
from ripstop.kernel.records import Kind, error_line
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


@dataclass(frozen=True)
class Doubt:
    step: Row
    arguments: dict[str, Any]
    error: str | None
    wait: DoubtInfo | None


def cards(journal: Journal, approvals: Sequence[ApprovalInfo], depth: int) -> list[Card]:
    if not approvals:
        return []
    ids = [approval.id for approval in approvals]
    contexts, leading = inbox.contexts(journal, ids), inbox.leading_to(journal, ids, depth)
    usages: dict[str, list[str]] = defaultdict(list)
    for run, usage in views.usages(journal, [approval.run for approval in approvals]):
        usages[run].append(usage)
    return [
        Card(
            approval=approval,
            is_top_up=context.kind == Kind.BUDGET,
            status=context.status,
            workflow=context.workflow,
            tenant=context.tenant,
            inputs=shown_inputs(context.inputs),
            usage=Usage.total(usages[approval.run]),
            fields=_fields(approval),
            conversation=list(conversation.lines(steps := leading[approval.id])),
            skips=bool(steps) and (steps[0].nearness > len(steps) or steps[0].kind != Kind.AGENT),
        )
        for approval in approvals
        if (context := contexts.get(approval.id))
    ]


def _fields(approval: ApprovalInfo) -> list[fields.Field]:
    if approval.kind == "approval":
        return fields.for_edit(approval.schema, approval.arguments)
    return fields.for_answer(approval.schema or {})


def doubts(journal: Journal, viewer: Bearer, run: str | None, limit: int) -> list[Doubt]:
    """Those of a run, or else all that the viewer may resolve."""
    if run is None and viewer.scope != "all":
        return []
    roles = None if run is not None or viewer.roles is None else list(viewer.roles)
    steps = inbox.doubts(journal, viewer.tenant, roles, run, limit)
    return [
        Doubt(step, conversation.arguments_used(step), error_line(step.error), DoubtInfo.of(step, step.now))
        for step in steps
    ]
