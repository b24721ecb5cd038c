"""The steps that run every version of a script's agents and tools, and the workflow code that asks for them."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NotRequired, TypedDict

from ripstop.agents.code import AgentCode
from ripstop.agents.records import Spec
from ripstop.agents.retries import call_retrying
from ripstop.agents.setup import describe_models
from ripstop.agents.steps import AgentHandle, AgentSteps
from ripstop.agents.tool_calls import call_tool
from ripstop.agents.toolbox import Toolbox
from ripstop.autonomy.decision import Decider, Verdict, listing
from ripstop.autonomy.records import Rules
from ripstop.errors import InvalidValue, NotDone, UsageError, suggestion
from ripstop.kernel import codec, extension
from ripstop.kernel.budgets.accounts import Account
from ripstop.kernel.budgets.budget import Budget
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.records import Kind
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.knowledge.knowledge import Knowledge
from ripstop.loom.bundle import compile_bundle
from ripstop.loom.declarations.agents import Exchange, options_of, spec_of, with_transcript, without_transcript
from ripstop.loom.declarations.budgets import budgets_of
from ripstop.loom.declarations.conversation import LenientOutput, ScriptConversation, json_schema
from ripstop.loom.declarations.decisions import proposer, rules_in
from ripstop.loom.declarations.knowledge import knowledge_of, search_tool, used_by
from ripstop.loom.declarations.memory import converses, has_owner, owner_of_facts, session_of, user_of
from ripstop.loom.declarations.named_tool import NamedTool, find_step, host_steps
from ripstop.loom.declarations.options import Settings
from ripstop.loom.declarations.providers import describe_model
from ripstop.loom.declarations.sources import class_name, source_of
from ripstop.loom.declarations.tables import BUILT_INS, settings_of
from ripstop.loom.running.approvals import noting_approvers
from ripstop.loom.script import Script
from ripstop.loom.syntax.values import Options, Schema
from ripstop.tools.failures import ToolRefused
from ripstop.tools.source import StepTool, ToolSource, wire_name

_MOST_SCRIPTS = 16  # versions that a process keeps at hand


class Definition(TypedDict):
    """Says which script and agent are meant, in the input of the setup step of each conversation and each `use`."""

    pinned: str  # the key of the step that holds the script
    script: str  # its digest
    agent: NotRequired[str]
    decision: NotRequired[str]
    model: NotRequired[str | None]
    screened: NotRequired[bool]
    owner: NotRequired[str]  # of the facts, where the agent has no `user`
    schema: NotRequired[dict[str, Any] | None]


class ScriptSteps:
    """The steps of one loaded script. The paths in its tools start at `folder`, or else at the working directory."""

    def __init__(self, registry: Registry, name: str, folder: str | os.PathLike[str] = ".") -> None:
        self.name, self._registry, self._folder = name, registry, os.path.abspath(folder)
        self._scripts: dict[str, Script] = {}
        self._sources: dict[str, ToolSource] = {}  # by declaration, so that an edit elsewhere starts no second server
        self._lock = threading.Lock()

        def look_up(definition: Any, tool: str, arguments: dict[str, Any]) -> Any:
            return self._look_up(self._script(definition), tool, arguments)

        def perform(**arguments: Any) -> Any:
            step, definition = current_step().name, _definition_in_scope()
            script, name = self._script(definition), step.partition(".")[0]
            searches = self._searches(script, definition["agent"], definition["model"]) if "agent" in definition else {}
            return (searches.get(name) or self._required(script, name)).perform(step, arguments)

        self.of_agents = AgentSteps(name, self._code, servers=1)
        self.look_up = Step(look_up, f"{name}:look_up").variant(
            Kind.STEP, "setup", effect="read", timeout=self.of_agents.setup.policy.timeout
        )
        self._perform = Step(perform, f"{name}:tool", refusals=ToolRefused)
        for step in (*self.of_agents.all, self.look_up, self._perform):
            registry.add_step(step)
        self.decider = Decider(name, self._decision)
        self.decider.register(registry)

    def for_run(self, script: Script, pinned_key: str, model: str | None = None) -> "ScriptCalls":
        """For workflow code. `pinned_key` is the step whose result holds the script's `bundle`."""
        return ScriptCalls(self, script, Definition(pinned=pinned_key, script=_digest(script)), model)

    def check_ready(self, script: Script, agents: Iterable[str], model: str | None = None) -> None:
        """Raise UsageError if this process has no model for one of the agents, or no key for one of their models."""
        for agent in agents:
            describe_models(agent, options_of(script, agent, model), partial(describe_model, script))

    def close(self) -> None:
        """End the servers that this process has started for the script."""
        for source in list(self._sources.values()):
            getattr(source, "close", lambda: None)()

    def toolbox_of(self, script: Script, agent: str, model: str | None, approved: Collection[str] = ()) -> Toolbox:
        """It leaves out any step that a deploy has removed, so that a run can still be replayed."""
        found = filter(None, (self.find(script, name) for name in _tools(settings_of(script.agents[agent]))))
        tools = [*found, *self._searches(script, agent, model).values()]
        return Toolbox(agent, [replace(each, approved=approved) for each in tools])

    def knowledge(
        self, script: Script, agents: Iterable[str], model: str | None = None, mode: str | None = None
    ) -> dict[str, Knowledge]:
        """The knowledge that the agents use, by its name in the script."""
        used = used_by(script, agents, mode)
        return {name: knowledge_of(self.name, name, each, self._folder, model) for name, each in used.items()}

    def _searches(self, script: Script, agent: str, model: str | None) -> dict[str, NamedTool]:
        named = {search_tool(name): each for name, each in self.knowledge(script, [agent], model, "tool").items()}
        return {name: NamedTool(script, name, each, self._perform) for name, each in named.items()}

    def find(self, script: Script, name: str) -> NamedTool | None:
        """Look for a tool among the script's tools, then the app's steps, then the built-ins."""
        declaration = script.tools.get(name) or script.mcp_servers.get(name)
        settings = settings_of(declaration) if declaration else {}
        if declaration is None or settings.get("use") == "class":
            if step := find_step(self._registry, class_name(settings) if declaration else name):
                return NamedTool(script, name, StepTool(step), step, settings)
            if declaration or name not in BUILT_INS:
                return None
            settings = {"use": BUILT_INS[name]}
        if (key := repr((name, settings))) not in self._sources:
            self._sources.setdefault(key, source_of(name, settings, self._folder))
        return NamedTool(script, name, self._sources[key], self._perform, settings)

    def _required(self, script: Script, name: str) -> NamedTool:
        if (found := self.find(script, name)) is None:
            known = [*script.tools, *BUILT_INS, *host_steps(self._registry)]
            raise UsageError(
                f"Neither the script nor the app has the code of the tool {name}. {suggestion(name, known)}"
            )
        return found

    def _script(self, definition: Definition) -> Script:
        if (script := self._scripts.get(definition["script"])) is None:
            key = definition["pinned"]
            script = compile_bundle(current_step().recorded.by_key([key])[key].result["bundle"])
            with self._lock:
                self._scripts[_digest(script)] = script
                if len(self._scripts) > _MOST_SCRIPTS:
                    del self._scripts[next(iter(self._scripts))]
        return script

    def _code(self, definition: Definition) -> AgentCode:
        script, name, model = self._script(definition), definition["agent"], definition["model"]
        settings = settings_of(script.agents[name])

        def pin() -> Spec:
            for tool in _tools(settings):
                self._required(script, tool)
            spec = spec_of(script, name, code, model, definition["screened"])
            if "memory" in spec:
                spec["memory"]["agent"] = f"{self.name}:{wire_name(name)}"
                if "owner" in definition:
                    spec["memory"]["user"] = definition["owner"]
            return spec

        code = AgentCode(
            pin,
            self.toolbox_of(script, name, model),
            LenientOutput(definition["schema"], name),
            knowledge=list(self.knowledge(script, [name], model, "context").values()),
            gist=without_transcript,
        )
        return code

    def _decision(self, definition: Definition) -> tuple[Rules, Spec]:
        return rules_in(self._script(definition), definition["decision"]), self._code(definition).pin()

    def _look_up(self, script: Script, wanted: str, arguments: dict[str, Any]) -> Any:
        """`Server.tool` names one tool of a server or a spec."""
        name, _, within = wanted.partition(".")
        source = self._required(script, name)
        tools = {tool["origin"] if source.has_many else "": tool for tool in source.discover()}
        if within not in tools:
            known = [f"{name}.{each}".rstrip(".") for each in tools]
            raise InvalidValue(f"There is no tool {wanted}. {suggestion(wanted, known)}")
        source.check(tools[within], arguments)
        return tools[within]


class ScriptCalls:
    """Workflow code that calls the agents, decisions and tools of one run's script."""

    def __init__(self, steps: ScriptSteps, script: Script, definition: Definition, model: str | None) -> None:
        self._steps, self._script, self._definition, self._model = steps, script, definition, model

    async def ask(
        self,
        ctx: Context,
        agent: str,
        task: str,
        *,
        expecting: Schema | None = None,
        earlier: Sequence[Exchange] = (),
        interpolate: Callable[[str], str] = str,
        screened: bool = False,
        keep: Callable[[str], None] | None = None,
    ) -> Any:
        """An agent's answer: text, or JSON if there is a schema. If `screened`, personal data raises GuardBlocked.

        `keep` is given what the agent has, if a budget cuts it off midway.
        """
        if (declaration := self._script.agents.get(agent)) is None:
            raise InvalidValue(f"There is no agent {agent!r:.80}. {suggestion(agent[:80], self._script.agents)}")
        settings, budget = settings_of(declaration), declaration.options.get("budget")
        memory, wanted = settings.get("memory", {}), expecting or settings.get("output_schema")
        schema = json_schema(wanted) if wanted else None
        definition = self._definition | {"agent": agent, "model": self._model, "screened": screened, "schema": schema}
        format = extension.start_of(ctx).format
        remembers = has_owner(memory) or format == 1
        if converses(memory) and not remembers:
            ctx.log.warning("Agent %s has no `user` or `session` in its memory, so it keeps no conversation.", agent)
        if remembers and (owner := owner_of_facts(agent, memory, interpolate, format)):
            definition["owner"] = owner
        handle = AgentHandle(
            agent,
            self._steps.of_agents,
            self._steps.toolbox_of(self._script, agent, self._model, approved=settings.get("approve", ())),
            definition=definition,
        )
        session = session_of(agent, memory, interpolate, format) if remembers else None
        user = user_of(agent, memory, interpolate)
        budgets = budgets_of(budget if isinstance(budget, Options) else None)
        limited = within(ctx, budgets, f"agent:{agent}", f"The budget of agent {agent}") if budgets else nullcontext()
        with ctx.scope(wire_name(agent)), limited:
            conversation = ScriptConversation(ctx, handle, schema, screened)
            prompt = with_transcript(agent, memory, task, earlier)
            return await conversation.value(prompt, session and f"{self._steps.name}:{session}", user, keep)

    async def decide(
        self,
        ctx: Context,
        decision: str,
        values: Mapping[str, Any],
        task: str | None,
        *,
        interpolate: Callable[[str], str] = str,
        screened: bool = False,
    ) -> Verdict:
        """Decide a case with these remembered values. With no `task`, the values are listed as the task."""
        rules, (agent, form) = rules_in(self._script, decision), proposer(self._script, decision)
        definition = self._definition | {"agent": agent, "decision": decision, "model": self._model}
        definition |= {"screened": screened, "schema": json_schema(form)}
        propose = partial(self.ask, ctx, agent, expecting=form, interpolate=interpolate, screened=screened)
        pinned_at = extension.start_of(ctx).at  # a run that keeps an older script must not bring its agent back
        with ctx.scope(wire_name(decision)):
            return await self._steps.decider.decide(
                ctx, rules, propose, task or listing(values) or decision, dict(values), pinned_at, definition
            )

    async def use(
        self, ctx: Context, tool: str, arguments: Mapping[str, Any], approval: str | None = None, **policy: float | None
    ) -> Any:
        """Call a tool with no model. With `approval`, which may be empty, a person is asked first and may reject it.

        `policy` takes a step's `retries`, and its `backoff` and `timeout` in seconds.
        """
        plain = extension.to_json(ctx, dict(arguments), f"The input of {tool}")
        name, approved = tool.partition(".")[0], () if approval is None else ("all",)
        source = self._steps.find(self._script, name)  # None if a deploy has removed it
        sources = [replace(source, approved=approved, question=approval or "", policy=policy)] if source else []
        handle = AgentHandle(name, self._steps.of_agents, Toolbox(name, sources))
        with ctx.scope(wire_name(name)):
            asked = {"definition": self._definition, "tool": tool, "arguments": plain}
            found = await call_retrying(ctx, self._steps.look_up, asked, compared=[tool, plain])
            return await noting_approvers(call_tool(ctx, handle, found.result(), plain))


@contextmanager
def within(ctx: Context, budgets: Sequence[Budget], name: str, label: str) -> Iterator[Account]:
    """Enter all the budgets, and give the account of the first."""
    with ExitStack() as stack:
        for budget in budgets[1:]:
            stack.enter_context(extension.budget(ctx, budget, f"{name}:{budget.per or 'total'}", label))
        yield stack.enter_context(extension.budget(ctx, budgets[0] if budgets else None, name, label))


def _tools(settings: Settings) -> list[str]:
    return list(dict.fromkeys([*settings.get("tools", ()), *settings.get("mcp_servers", ())]))


@lru_cache(maxsize=64)
def _digest(script: Script) -> str:
    parts = [script.entry, script.sources, {name: each.text for name, each in script.prompts.items()}]
    return codec.digest(parts if script.format == 1 else [*parts, script.format])


def _definition_in_scope() -> Any:
    """The definition in the setup step before the running call, whose own input has only what an approver sees."""
    step = current_step()
    setups = step.recorded.by_name("setup", f"{step.key.rpartition('/')[0]}/setup#")
    if not setups:
        raise NotDone(f"The journal has no setup step for {step.key}.")
    return setups[min(setups, key=lambda key: (len(key), key))].input["definition"]
