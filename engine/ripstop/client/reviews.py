"""What the console and the command line need to ask a person for a decision or a result, and to learn its fate."""

import time
from collections.abc import Callable
from typing import TypeVar

from ripstop.base.typed.schemas import Schema
from ripstop.client.approval_info import ApprovalInfo
from ripstop.client.client import Client
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import same_person
from ripstop.kernel.states import Wait

T = TypeVar("T")

_PATIENCE, _LOOK_EVERY = 2.0, 0.05  # seconds; a worker takes milliseconds, but there may be none


def result_schema(step: StepRow) -> Schema:
    """Empty if the step declares no type."""
    return dict(codec.loads(step.error)["details"].get("result_schema") or {}) if step.error else {}


def refused_result(step: StepRow) -> str | None:
    """Why the step is in doubt again, if that is because its type refused the result that a person gave."""
    if (error := codec.loads(step.error)) is None or error["type"] != "InvalidResult":
        return None
    return str(error["details"]["refusal"]).rstrip(".") + "."


def has_approved(person: str, approval: ApprovalInfo) -> bool:
    return any(same_person(person, each) for each in approval.approved_by)


def approval_after_review(client: Client, id: str) -> ApprovalInfo:
    return _after_review(lambda: client.approval(id), lambda approval: approval.in_review)


def step_after_review(look: Callable[[], StepRow]) -> StepRow:
    return _after_review(look, lambda step: step.waits_for == Wait.REVIEW)


def _after_review(look: Callable[[], T], is_in_review: Callable[[T], bool]) -> T:
    """Wait a moment for a worker to check what a person gave. What comes back may still be in review."""
    deadline = time.monotonic() + _PATIENCE
    while is_in_review(found := look()) and time.monotonic() < deadline:
        time.sleep(_LOOK_EVERY)
    return found
