"""Puts a script's workflows into a registry. Each run first pins the script, and then obeys only that copy."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import WithJsonSchema

from ripstop.errors import UsageError
from ripstop.kernel import extension
from ripstop.kernel.budgets.bookkeeper import RUN
from ripstop.kernel.context import Context
from ripstop.kernel.shapes import Packed, Rules, Shape
from ripstop.kernel.signatures import Arguments, Signature
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import OVERRIDES, Overrides, Registry, Workflow
from ripstop.loom.anatomy import agents_of, statements
from ripstop.loom.bundle import Bundle, compile_bundle, read_bundle
from ripstop.loom.checking import all_problems
from ripstop.loom.declarations.budgets import budgets_of
from ripstop.loom.declarations.named_tool import host_steps
from ripstop.loom.declarations.steps import ScriptCalls, ScriptSteps, within
from ripstop.loom.problems import InvalidScript
from ripstop.loom.running import schedules
from ripstop.loom.running.actions import Actions
from ripstop.loom.running.amounts import refuse_unclear
from ripstop.loom.running.interpreter import Interpreter, error_step
from ripstop.loom.running.limits import ScriptFailed
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import PLACEHOLDER
from ripstop.tools.source import wire_name

# A command line gives text, and a client may give any JSON value.
_INPUT = Shape(Annotated[Any, WithJsonSchema({"type": "string"})])


class LoadedScript:
    """A checked script, whose workflows, steps and schedules are in `registry`. Raises InvalidScript."""

    def __init__(self, registry: Registry, path: str | Path, prompts: str | Path | None, name: str | None) -> None:
        self._registry, self._path = registry, Path(path).absolute()
        self.bundle = self.read(prompts)
        self.script = script = compile_bundle(self.bundle)
        name = "loom." + (name or re.sub(r"[^\w.-]", "_", self._path.stem)[:100])
        pin = Step(self._pinned, f"{name}:script", effect="read")
        self._pin = pin.variant(pin.kind, "loom:script")
        # A run goes only to workers with its version, so this keeps the `Main` of one script from that of another.
        version = 2 + zlib.crc32(name.encode()) % 10**9
        self.workflows = {each: ScriptWorkflow(self, node, version) for each, node in _workflows_of(script).items()}
        if taken := self.workflows.keys() & registry.workflows.keys():
            raise UsageError(f"Two workflows or agents are called {min(taken)}. Rename the one in {self._path.name}.")
        for workflow in self.workflows.values():
            registry.add_workflow(workflow)
        self._error_step = error_step(name)
        registry.add_step(pin)
        registry.add_step(self._error_step)
        self._steps = ScriptSteps(registry, name, self._path.parent)
        for knowledge in self._steps.knowledge(script, script.agents).values():
            knowledge.register(registry)
        for declaration in script.schedules.values():
            registry.add_schedule(schedules.schedule_of(declaration, script))

    def read(self, prompts: str | Path | None) -> Bundle:
        """The script as it is on the disk now, if it can run."""
        script = compile_bundle(bundle := read_bundle(self._path, prompts))
        steps = {name: self._registry.steps[name] for name in host_steps(self._registry)}
        if errors := [problem for problem in all_problems(script, steps) if problem.severity == "error"]:
            raise InvalidScript(errors)
        return bundle

    def check_ready(self, name: str, pinned: Mapping[str, Any]) -> None:
        """Raise UsageError if this process has no model or no key for an agent that the workflow can reach."""
        script = compile_bundle(pinned.get("bundle", self.bundle))
        unseen, waiting, agents = _workflows_of(script), [name], list[str]()
        while waiting:
            workflow = unseen.pop(waiting.pop(), None)
            for statement in statements(workflow.body if workflow else ()):
                agents += [agent.text for agent in agents_of(statement)]
                if isinstance(statement, tree.Call):
                    waiting.append(statement.workflow.text)
        self._steps.check_ready(script, dict.fromkeys(agents), pinned.get("model"))

    def check_agent_ready(self, agent: str) -> None:
        self._steps.check_ready(self.script, [agent])

    def asking(self, agent: str) -> Workflow[Any]:
        """A workflow, in no registry, that gives one agent a `prompt`. Other inputs fill in its memory's session."""

        async def ask(ctx: Context, prompt: str, **variables: str) -> Any:
            def fill(text: str) -> str:
                return PLACEHOLDER.sub(lambda found: variables.get(found[1], found[0]), text)

            return await (await self.begin(ctx)).ask(ctx, agent, prompt, interpolate=fill)

        return Workflow(ask, f"{self._steps.name}:{wire_name(agent)}")

    async def begin(self, ctx: Context) -> ScriptCalls:
        """Pin the script as it was loaded, for a run that uses its agents without any of its workflows."""
        await (pin := extension.call_checked(ctx, self._pin, {"overrides": {}}))
        return self._steps.for_run(self.script, pin.key)

    def _pinned(self, overrides: dict[str, Any]) -> dict[str, Any]:
        return {"bundle": self.bundle, "model": None, "max_tokens": None, **overrides}

    async def run(self, ctx: Context, name: str, inputs: dict[str, Any]) -> Any:
        pinned = await (pin := extension.call_checked(ctx, self._pin, {"overrides": inputs.pop(OVERRIDES, {})}))
        script = compile_bundle(pinned["bundle"])
        if not script.complete:
            extension.stop_as_stuck(ctx, name, f"this release cannot read its script ({script.problems[0]})")
        if (workflow := _workflows_of(script).get(name)) is None:
            raise ScriptFailed(f"The worker that began this run has a {script.entry} with no workflow {name}.")
        _Parameters(workflow).check(inputs)
        actions = Actions(ctx, script, self._steps.for_run(script, pin.key, pinned["model"]), self._registry)
        budgets = budgets_of(script.budget.options if script.budget else None, pinned["max_tokens"])
        with within(ctx, budgets, RUN, f"The budget of {name}") as account:
            return await Interpreter(ctx, script, actions, account, self._error_step).run(workflow, inputs)


def scripts_in(registry: Registry) -> list[LoadedScript]:
    owners = (getattr(step.code.function, "__self__", None) for step in registry.steps.values())
    return list(dict.fromkeys(owner for owner in owners if isinstance(owner, LoadedScript)))


class ScriptWorkflow(Workflow[Any]):
    """A workflow of a Loom script."""

    def __init__(self, loaded: LoadedScript, node: tree.Workflow, version: int) -> None:
        async def run(ctx: Context, /, **inputs: Any) -> Any:
            return await loaded.run(ctx, node.name.text, inputs)

        super().__init__(run, node.name.text, version)
        self._loaded = loaded
        self.signature = _Parameters(node)

    def overrides(self, model: str | None, max_tokens: int | None, prompts: str | None) -> Overrides:
        """The options of one run, and the script as this process has it: a worker's copy may be older."""
        bundle = self._loaded.read(prompts) if prompts else self._loaded.bundle
        given = {"model": model, "max_tokens": max_tokens, "bundle": bundle}
        return Overrides({option: value for option, value in given.items() if value is not None})

    def check_start(self, inputs: Mapping[str, Any]) -> None:
        """Check the inputs that a person typed, and that the models are ready."""
        typed = self.signature.check({name: value for name, value in inputs.items() if name != OVERRIDES})
        for name, text in typed.items():
            refuse_unclear(self._loaded.script, self._loaded._registry, name, text)
        self.check_models(inputs.get(OVERRIDES, {}))

    def check_models(self, pinned: Mapping[str, Any]) -> None:
        """Check that the models are ready. `pinned` is what a run has pinned, or else its overrides."""
        self._loaded.check_ready(self.name, pinned)


class _Parameters(Signature):
    """`check` and `admit` are strict. Replay takes any plain JSON: the pinned script judges a run."""

    def __init__(self, workflow: tree.Workflow) -> None:
        super().__init__(lambda: None, workflow.name.text)
        self._shapes = {parameter.text: _INPUT for parameter in workflow.parameters}

    def unpack(self, packed: Packed, *, from_outside: bool = False, rules: Rules = "passed") -> Arguments:
        return dict(packed.plain)

    def drew(self, packed: Packed, values: Arguments, from_outside: bool) -> bool:
        return False


def _workflows_of(script: Script) -> dict[str, tree.Workflow]:
    return schedules.agent_workflows(script) | script.workflows
