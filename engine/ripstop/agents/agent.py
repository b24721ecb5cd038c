"""An agent's definition."""

import inspect
import math
from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

from ripstop.agents.conversation import Conversation
from ripstop.agents.output import Output
from ripstop.agents.records import Spec
from ripstop.agents.steps import AgentSteps
from ripstop.agents.toolbox import Toolbox
from ripstop.errors import InvalidValue, UsageError, suggestion
from ripstop.kernel.context import Context
from ripstop.kernel.names import check_name
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.models.providers import check_access, choose_model
from ripstop.tools.source import ToolSource

DEFAULT_MAX_TURNS = 25


class AgentOptions(TypedDict, total=False):
    """Options of an agent's definition."""

    model: str | None
    instructions: str
    tools: Iterable[Step[..., Any] | ToolSource]
    output: Any
    max_turns: int
    max_tokens: int | None
    temperature: float | None


class Agent(Workflow[Any]):
    """A model with instructions and tools. Use it in `ctx.agent`, or start it as a workflow with a `prompt`."""

    def __init__(self, name: str, **options: Unpack[AgentOptions]) -> None:
        _check_options(check_name(name, "An agent's name"), dict(options))
        self.model = options.get("model")
        self.instructions = inspect.cleandoc(options.get("instructions", ""))
        self.max_turns = options.get("max_turns", DEFAULT_MAX_TURNS)
        self.max_tokens = options.get("max_tokens")
        self.temperature = options.get("temperature")
        self._output = Output(options.get("output"), name)
        self._toolbox = Toolbox(name, options.get("tools", ()))
        self._steps = AgentSteps(name, self._toolbox, self._pin)

        async def run(ctx: Context, prompt: str) -> Any:
            return await ctx.agent(self, prompt)

        run.__annotations__["return"] = self._output.type
        super().__init__(run, name)

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    def register(self, registry: Registry) -> None:
        """Add this agent, and every step that it may ask for."""
        registry.add_workflow(self)
        for step in self._steps.all:
            registry.add_step(step)
        for source in self._toolbox.sources.values():
            registry.add_step(source.step)

    def check_ready(self) -> None:
        """Raise UsageError if this process has no model for the agent, or no key for the model."""
        check_access(choose_model(self.model, self.name))

    async def converse(self, ctx: Context, prompt: str, *, output: Any = None) -> Any:
        """The workflow code behind `ctx.agent`."""
        if not isinstance(prompt, str):
            raise InvalidValue(f"The prompt for {self.name} must be text, not {prompt!r:.80}.")
        wanted = self._output if output is None else Output(output, self.name)
        return await Conversation(ctx, self.name, self._steps, self._toolbox, wanted).answer(prompt)

    def _pin(self) -> Spec:
        self.check_ready()
        return Spec(
            model=choose_model(self.model, self.name),
            instructions=self.instructions,
            max_turns=self.max_turns,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            tools=self._toolbox.discover(),
        )


def _check_options(agent: str, options: dict[str, Any]) -> None:
    for option, value in options.items():
        match option:
            case "model" | "max_tokens" | "temperature" if value is None:
                continue
            case "model" | "instructions":
                fits, wanted = isinstance(value, str), "text"
            case "max_turns" | "max_tokens":
                fits, wanted = type(value) is int and value > 0, "a whole number, 1 or more"
            case "temperature":
                fits, wanted = isinstance(value, int | float) and 0 <= value < math.inf, "a number, 0 or more"
            case "tools":
                fits, wanted = isinstance(value, Iterable) and not isinstance(value, str), "a list of steps and servers"
            case "output":
                continue
            case _:
                hint = suggestion(option, AgentOptions.__annotations__)
                raise UsageError(f"Agent {agent} has no option {option!r}. {hint}")
        if not fits:
            raise UsageError(f"{option}= of {agent} is {value!r:.80}. Write {wanted}.")
