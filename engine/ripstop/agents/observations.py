"""Tells a model what came of a tool call."""

import json

from ripstop.agents.records import Observation
from ripstop.errors import Expired, KeyConflict, OutcomeUnknown, Rejected, StepFailed
from ripstop.kernel.futures import StepFuture

_LONGEST_ERROR = 4000  # the whole of it stays in the tool's step
_UNKNOWN = (OutcomeUnknown.__name__, TimeoutError.__name__)


def observe(future: StepFuture) -> Observation:
    """The observation for a settled call. A `once` call in doubt is not settled, so it has none yet."""
    observation = Observation(step=future.key)
    decision = future.decision or {}
    try:
        future.result()
    except (StepFailed, KeyConflict, Rejected, Expired) as error:
        observation["error"] = _explain(error, future.has_effect)[:_LONGEST_ERROR]
    notes = []
    if edit := decision.get("edit"):
        notes.append(f"The approver changed these arguments before the call: {json.dumps(edit, ensure_ascii=False)}")
    if decision.get("resolved") and "error" not in observation:
        notes.append("A person confirmed that this call was done. Do not repeat it.")
    if notes:
        observation["note"] = "\n".join(notes)
    return observation


def _explain(error: Exception, has_effect: bool) -> str:
    match error:
        case StepFailed(happened=True):
            return f"The call was done and must not be repeated, but its result is unusable: {error.message}"
        case StepFailed() if has_effect and (error.details.get("unsure") or error.type in _UNKNOWN):
            # An idempotent step can fail like this. A new call would carry a new idempotency key.
            return f"The call may or may not have been done. Do not repeat it; say so in your answer. {error.message}"
        case StepFailed():
            return f"Error: {error.type}: {error.message}"
        case Rejected():
            reason = f" Their comment: {error.comment}" if error.comment else ""
            return f"Error: the call was not made, because the approver rejected it.{reason}"
        case Expired():
            return "Error: the call was not made, because nobody approved it in time."
        case _:
            return f"Error: the call was not made. {error}"
