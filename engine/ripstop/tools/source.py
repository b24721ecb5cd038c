"""What an agent needs from anything that offers tools, and the simplest such source: a Python step."""

import hashlib
import inspect
import re
from abc import ABC, abstractmethod
from typing import Any, NotRequired, TypedDict

from ripstop.kernel.records import Command, Effect, Kind, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry


class Tool(TypedDict):
    """A tool as a run pins it in its journal."""

    name: str  # what the model calls it
    description: str
    parameters: dict[str, Any]
    effect: Effect
    source: str  # the `id` of its source
    origin: str  # what its source calls it
    step: str  # the name of its steps
    defaults: NotRequired[dict[str, Any]]  # of arguments, where `parameters` does not show them
    repeatable: NotRequired[bool | dict[str, Any]]  # an agent may repeat a call, or one with these arguments
    rated: NotRequired[bool]  # the model states its confidence in each call


class ToolSource(ABC):
    """`step` is what workers register to perform the calls. `id` stays the same across deploys."""

    id: str
    step: Step[..., Any]
    is_server = False  # whether `discover` may have to wait for another program
    required = False  # whether an agent fails, rather than go on, while it is down

    def register(self, registry: Registry) -> None:
        """Add the steps that workers need for this source."""
        registry.add_step(self.step)

    @abstractmethod
    def discover(self) -> list[Tool]:
        """The tools on offer now. Raises NotDone if the source is down. Runs in a step."""

    @abstractmethod
    def check(self, tool: Tool, arguments: Arguments) -> None:
        """Raise InvalidValue, in words for the model, if the call cannot be made. Runs in a step."""

    def meaning(self, tool: Tool, arguments: Arguments) -> Arguments | None:
        """A checked call's arguments in a normal form, to detect repeats; None if it only reads. Runs in a step."""
        return None if tool["effect"] == "read" else arguments

    @abstractmethod
    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        """The step for a call, with its effect, key and approval. Runs in the workflow, so it does no I/O."""


def wire_name(name: str) -> str:
    """`name` in the letters and the length that every provider accepts for a tool."""
    return re.sub(r"^-|[^A-Za-z0-9_-]", "_", name)[:64] or "_"


def fingerprinted(name: str, identity: str) -> str:
    """A wire name with a hash of `identity`, so that two tools of one name differ."""
    return f"{wire_name(name)[:55]}_{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:8]}"


class StepTool(ToolSource):
    """A Python step as a tool: its signature and docstring are the schema."""

    def __init__(self, step: Step[..., Any]) -> None:
        self.id, self.step = step.name, step

    def discover(self) -> list[Tool]:
        return [
            Tool(
                name=wire_name(self.step.name),
                description=inspect.cleandoc(self.step.__doc__ or ""),
                parameters=self.step.code.signature.schema(),
                effect=self.step.policy.effect,
                source=self.id,
                origin=self.step.name,
                step=self.step.name,
                defaults=self.step.code.signature.defaults(),
            )
        ]

    def check(self, tool: Tool, arguments: Arguments) -> None:
        self.step.code.signature.admit(arguments)

    def meaning(self, tool: Tool, arguments: Arguments) -> Arguments | None:
        return None if self.step.policy.effect == "read" else self.step.code.signature.meaning(arguments)

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        return self.step.variant(Kind.TOOL).command(self.step.code.signature.admit(arguments), arguments, start)
