"""A run's entries in words: its earlier attempts, and what people did to it."""

from typing import Any, NamedTuple

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import console
from ripstop.kernel import codec
from ripstop.kernel.records import error_line
from ripstop.web.console.filters import counted, plain, words

MOST = 50
_ATTEMPTS = {"unknown": "had an unknown outcome", "not_started": "did not start"}
_VERDICTS = {"approve": "approved", "reject": "rejected", "answer": "answered"}
_RESOLUTIONS = {"happened": "it happened", "retry": "it did not happen, and ran it again", "fail": "it did not happen"}
_DELIVERIES = {"sent": "was sent", "failed": "failed", "gave_up": "was given up"}
_RESTORES = {"restored": "the journal had lost commits", "nothing_lost": "the journal had lost nothing"}


class Entry(NamedTuple):
    at: float
    step: str | None
    words: str
    detail: Any
    is_duplicate: bool


def of(journal: Journal, run: str, step: str | None = None) -> list[Entry]:
    rows = reversed(console.history(journal, run, step, MOST))
    return [Entry(row.at, row.step, *_told(row.kind, codec.loads(row.data)), row.kind == "duplicate") for row in rows]


def _told(kind: str, data: dict[str, Any]) -> tuple[str, Any]:
    match kind:
        case "attempt":
            outcome = _ATTEMPTS.get(data["outcome"], data["outcome"])
            return f"Attempt {data['attempt']} {outcome}", plain(error_line(codec.dumps(data["error"])) or "")
        case "decision":
            edit = f" with the edit {codec.dumps(data['edit'])}" if data.get("edit") else ""
            needed = f", as one of {data['approvers']}" if (data.get("approvers") or 1) > 1 else ""
            voids = f", which voided the approval of {' and '.join(data['voids'])}" if data.get("voids") else ""
            return f"{data['by']} {_VERDICTS[data['decision']]}{needed}{edit}{voids}", data["comment"]
        case "recount" if data["approvers"] is None:
            return "Its rule failed to say how many must approve", None
        case "recount":
            return f"Its rule was asked again, and needs {counted(data['approvers'], 'approver')}", None
        case "delivery":
            outcome, about = _DELIVERIES[data["outcome"]], data["about"] or "the run"
            return f"A notice to {data['channel']} about {about} {outcome}: {words(data['event'])}", data["error"]
        case "reminder":
            return "A reminder was due", None
        case "escalation":
            return f"It was escalated to the role {data['role']}", None
        case "resolution":
            return f"{data['by']} found that {_RESOLUTIONS[data['resolution']]}", data["comment"]
        case "operation" if data["operation"] in _RESTORES:
            return f"{data['by']} found that {_RESTORES[data['operation']]}", data.get("reason")
        case "operation":
            return f"{data['by']} chose to {data['operation']}", data.get("reason")
        case "reconciled":
            return "Its reconcile function found that it had happened", None
        case "late_result":
            return f"Attempt {data['attempt']} gave its result late", data["result"]
        case "duplicate":
            return (
                f"Attempt {data['attempt']} took effect, and {data['step']} of {data['run']} made the call again",
                None,
            )
        case "reused":
            return f"Its business key was used by {data['step']} of {data['run']}", None
        case "bad_edit":
            return f"The code refused the {data.get('of', 'edit')}", data["problem"]
        case "signal_returned":
            return "The workflow did not look at its signal, so that went back", None
        case "signal_set_aside":
            return "Its signal did not fit, and was set aside", data["problem"]
    return kind, data
