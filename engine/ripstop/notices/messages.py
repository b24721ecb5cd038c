"""What a notice says: facts for a program, and a few plain lines for a person."""

import re
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from ripstop.base.escaping import visible
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.outbox import DeliveryRow
from ripstop.kernel import codec
from ripstop.kernel.states import Stuck
from ripstop.notices import links
from ripstop.redaction import redact
from ripstop.settings import Settings

DECISIONS = ("needs_approval", "needs_answer", "needs_top_up")
_LINK_LASTS = 7 * 86400.0
_LONGEST_QUESTION = 300
_HEADLINES = {
    "needs_approval": "needs approval of {name}",
    "needs_answer": "needs an answer",
    "needs_top_up": "needs a top-up of its budget",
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
    """They never include an argument, a result or an error."""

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


@dataclass(frozen=True)
class Message:
    id: str
    event: str
    at: str
    facts: Facts

    def as_json(self) -> dict[str, Any]:
        return {"type": f"run.{self.event}", "timestamp": self.at, "data": asdict(self.facts)}

    def title(self) -> str:
        headline = _HEADLINES.get(self.event, self.event).format(name=self.facts.name)
        return inert(f"{self.facts.workflow} {headline}")

    def body(self) -> str:
        facts = self.facts
        named = {"Run": facts.run, "Tenant": facts.tenant, "Role": facts.role, "Question": facts.question}
        lines = [f"{label}: {inert(text)}" for label, text in (named | {"Expires": facts.expires_at}).items() if text]
        if self.event == "duplicate":
            lines.append("A call that was taken as not made took effect after all. Check with its receiver.")
        if facts.reason:
            lines.append(_REASONS[facts.reason])
        if facts.url:
            lines.append(f"Open: {facts.url}")
        elif facts.approval:
            lines.append(f"See {facts.approval} with: ripstop approvals")
        return "\n".join(lines)


def compose(
    settings: Settings, delivery: DeliveryRow, step: StepRow | None, decider: str | None, reason: str | None = None
) -> Message:
    """With a `decider` and a signing key, a decision's address is a link that needs no login."""
    path = f"runs/{quote(delivery.run_id, safe='')}"
    about: dict[str, Any] = {"name": step.name} if step else {}
    if step and delivery.event in DECISIONS and step.approval_id:
        question = codec.loads(step.request)["question"] if delivery.event == "needs_answer" else None
        about |= {"approval": step.approval_id, "role": step.role, "question": question and _clipped(redact(question))}
        about["expires_at"] = step.expires_at and _time(step.expires_at)
        path = f"approvals/{step.approval_id}"
        if decider and settings.signing_key:
            now = delivery.due_at - settings.lease  # when it was claimed, by the database's clock
            ends = min(step.expires_at or float("inf"), now + _LINK_LASTS)
            path = f"decide/{links.make(settings, step.approval_id, decider, ends)}"
    url = settings.public_url and f"{settings.public_url}/{path}"
    facts = Facts(
        delivery.run_id, delivery.workflow, delivery.tenant or None, delivery.step, url=url, reason=reason, **about
    )
    return Message(delivery.id, delivery.event, _time(delivery.created_at), facts)


def inert(text: str) -> str:
    """One line that cannot mention, link, format or hide anything."""
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), visible(" ".join(text.split())))


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_QUESTION else text[: _LONGEST_QUESTION - 1] + "…"


def _time(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
