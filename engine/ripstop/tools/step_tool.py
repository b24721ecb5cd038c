"""A Python step as a tool: its signature and docstring are the schema."""

import inspect
from typing import Any

from ripstop.kernel.records import Command, Kind, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.tools.source import Tool, ToolSource, wire_name


class StepTool(ToolSource):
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
