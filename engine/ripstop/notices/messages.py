"""What a notice says: facts for a program, and a few plain lines for a person."""

import re
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from ripstop.base.escaping import visible
from ripstop.journal.lifecycle.tallies import Tally
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.outbox import DeliveryRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind
from ripstop.kernel.states import Stuck
from ripstop.notices import links
from ripstop.redaction import redact
from ripstop.settings import Settings

DECISIONS = ("needs_approval", "needs_answer", "needs_top_up", "reminder", "escalated")
_LINK_LASTS = 7 * 86400.0
_LONGEST_QUESTION = 300
_NEEDS: dict[str, str] = {Kind.QUESTION: "an answer", Kind.BUDGET: "a top-up of its budget"}
_HEADLINES = {
    **dict.fromkeys(("needs_approval", "needs_answer", "needs_top_up"), "needs {need}"),
    "reminder": "still needs {need}",
    "escalated": "has waited too long for {need}",
    "in_doubt": "is in doubt about {name}",
    "duplicate": "may have done {name} twice",
    "stuck": "is stuck",
    "cancelled": "was cancelled",
}
_REASONS: dict[str, str] = {
    Stuck.MISMATCH: "Its code no longer matches its journal.",
    Stuck.ERROR: "Workers keep failing to take it further.",
    Stuck.CRASHES: "Its code stopped one worker after another.",
    Stuck.TIMEOUT: "Its code ran for too long without waiting for a step.",
}
# Every service has its own markup and its own escapes, so these become their full-width twins, which none reads.
# So do an underscore that may begin or end emphasis, and a dot, colon or slash that may be part of an address.
_MARKUP = re.compile(r"[@<>&*`~|\\\[\]{}#]|(?<![^\W_])_|_(?![^\W_])|[.:](?=[^\W\d]|/)|(?<=\d)\.(?=\d+\.\d)|(?<!\w)/")
_TO_FULL_WIDTH = 0xFEE0


@dataclass(frozen=True)
class Facts:
    """They never include an argument, a result or an error, and so no summary."""

    run: str
    workflow: str
    tenant: str | None
    step: str | None
    name: str | None = None
    approval: str | None = None
    role: str | None = None
    question: str | None = None
    expires_at: str | None = None
    url: str | None = None
    reason: str | None = None  # why the run is stuck, as a `Stuck`
    escalated_to: str | None = None
    approvers: int | None = None  # how many an approval needs, if that is known
    still_needed: int | None = None


@dataclass(frozen=True)
class Message:
    id: str
    event: str
    at: str
    facts: Facts
    need: str | None = None  # in words, if it is not an approval

    def as_json(self) -> dict[str, Any]:
        return {"type": f"run.{self.event}", "timestamp": self.at, "data": asdict(self.facts)}

    def title(self) -> str:
        need = self.need or f"approval of {self.facts.name}"
        headline = _HEADLINES.get(self.event, self.event).format(name=self.facts.name, need=need)
        return inert(f"{self.facts.workflow} {headline}")

    def body(self) -> str:
        facts = self.facts
        named = {
            "Run": facts.run,
            "Tenant": facts.tenant,
            "Role": facts.role,
            "Escalated to": facts.escalated_to,
            "Question": facts.question,
            "Approvals still needed": self._still_needed(),
            "Expires": facts.expires_at,
        }
        lines = [f"{label}: {inert(text)}" for label, text in named.items() if text]
        if self.event == "duplicate":
            lines.append("A call that was taken as not made took effect after all. Check with its receiver.")
        if facts.reason:
            lines.append(_REASONS[facts.reason])
        if facts.url:
            lines.append(f"Open: {facts.url}")
        elif facts.approval:
            lines.append(f"See {facts.approval} with: ripstop approvals")
        return "\n".join(lines)

    def _still_needed(self) -> str | None:
        facts = self.facts
        if self.need or not facts.approval or (self.event, facts.approvers) == ("needs_approval", 1):
            return None
        return "not known" if facts.approvers is None else f"{facts.still_needed} of {facts.approvers}"


def compose(
    settings: Settings, delivery: DeliveryRow, step: StepRow | None, decider: str | None, reason: str | None = None
) -> Message:
    """With a `decider` and a signing key, a decision's address is a link that needs no login.

    A link names no person, so it is only for what one person decides.
    """
    path = f"runs/{quote(delivery.run_id, safe='')}"
    about: dict[str, Any] = {"name": step.name} if step else {}
    if step and delivery.event in DECISIONS and step.approval_id:
        question = codec.loads(step.request)["question"] if step.kind == Kind.QUESTION else None
        about |= {"approval": step.approval_id, "role": step.role, "question": question and _clipped(redact(question))}
        about |= {"escalated_to": step.escalated_to, "expires_at": step.expires_at and _time(step.expires_at)}
        if (tally := Tally.of(step)).approvers and step.kind not in _NEEDS:
            about |= {"approvers": tally.approvers, "still_needed": tally.approvers - len(tally.approvals)}
        path = f"approvals/{step.approval_id}"
        if decider and settings.signing_key and tally.approvers == 1:
            now = delivery.due_at - settings.lease  # when it was claimed, by the database's clock
            ends = min(step.expires_at or float("inf"), now + _LINK_LASTS)
            path = f"decide/{links.make(settings, step.approval_id, decider, ends)}"
    url = settings.public_url and f"{settings.public_url}/{path}"
    facts = Facts(
        delivery.run_id, delivery.workflow, delivery.tenant or None, delivery.step, url=url, reason=reason, **about
    )
    need = _NEEDS.get(step.kind) if step and facts.approval else None
    return Message(delivery.id, delivery.event, _time(delivery.created_at), facts, need)


def inert(text: str) -> str:
    """One line that cannot mention, link, format or hide anything."""
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), visible(" ".join(text.split())))


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_QUESTION else text[: _LONGEST_QUESTION - 1] + "…"


def _time(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
