"""An `Approval` as JSON, for config files, listings and the terms that a stored agent's run records."""

from collections.abc import Mapping
from typing import Any

from ripstop.base.durations import seconds
from ripstop.errors import UsageError
from ripstop.kernel.approvals import Approval, Escalate


def to_plain(rule: Approval) -> dict[str, Any]:
    """Times are in seconds. A function has no such form: `when` is left out, and `approvers` is then None."""
    return {
        "role": rule.role,
        "approvers": None if callable(rule.approvers) else rule.approvers,
        "summary": rule.summary,
        "remind": None if rule.remind is None else seconds(rule.remind),
        "escalate": rule.escalate and {"after": seconds(rule.escalate.after), "role": rule.escalate.role},
        "expires": None if rule.expires is None else seconds(rule.expires),
        "editable": list(rule.editable),
    }


def from_plain(plain: Mapping[str, Any]) -> Approval:
    options = dict(plain)
    if escalate := options.get("escalate"):
        options["escalate"] = Escalate(**escalate)
    if options.get("approvers", 1) is None:
        options["approvers"] = _not_here
    return Approval(**options)


def _not_here() -> int:
    """Any number might be too low, so the call is held until a worker that has the function counts."""
    raise UsageError("the worker that advanced the run does not have this tool's server")
