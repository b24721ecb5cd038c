"""A workflow, and the registry of the definitions that one process has."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, TypeVar

from ripstop.base.durations import Duration, seconds
from ripstop.errors import InvalidValue, NotFound, UsageError, suggestion
from ripstop.kernel.budgets.budget import Budget, check_budget
from ripstop.kernel.limits import RunLimit, lane_of
from ripstop.kernel.names import check_name
from ripstop.kernel.records import DEFAULT_QUEUE, LIMITED
from ripstop.kernel.schedules import Schedule
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import Signature, name_of, parameters_of
from ripstop.kernel.steps import Step

R = TypeVar("R", covariant=True)
OVERRIDES = "_overrides"


class Workflow(Generic[R]):
    """A deterministic `async def` whose first parameter is the context."""

    def __init__(
        self,
        function: Callable[..., Awaitable[R]],
        name: str | None = None,
        version: int = 1,
        deadline: Duration | None = None,
        budget: Budget | None = None,
        concurrency: int | None = None,
        concurrency_key: str | None = None,
    ) -> None:
        if not inspect.iscoroutinefunction(function) or not parameters_of(function):
            found = getattr(function, "__name__", repr(function))
            raise UsageError(f"A workflow is written `async def name(ctx: Context, ...)`, and {found} is not.")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = check_name(name or name_of(function, "workflow"), "A workflow's name")
        if type(version) is not int or not 0 < version < 2**31:
            raise UsageError(f"version= of {self.name} is {version!r}. Write a whole number, 1 or more.")
        self.version = version
        self.deadline = None if deadline is None else seconds(deadline, f"deadline= of {self.name}")
        self.run_budget = check_budget(budget, f"budget= of {self.name}")
        self.run_limit = RunLimit.checked(self.name, function, concurrency, concurrency_key)

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.function, self.name, skip=1)

    def lane(self, inputs: str, tenant: str, format: int) -> str:
        """Of a run with these stored inputs. The space keeps it apart from the lanes of steps."""
        signature, packed = self.signature, Packed.of(inputs)
        checked = signature.unpack(signature.as_of_format_1(packed) if format == 1 else packed, from_outside=format > 1)
        return lane_of(f"runs of {self.name}", self.run_limit.key if self.run_limit else None, checked, tenant)

    def __call__(self, ctx: Any, /, *args: Any, **kwargs: Any) -> Awaitable[R]:
        """Run this workflow's code as part of the calling workflow."""
        if self.needs_own_run(ctx):
            raise UsageError(
                f"{self.name} has concurrency=, which counts its runs, so it cannot be part of another run. "
                f"Write: await ctx.child({self.name}, {{...}})"
            )
        if self.run_budget is None:
            return self.function(ctx, *args, **kwargs)
        return self._within_budget(ctx, args, kwargs)

    def needs_own_run(self, ctx: Any) -> bool:
        """Whether this call from another run comes under a limit. A deploy changes that only for calls to come."""
        execution: Any = getattr(ctx, "_execution", None)
        if not hasattr(type(execution), "pin"):  # `ctx` is a test's mock
            return False
        applies = self.run_limit is not None and not execution.replaying
        key = execution.next_key(f"{LIMITED}:{self.name}")
        return execution.pin(key, LIMITED, {} if applies else None) is not None

    async def _within_budget(self, ctx: Any, args: Any, kwargs: Any) -> R:
        with ctx.budget(self.run_budget):
            return await self.function(ctx, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<workflow {self.name} version {self.version}>"


class Overrides(dict[str, Any]):
    """The input `_overrides`. JSON never has this type, so a caller over HTTP or MCP cannot lift a budget with it."""


def check_inputs(inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    if inputs is not None and not (isinstance(inputs, Mapping) and all(type(name) is str for name in inputs)):
        raise InvalidValue(f"Inputs map the workflow's parameters to values, and {inputs!r:.80} does not.")
    if inputs and OVERRIDES in inputs and not isinstance(inputs[OVERRIDES], Overrides):
        raise InvalidValue(f"The input {OVERRIDES} is reserved for the options of `ripstop run`. Leave it out.")
    return {name: dict(value) if name == OVERRIDES else value for name, value in (inputs or {}).items()}


class Registry:
    """Steps by handler name, workflows by name and version, and schedules by name."""

    def __init__(self) -> None:
        self.steps: dict[str, Step[..., Any]] = {}
        self.workflows: dict[str, dict[int, Workflow[Any]]] = {}
        self.built_in: dict[str, dict[int, Workflow[Any]]] = {}  # workflows that only ripstop starts
        self.schedules: dict[str, Schedule] = {}

    def add_step(self, step: Step[..., Any]) -> None:
        if self.steps.setdefault(step.code.name, step).code is not step.code:
            raise UsageError(f"Two steps are called {step.code.name}. Give one another name=.")

    def add_workflow(self, workflow: Workflow[Any]) -> None:
        versions = self.workflows.setdefault(workflow.name, {})
        alike = all(
            type(each) is type(workflow) for each in versions.values()
        )  # a script cannot be a version of Python code
        if not alike or versions.setdefault(workflow.version, workflow) is not workflow:
            raise UsageError(f"Two workflows or agents are called {workflow.name}. Give one another name= or version=.")

    def add_schedule(self, schedule: Schedule) -> None:
        if self.schedules.setdefault(schedule.name, schedule) != schedule:
            raise UsageError(f"Two schedules are called {schedule.name}. Give one another name.")

    def include(self, other: "Registry") -> None:
        for step in other.steps.values():
            self.add_step(step)
        for workflow in other.all_workflows():
            self.add_workflow(workflow)
        self.built_in |= other.built_in
        for schedule in other.schedules.values():
            self.add_schedule(schedule)

    def all_workflows(self) -> list[Workflow[Any]]:
        return [workflow for versions in self.workflows.values() for workflow in versions.values()]

    def find(self, name: str, version: int | None = None) -> Workflow[Any] | None:
        """That version of a workflow, or its newest."""
        versions = self.workflows.get(name) or self.built_in.get(name, {})
        return versions.get(version or max(versions, default=0))

    def workflow(self, name: str) -> Workflow[Any]:
        """The newest version of a workflow that must exist."""
        if name not in self.workflows or (workflow := self.find(name)) is None:
            raise NotFound(f"There is no workflow or agent {name!r}. {suggestion(name, self.workflows)}")
        return workflow

    def queues(self) -> list[str]:
        """The default queue, and those that steps and schedules name."""
        named = {step.queue for step in self.steps.values() if step.queue}
        return sorted({DEFAULT_QUEUE} | named | {schedule.queue for schedule in self.schedules.values()})

    def check(self) -> list[Signature]:
        """Every signature, so that a type that cannot be recorded is refused before any run meets it."""
        for schedule in self.schedules.values():
            self.workflow(schedule.workflow).signature.unpack(Packed.of(schedule.inputs), from_outside=True)
        return [step.code.signature for step in self.steps.values()] + [each.signature for each in self.all_workflows()]
