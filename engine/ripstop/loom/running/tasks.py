"""`run`: a host's `@app.step`, called by name with its own effect, key and approval."""

from typing import Any

from ripstop.kernel import extension
from ripstop.kernel.context import Context
from ripstop.kernel.workflows import Registry
from ripstop.loom.declarations.hosts import find_step
from ripstop.loom.declarations.named_tool import ask_first
from ripstop.loom.running.values import TaskResult


async def run_task(
    ctx: Context, registry: Registry, name: str, arguments: dict[str, Any], approval: str | None, **options: Any
) -> TaskResult:
    """With `approval`, even an empty one, a person is asked whatever the step's own rule says."""
    if (step := find_step(registry, name)) is None:
        extension.stop_as_stuck(ctx, name, f"its script runs the task {name}, and the code has no such step")
    signature, start = step.code.signature, extension.start_of(ctx)
    checked = signature.admit(arguments) if start.format > 1 else signature.load(arguments)
    command = step.options(**options).command(checked, arguments, start)
    if approval is not None:
        ask_first(command, approval or None)
    result = await extension.issue_comparing(ctx, command, arguments)  # validation may fill in a random default
    return TaskResult({"outcome": "ok", **(result if isinstance(result, dict) else {"value": result})})
