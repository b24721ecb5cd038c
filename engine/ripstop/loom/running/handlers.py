"""What a handler such as `on_failure` is told of the error that it handles."""

from typing import Any

from ripstop.agents.observations import may_have_happened
from ripstop.errors import BudgetExceeded, GuardBlocked, Rejected, RipstopError, StepFailed
from ripstop.kernel.records import Kind
from ripstop.kernel.steps import Step
from ripstop.loom.running.actions import CutOff
from ripstop.loom.running.attempts import TimedOut

_CATEGORIES = {
    BudgetExceeded: "budget",
    CutOff: "budget",
    GuardBlocked: "guard",
    TimedOut: "timeout",
    Rejected: "declined",
}


def variables_for(error: RipstopError) -> dict[str, Any]:
    if isinstance(error, StepFailed):
        text, category = error.message or error.type, "timeout" if error.type == TimeoutError.__name__ else "error"
        unsure = may_have_happened(error)
    else:
        text, category, unsure = str(error), _CATEGORIES.get(type(error), "error"), False
    return {"_error": text, "_error_category": category, "_error_unsure": unsure}


def error_step(owner: str) -> Step[..., Any]:
    """Records `_error`: a release may reword it, and a script may pass it to a step, whose input replay compares."""

    def record(text: str) -> str:
        return text

    return Step(record, f"{owner}:error", effect="read").variant(Kind.STEP, "loom:error")
