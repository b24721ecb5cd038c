"""How a conversation asks for its steps."""

from collections.abc import Mapping
from typing import Any

from ripstop.errors import NotDone, StepFailed, UsageError
from ripstop.kernel import extension
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.steps import Step

_PAUSES = (1.0, 2.0)  # changing these would change which steps a stored run asks for


async def persist(ctx: Context, step: Step[..., Any], arguments: Mapping[str, Any], compared: Any = None) -> StepFuture:
    """The first try at `step` that succeeds. Each try is a step of its own, and a pause holds no worker."""
    pauses = iter(_PAUSES)
    while True:
        future = extension.call(ctx, step, arguments, compared)
        try:
            await future
        except StepFailed as failure:
            if not may_pass(failure) or (pause := next(pauses, None)) is None:
                raise as_raised(failure) from None
            await ctx.sleep(pause)
        else:
            return future


def may_pass(failure: StepFailed) -> bool:
    passing = bool(failure.details.get("transient") or failure.details.get("interrupted"))
    return passing or failure.type in (NotDone.__name__, TimeoutError.__name__)


def as_raised(failure: StepFailed) -> Exception:
    """A wrong definition or setting is told as such, and not as a step's failure."""
    return UsageError(failure.message) if failure.type == UsageError.__name__ else failure
