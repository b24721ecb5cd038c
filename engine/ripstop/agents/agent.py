"""An agent's definition."""

import inspect
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Unpack

from ripstop.agents.conversation import Conversation
from ripstop.agents.options import DEFAULT_MAX_OBSERVATION_CHARS, DEFAULT_MAX_TURNS, AgentOptions, check_options
from ripstop.agents.output import Output
from ripstop.agents.parts import Parts
from ripstop.agents.records import Spec
from ripstop.agents.steps import AgentSteps, Speaker
from ripstop.agents.toolbox import Delegate, Toolbox
from ripstop.errors import UsageError, suggestion
from ripstop.guards import Guard
from ripstop.kernel.context import Context
from ripstop.kernel.names import check_name
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.models.providers import ModelInfo, choose_model, describe
from ripstop.tools.source import Tool
from ripstop.transforms import as_function


class Agent(Workflow[Any]):
    """A model with instructions and tools. Use it in `ctx.agent`, or start it as a workflow with a `prompt`."""

    def __init__(self, name: str, **options: Unpack[AgentOptions]) -> None:
        check_options(check_name(name, "An agent's name"), options)
        self.name, self._options = name, options
        self.model = options.get("model")
        self.instructions = inspect.cleandoc(options.get("instructions", ""))
        self._guard = options.get("guard") or Guard()
        tools = list(options.get("tools", ()))
        self._delegates = [each for each in tools if isinstance(each, Agent)]
        self._parts = parts = Parts(
            pin=self._pin,
            toolbox=Toolbox(name, [each._as_tool() if isinstance(each, Agent) else each for each in tools]),
            output=Output(options.get("output"), name),
            pick=self._transform(options.get("input_jq"), "input_jq"),
            reshape=self._transform(options.get("output_jq"), "output_jq"),
        )
        steps = AgentSteps(name, lambda definition: parts, servers=len(parts.toolbox.sources))
        self._speaker = Speaker(name, steps, parts.toolbox, options.get("budget"))

        async def run(ctx: Context, prompt: Any, session: str | None = None) -> Any:
            return await ctx.agent(self, prompt, session=session)

        run.__annotations__["prompt"] = Any if parts.pick else str
        run.__annotations__["return"] = Any if parts.reshape else parts.output.type
        super().__init__(run, name)

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    def register(self, registry: Registry) -> None:
        """Add this agent, and every step that it may ask for."""
        registry.add_workflow(self)
        for step in self._speaker.steps.all:
            registry.add_step(step)
        for source in self._parts.toolbox.sources.values():
            source.register(registry)
        for agent in self._delegates:
            agent.register(registry)

    def check_ready(self) -> None:
        """Raise UsageError if this process has no model for the agent, or no key for one of its models."""
        self._describe_models()
        self._describe_judge()

    async def converse(self, ctx: Context, prompt: Any, *, session: str | None = None, output: Any = None) -> Any:
        """The workflow code behind `ctx.agent`."""
        wanted = self._parts.output if output is None else Output(output, self.name)
        conversation = Conversation(ctx, self._speaker, wanted.load)
        return (await conversation.answer(prompt, session, None if output is None else wanted.form)).value

    def _transform(self, given: Any, option: str) -> Callable[[Any], Any] | None:
        return None if given is None else as_function(given, f"{option}= of {self.name}")

    def _as_tool(self) -> Delegate:
        description = self._options.get("description") or self.instructions.partition("\n\n")[0]
        return Delegate(self._speaker, description, takes_text=self._parts.pick is None)

    def _pin(self) -> Spec:
        models, judge = self._describe_models(), self._describe_judge()
        options, (tools, down) = self._options, self._parts.toolbox.discover()
        return Spec(
            models=models,
            instructions=self.instructions,
            max_turns=options.get("max_turns") or models[0]["defaults"].get("max_turns", DEFAULT_MAX_TURNS),
            max_tokens=options.get("max_tokens"),
            temperature=options.get("temperature"),
            context_tokens=options.get("context_tokens"),
            max_observation_chars=options.get("max_observation_chars") or DEFAULT_MAX_OBSERVATION_CHARS,
            tools=tools,
            down=down,
            repeatable=self._repeatable(tools, complete=not down),
            output=self._parts.output.schema,
            reshapes=self._parts.reshape is not None,
            briefings=list(self._speaker.steps.briefings),
            pii=self._guard.pii,
            bias=self._guard.bias,
            judge=judge,
        )

    def _describe_models(self) -> list[ModelInfo]:
        names = dict.fromkeys([choose_model(self.model, self.name), *(self._options.get("fallbacks") or ())])
        models = [describe(name) for name in names]
        return sorted(models, key=_price) if self._options.get("model_order") == "cheapest" else models

    def _describe_judge(self) -> ModelInfo | None:
        return describe(self._guard.bias_model) if self._guard.bias_model else None

    def _repeatable(self, tools: list[Tool], *, complete: bool) -> list[str]:
        given = set(self._options.get("repeatable") or ())
        known = {tool["origin"] for tool in tools}
        if complete and (unknown := given - known - {"*"}):
            wrong = min(unknown)
            raise UsageError(f"repeatable= of {self.name} has {wrong!r}, which is no tool. {suggestion(wrong, known)}")
        return [tool["name"] for tool in tools if given & {tool["origin"], "*"}]


def _price(model: ModelInfo) -> Decimal:
    """Of a request that reads three tokens for each that it writes. A model with no price comes last."""
    if model["input_usd"] is None or model["output_usd"] is None:
        return Decimal("Infinity")
    return 3 * Decimal(model["input_usd"]) + Decimal(model["output_usd"])
