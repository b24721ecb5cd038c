"""A run's entries in words: its attempts, and what people did to it."""

from typing import Any, NamedTuple

from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import retries
from ripstop.journal.lifecycle.entries import worker_of
from ripstop.journal.reads import run_page
from ripstop.journal.reads.run_page import Happening
from ripstop.kernel import codec
from ripstop.kernel.records import error_line
from ripstop.kernel.states import StepStatus
from ripstop.web.console.failure import Trace, trace_of
from ripstop.web.console.filters import counted, plain, words

PAGE = 50
_ATTEMPTS = {
    "unknown": "had an unknown outcome",
    "not_started": "did not start",
    "running": "is running",
    "cancelled": "was cut short",
}
_VERDICTS = {"approve": "approved", "reject": "rejected", "answer": "answered"}
_RESOLUTIONS = {"happened": "it happened", "retry": "it did not happen, and ran it again", "fail": "it did not happen"}
_DELIVERIES = {"sent": "was sent", "failed": "failed", "gave_up": "was given up"}
_RESTORES = {"restored": "the journal had lost commits", "nothing_lost": "the journal had lost nothing"}


class Entry(NamedTuple):
    """An attempt has its `worker`, and when it `began`."""

    at: float
    step: str | None
    words: str
    detail: Any
    worker: str | None = None
    began: float | None = None
    trace: Trace | None = None


class History(NamedTuple):
    """One page of entries, oldest first. Page 1 has the newest."""

    entries: list[Entry]
    page: int
    has_older: bool


def of(journal: Journal, run: str, step: str | None = None, page: int = 1, tracebacks: bool = False) -> History:
    rows = run_page.history(journal, run, step, (page - 1) * PAGE, PAGE + 1)
    found = [(row, codec.loads(row.data) or _last_attempt(row)) for row in rows]
    # An attempt whose outcome was unknown has its entry, and its step was settled by other means.
    told = {(row.step, data["attempt"]) for row, data in found if row.kind == "attempt" and row.data}
    entries = [
        _entry(row, data, tracebacks)
        for row, data in reversed(found[:PAGE])
        if row.data or (row.step, row.attempt) not in told
    ]
    return History(entries, page, len(rows) > PAGE)


def duplicates(journal: Journal, run: str) -> list[Entry]:
    rows = run_page.duplicates(journal, run, PAGE)
    return [Entry(row.at, row.step, *_told(row.kind, codec.loads(row.data))) for row in rows]


def _last_attempt(row: Happening) -> dict[str, Any]:
    error = codec.loads(row.error) if row.status == StepStatus.FAILED else None
    began = {"worker": worker_of(row.holder), "started_at": row.started_at}
    return {"attempt": row.attempt, "outcome": row.status, "error": error, **began}


def _entry(row: Happening, data: dict[str, Any], tracebacks: bool) -> Entry:
    has_error = row.kind in ("attempt", "operation") and data.get("error")
    trace = trace_of(codec.dumps(data["error"])) if tracebacks and has_error else None
    return Entry(row.at, row.step, *_told(row.kind, data), data.get("worker"), data.get("started_at"), trace)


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
        case "operation" if data["operation"] == "retry":
            despite = f", despite {', '.join(data['repeats'])}" if data.get("repeats") else ""
            return f"{data['by']} retried it after this failure{despite}", error_line(codec.dumps(data["error"]))
        case "operation" if data["operation"] == "fork":
            return f"{data['by']} forked it from {data['step']} of {data['run']}", None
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
        case "reused" if data["step"].startswith(retries.PREFIX):
            return f"It took over the outcome of an earlier try, {data['step']} of {data['run']}", None
        case "reused":
            return f"Its business key was used by {data['step']} of {data['run']}", None
        case "bad_edit":
            return f"The code refused the {data.get('of', 'edit')}", data["problem"]
        case "signal_returned":
            return "The workflow did not look at its signal, so that went back", None
        case "signal_set_aside":
            return "Its signal did not fit, and was set aside", data["problem"]
    return kind, data
