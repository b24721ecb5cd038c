"""How a conversation asks for its steps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ripstop.errors import NotDone, StepFailed, UsageError
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Command
from ripstop.kernel.steps import Step
from ripstop.kernel.values import fingerprints

_PAUSES = (1.0, 2.0)  # changing these would change which steps a stored run asks for


def issue(ctx: Context, command: Command, compared: Any) -> StepFuture:
    """Replay compares only `compared`, and not the wording or the types that a deploy may change."""
    command.digest = fingerprints.of_json(compared)
    return ctx._execution.issue(command)


def command_for(ctx: Context, step: Step[..., Any], arguments: Mapping[str, Any]) -> Command:
    return replace(step.command(dict(arguments), (), ctx._execution.start), internal=True)


async def persist(ctx: Context, step: Step[..., Any], arguments: Mapping[str, Any], compared: Any = None) -> StepFuture:
    """The first try at `step` that succeeds. Each try is a step of its own, and a pause holds no worker."""
    pauses = iter(_PAUSES)
    while True:
        future = issue(ctx, command_for(ctx, step, arguments), compared)
        try:
            await future
        except StepFailed as failure:
            if not may_pass(failure) or (pause := next(pauses, None)) is None:
                raise as_raised(failure) from None
            await ctx.sleep(pause)
        else:
            return future


def pinned(ctx: Context, name: str, facts: dict[str, Any] | None) -> Any:
    """The facts as they were when the run first came here, so that a release may work them out differently.

    They are not encrypted: pin only counts.
    """
    return ctx._execution.pin(ctx._execution.next_key(name), name, facts)


def may_pass(failure: StepFailed) -> bool:
    passing = bool(failure.details.get("transient") or failure.details.get("interrupted"))
    return passing or failure.type in (NotDone.__name__, TimeoutError.__name__)


def as_raised(failure: StepFailed) -> Exception:
    """A wrong definition or setting is told as such, and not as a step's failure."""
    return UsageError(failure.message) if failure.type == UsageError.__name__ else failure
