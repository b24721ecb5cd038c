"""The kernel's API for the packages that extend it: agents, autonomy, knowledge, tools, Loom and evaluation.

`Context` has what a user's workflow may do. These functions are the rest, and all of them are workflow code.
No other module outside the kernel and the runtime may touch the execution behind a context.
"""

import contextvars
from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NoReturn

from ripstop.kernel.budgets.accounts import Account, Call
from ripstop.kernel.budgets.budget import Budget
from ripstop.kernel.budgets.reservations import Reservation
from ripstop.kernel.context import Context
from ripstop.kernel.execution import SCOPE, WATCHED
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Command, Start
from ripstop.kernel.shapes import Packed, Shape, storable
from ripstop.kernel.steps import Step
from ripstop.kernel.values import fingerprints


def start_of(ctx: Context) -> Start:
    """What the run began with, such as its format and its limit on payloads."""
    return ctx._execution.start


def is_run_of(ctx: Context, workflow: object) -> bool:
    """Whether this is the workflow's own run, and not that of one which calls it."""
    return ctx._execution.workflow is workflow


def now(ctx: Context) -> float:
    """`ctx.now()` in seconds since the epoch, unrounded, to compare with the journal's times."""
    return ctx._execution.loop.now


def position(ctx: Context) -> int:
    """A number that grows each time that the workflow hears from a step."""
    return ctx._execution.fed


def issue(ctx: Context, command: Command) -> StepFuture:
    """Ask for a step. Its result is plain JSON."""
    return ctx._execution.issue(command)


def issue_comparing(ctx: Context, command: Command, compared: Any) -> StepFuture:
    """Like `issue`, but replay compares only `compared`, so that a deploy may change the rest of the input."""
    command.digest = fingerprints.of_json(compared)
    return issue(ctx, command)


def internal_command(ctx: Context, step: Step[..., Any], arguments: Mapping[str, Any]) -> Command:
    """The command for one of ripstop's own steps. The arguments are not validated."""
    command = step.command(dict(arguments), (), start_of(ctx))
    command.policy = command.policy and replace(command.policy, internal=True)
    return command


def call(ctx: Context, step: Step[..., Any], arguments: Mapping[str, Any], compared: Any = None) -> StepFuture:
    """Ask for one of ripstop's own steps. Replay compares only `compared`."""
    return issue_comparing(ctx, internal_command(ctx, step, arguments), compared)


def call_checked(ctx: Context, step: Step[..., Any], plain: Mapping[str, Any]) -> StepFuture:
    """Like `call`, but the JSON arguments are validated, and replay compares all of them."""
    return call(ctx, step, step.code.signature.load(plain), dict(plain))


def watch_steps(context: contextvars.Context) -> list[tuple[Command, StepFuture]]:
    """A list that gets each step that a task running in `context` asks for."""
    watched: list[tuple[Command, StepFuture]] = []
    context.run(WATCHED.set, watched)
    return watched


def stop_as_stuck(ctx: Context, step: str, reason: str) -> NoReturn:
    """This process has no code for the next step. The run becomes `stuck`, so that a deploy can still save it."""
    ctx._execution.stop_as_stuck(step, reason)


def note(ctx: Context, name: str, facts: dict[str, Any]) -> None:
    """Write a row to the journal, under the current scope. No worker performs it."""
    ctx._execution.note(SCOPE.get().rstrip("/"), name, facts)


def pin(ctx: Context, name: str, facts: dict[str, Any] | None) -> Any:
    """The facts as they were when the run first came here. They are not encrypted, so pin only counts."""
    return ctx._execution.pin(ctx._execution.next_key(name), name, facts)


def to_json(ctx: Context, value: Any, what: str) -> Any:
    """`value` as JSON within the run's limit on payloads. `what` names it in the error."""
    return storable(value, what, start_of(ctx).max_payload)


def from_json(ctx: Context, plain: Any, shape: Shape, step: str) -> Any:
    """Validate the JSON that `step` gave. Defaults that this draws are recorded, so a replay gets the same value."""
    return ctx._execution.unpack(step, shape, Packed(plain, None), from_outside=True)


def report_mask(ctx: Context, step: str) -> None:
    """Say that the result of `step` has a masked secret, although the journal did not mask it."""
    ctx._execution.masks.source = f"the result of {step}"


def check_masks(ctx: Context, command: Command) -> None:
    """Raise InvalidValue, as `issue` would, if the command passes a masked secret to an effect."""
    ctx._execution.masks.check(command)


def budget(ctx: Context, limits: Budget | None, name: str | None, label: str) -> AbstractContextManager[Account]:
    """`ctx.budget`, with the `label` that messages use for it."""
    return ctx._execution.bookkeeper.within(limits, name, label)


def is_budgeted(ctx: Context) -> bool:
    """Whether a model call made here needs a reservation."""
    return ctx._execution.bookkeeper.applies


def reserve(ctx: Context, model_call: Call) -> Awaitable[Reservation]:
    """Wait for room for one model call in every budget around it. Raises BudgetExceeded."""
    return ctx._execution.bookkeeper.reserve(model_call)
