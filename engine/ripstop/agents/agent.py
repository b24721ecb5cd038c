"""An agent's definition."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Unpack

from ripstop.agents.code import AgentCode
from ripstop.agents.conversation import Conversation
from ripstop.agents.observations import as_text
from ripstop.agents.options import AgentOptions, check_options, knowledge_of
from ripstop.agents.output import Output
from ripstop.agents.records import Spec
from ripstop.agents.setup import describe_models, pin
from ripstop.agents.steps import AgentHandle, AgentSteps
from ripstop.agents.toolbox import Delegate, Toolbox
from ripstop.errors import UsageError
from ripstop.kernel import extension
from ripstop.kernel.context import Context
from ripstop.kernel.names import check_name
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.transforms import as_function


class Agent(Workflow[Any]):
    """A model with instructions and tools. Use it in `ctx.agent`, or start it as a workflow with a `prompt`."""

    def __init__(self, name: str, **options: Unpack[AgentOptions]) -> None:
        check_options(check_name(name, "An agent's name"), options)
        self.name, self._options = name, options
        self.model = options.get("model")
        self.instructions = inspect.cleandoc(options.get("instructions", ""))
        knowledge = knowledge_of(name, options)
        tools = [*options.get("tools", ()), *(each for each in knowledge if each.mode == "tool")]
        self._delegates = [each for each in tools if isinstance(each, Agent)]
        for delegate in self._delegates:
            delegate.refuse_limit(f"be a tool of {name}")
        self._code = code = AgentCode(
            pin=self._pin,
            toolbox=Toolbox(name, [each._as_tool() if isinstance(each, Agent) else each for each in tools]),
            output=Output(options.get("output"), name),
            pick=self._transform(options.get("input_jq"), "input_jq"),
            reshape=self._transform(options.get("output_jq"), "output_jq"),
            knowledge=[each for each in knowledge if each.mode == "context"],
        )
        self._sources = [*code.toolbox.sources.values(), *code.knowledge]
        steps = AgentSteps(name, lambda definition: code, servers=len(code.toolbox.sources))
        delegates = {each.name: each._handle for each in self._delegates}
        self._handle: AgentHandle = AgentHandle(name, steps, code.toolbox, options.get("budget"), delegates)

        async def run(ctx: Context, prompt: Any, session: str | None = None, user: str | None = None) -> Any:
            return await ctx.agent(self, prompt, session=session, user=user)

        run.__annotations__["prompt"] = Any if code.pick else str
        run.__annotations__["return"] = Any if code.reshape else code.output.type
        super().__init__(
            run, name, concurrency=options.get("concurrency"), concurrency_key=options.get("concurrency_key")
        )

    def __call__(self, ctx: Any, /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        """As `ctx.agent`, which sees to its limit."""
        return self.function(ctx, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    def register(self, registry: Registry) -> None:
        """Add this agent, and every step that it may ask for."""
        registry.add_workflow(self)
        for step in self._handle.steps.all:
            registry.add_step(step)
        for source in self._sources:
            source.register(registry)
        for agent in self._delegates:
            agent.register(registry)

    def check_ready(self) -> None:
        """Raise UsageError if this process has no model for the agent, or no key for one of its models."""
        describe_models(self.name, self._options)

    def refuse_limit(self, use: str) -> None:
        """For a use in which it cannot have a run of its own."""
        if self.run_limit:
            raise UsageError(
                f"{self.name} has concurrency=, which counts its runs, so it cannot {use}. "
                "Declare another agent with no limit for that, and limit the workflow or agent that uses it."
            )

    async def converse(
        self, ctx: Context, prompt: Any, *, session: str | None = None, user: str | None = None, output: Any = None
    ) -> Any:
        """The workflow code behind `ctx.agent`."""
        if not extension.is_run_of(ctx, self) and self.needs_own_run(ctx):
            if output is not None:
                raise UsageError(
                    f"{self.name} has concurrency=, so each call is a run of its own, and cannot take output=. "
                    f"Give it in app.agent({self.name!r}, output=...)."
                )
            plain = extension.to_json(ctx, prompt, f"The prompt for {self.name}")
            task = plain if self._code.pick or plain in (None, "") else as_text(plain)
            return await ctx.child(self, {"prompt": task, "session": session, "user": user})
        wanted = self._code.output if output is None else Output(output, self.name)
        conversation = Conversation(ctx, self._handle, partial(wanted.load, ctx))
        return (await conversation.answer(prompt, session, None if output is None else wanted.form, user=user)).value

    def _transform(self, given: Any, option: str) -> Callable[[Any], Any] | None:
        return None if given is None else as_function(given, f"{option}= of {self.name}")

    def _as_tool(self) -> Delegate:
        description = self._options.get("description") or self.instructions.partition("\n\n")[0]
        return Delegate(self.name, description, takes_text=self._code.pick is None)

    def _pin(self) -> Spec:
        spec = pin(self.name, self._options | {"instructions": self.instructions}, self._code)
        if (gate := self._handle.steps.gate) and gate.sources:
            spec["governed"] = gate.sources
        return spec
