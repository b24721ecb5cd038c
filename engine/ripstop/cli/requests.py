"""What the commands say of an approval or a question: all that a person decides on, and how it stands."""

from collections.abc import Mapping
from typing import Any

from ripstop.base.typed.descriptions import describe
from ripstop.cli.folding import folded, quoted
from ripstop.cli.text import command, literal, local_time, name, named
from ripstop.client import ApprovalInfo
from ripstop.kernel import summaries


def lines(approval: ApprovalInfo) -> list[str]:
    """Nothing is cut short."""
    terms = [f"step {name(approval.step)}"]
    if approval.role:
        terms.append(f"role {name(approval.role)}")
    if approval.escalated_to:
        terms.append(f"escalated to {name(approval.escalated_to)}")
    if approval.expires_at:
        terms.append(f"expires {local_time(approval.expires_at)}")
    is_question = approval.kind == "question"
    needs = "an answer" if is_question else f"approval of {name(approval.name)}"
    texts = {
        "Summary": summary(approval),
        "Question": approval.question,
        "Why": approval.why or approval.reason,
        "It does": approval.description,
    }
    found = folded(f"Run {name(approval.run)} needs {needs} ({', '.join(terms)})")
    found += [row for label, text in texts.items() if text for row in quoted(text, label)]
    found += arguments(approval.arguments)
    if is_question and (wanted := describe(approval.schema, approval.schema or {})) not in ("text", "any value"):
        found += folded(f"  The answer is {wanted}.")
    found += folded(*_so_far(approval))
    if approval.problem:
        what = "The last answer was refused" if is_question else "An earlier edit was refused"
        cause = "Its rule could not say how many approvers it needs" if approval.approvers is None else what
        found += [f"  {cause}:", *quoted(approval.problem)]
    return found


def arguments(given: Mapping[str, Any]) -> list[str]:
    return folded(*(f"    {name(each)} = {literal(value)}" for each, value in given.items()))


def summary(approval: ApprovalInfo) -> str | None:
    """A value of several words is in quotes, so that it cannot pass for the rest of the sentence."""
    if approval.summary_template is None:
        return None
    parts = summaries.parts(approval.summary_template, approval.arguments)
    return "".join(name(part.text, also=",") if part.is_value else part.text for part in parts)


def _so_far(approval: ApprovalInfo) -> list[str]:
    found = []
    if approval.edited_by:
        before = {each: value for each, value in approval.asked.items() if approval.arguments.get(each) != value}
        found.append(f"  Edited by {name(approval.edited_by)}" + (f". It was: {named(before)}" if before else "."))
    if approval.kind == "approval" and (approval.approvers != 1 or approval.approvals):
        found.append(f"  It has {_count(approval)}.")
    for each in approval.approvals:
        comment = f": {literal(each['comment'])}" if each["comment"] else ""
        found.append(f"  Approved by {name(each['by'])}{comment}")
    return found


def _count(approval: ApprovalInfo) -> str:
    count = len(approval.approved_by)
    if approval.approvers is None:
        return f"{count} approval{'s' * (count != 1)}, and its rule has yet to say how many it needs"
    return f"{count} of {approval.approvers} approvals"


def how_to_decide(approval: ApprovalInfo) -> list[str]:
    """The commands name the revision, so that they decide only the call that was shown."""
    if approval.kind == "question":
        answer = command("answer", approval.id, "VALUE")
        return [f"  Answer:   {answer}", f"  Reject:   {command('reject', approval.id)}"]
    seen = f"--revision {approval.revision}"
    found = [f"  Approve:  {command('approve', approval.id, options=seen)}"]
    if approval.editable:
        edits = " ".join(f"--edit {name(each)}=VALUE" for each in approval.editable)
        found.append(f"  Edit:     {command('approve', approval.id, options=f'{seen} {edits}')}")
    return [*found, f"  Reject:   {command('reject', approval.id, options=seen)}"]


def what_remains(approval: ApprovalInfo) -> str | None:
    """Why a decision that was just stored is not the last word. None if it is."""
    if approval.in_review and approval.kind == "question":
        return "It is not final: no worker has checked the answer yet. If that refuses it, the question opens again."
    if approval.in_review:
        return "It is not final: no worker has checked the edit yet. The call may need more approvers, or open again."
    if approval.open and approval.approved_by:
        return f"It has {_count(approval)}, and waits for someone else."
    return None
