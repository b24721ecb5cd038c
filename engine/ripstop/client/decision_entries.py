"""Tells a call's decision from one person's approval, for events and the audit trail.

The journal has a `decision` entry for each person. To those who read it, that word means that the call is decided.
"""

from typing import Any

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import events
from ripstop.kernel import codec


def type_and_data(journal: Journal, run: str, entry: events.Entry) -> tuple[str, dict[str, Any]]:
    """An entry as it is told. A recount that finds enough approvals is the decision of the last approver."""
    data = codec.loads(entry.data)
    if entry.type == "decision" and data["decision"] == "approve":
        data = {"approvers": 1, "approved_by": [data["by"]]} | data  # format 1 and approvals in advance do not say
        return "decision" if _is_enough(data) else "partial_approval", data
    if entry.type == "recount" and _is_enough(data):
        last = codec.loads(events.decision_before(journal, run, entry))
        return "decision", last | data | {"at": entry.at, "voids": [], "recounted": True}
    return entry.type, data


def _is_enough(data: dict[str, Any]) -> bool:
    return data["approvers"] is not None and len(data["approved_by"]) >= data["approvers"]
