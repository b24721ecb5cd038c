"""What a handler such as `on_failure` is told of the error that it handles."""

from typing import Any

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


def variables_for(error: RipstopError) -> dict[str, str]:
    if isinstance(error, StepFailed):
        category = "timeout" if error.type == TimeoutError.__name__ else "error"
        return {"_error": error.message or error.type, "_error_category": category}
    return {"_error": str(error), "_error_category": _CATEGORIES.get(type(error), "error")}


def error_step(owner: str) -> Step[..., Any]:
    """Records `_error`: a release may reword it, and a script may pass it to a step, whose input replay compares."""

    def record(text: str) -> str:
        return text

    return Step(record, f"{owner}:error", effect="read").variant(Kind.STEP, "loom:error")
