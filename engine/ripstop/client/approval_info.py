"""What a client sees of an approval or a question."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from ripstop.client.info import _Info, dated, moment, shown_decision
from ripstop.journal.lifecycle import reviews
from ripstop.journal.lifecycle.approvals import is_open
from ripstop.journal.lifecycle.tallies import Tally, revision_of
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec, decisions, summaries
from ripstop.kernel.records import Kind, error_line
from ripstop.kernel.states import StepStatus


@dataclass(frozen=True)
class ApprovalInfo(_Info):
    """An approval or a question, as `kind` says. `schema` is the JSON Schema of an edit or an answer.

    `arguments` is the call as it stands, with the edit of an earlier approver, `edited_by`. `asked` is the workflow's.
    `revision` changes with them. `amounts` names those that are worth adding up.
    It needs `approvers` different people, and has `approvals` from those in `approved_by`. The number is None until the
    rule has said. They need `role`, or the role that it was `escalated_to`.
    `question` is what the workflow asks, which an approval has only from a script's `approve`.
    `reason` is why a ladder or a lack of confidence holds the call, or tells of an earlier call like it. `why` is that
    or else the rule's reason. One that `insists` must be read by a person: no approval in advance covers it, and no
    script of yours should.
    While it is `in_review`, a worker has yet to look at an edit or an answer. `problem` says why it sent one back.
    """

    id: str
    kind: Literal["approval", "question"]
    run: str
    step: str
    name: str
    arguments: dict[str, Any]
    question: str | None
    reason: str | None
    role: str | None
    editable: list[str]
    schema: dict[str, Any] | None
    open: bool
    problem: str | None
    decision: dict[str, Any] | None
    created_at: datetime
    expires_at: datetime | None
    insists: bool
    summary: str | None
    summary_template: str | None
    description: str | None
    why: str | None
    asked: dict[str, Any]
    amounts: list[str]
    revision: str
    edited_by: str | None
    approvers: int | None
    approved_by: list[str]
    approvals: list[dict[str, Any]]
    escalated_to: str | None
    in_review: bool

    @classmethod
    def of(cls, row: StepRow) -> Self:
        request, is_question, tally = codec.loads(row.request), row.kind == Kind.QUESTION, Tally.of(row)
        arguments, template = tally.arguments(row), request.get("summary")
        approvals = decisions.approvals_in(codec.loads(row.decision)) or tally.approvals
        problem = error_line(row.error) or (request.get("rule_failure") if tally.approvers is None else None)
        return cls(
            id=row.approval_id or "",
            kind="question" if is_question else "approval",
            run=row.run_id,
            step=row.key,
            name=row.name,
            arguments={} if is_question else arguments,
            question=request["question"] or None,  # a script's `approve` may have no words
            reason=request.get("reason"),
            role=request["role"],
            editable=list(request["schema"]["properties"]) if request["schema"] and not is_question else [],
            schema=request["schema"],
            open=is_open(row),
            problem=problem if row.status == StepStatus.HELD else None,
            decision=shown_decision(row),
            created_at=moment(row.created_at),
            expires_at=moment(row.expires_at),
            insists=request.get("insist", False),
            summary=template and summaries.fill(template, arguments),
            summary_template=template,
            description=request.get("description"),
            why=None if is_question else request.get("reason") or _why(row, request),
            asked={} if is_question else codec.loads(row.input),
            amounts=request.get("amounts", []),
            revision=revision_of(arguments),
            edited_by=tally.edited_by,
            approvers=tally.approvers,
            approved_by=[each["by"] for each in approvals],
            approvals=[dated({part: each[part] for part in ("by", "comment", "at")}) for each in approvals],
            escalated_to=row.escalated_to,
            in_review=reviews.is_awaited(row) and (is_question or row.decision is None),
        )


def _why(row: StepRow, request: dict[str, Any]) -> str:
    if row.kind == Kind.BUDGET:
        return "The run's budget is spent."
    if request["question"] is not None:
        return "The script asks for approval of this call."
    if names := request.get("held_for"):
        return f"The rule of {row.name} holds this call because of its {' and '.join(names)}."
    is_always = "held_for" in request and names is None
    return f"Every call of {row.name} needs approval." if is_always else f"The rule of {row.name} holds this call."
