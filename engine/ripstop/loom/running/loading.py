"""Puts a script's workflows into a registry. Each run first pins the script, and then obeys only that copy."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import WithJsonSchema

from ripstop.kernel.context import Context
from ripstop.kernel.ledger import RUN
from ripstop.kernel.shapes import Shape
from ripstop.kernel.signatures import Arguments, Signature
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import OVERRIDES, Overrides, Registry, Workflow
from ripstop.loom.anatomy import agents_of, all_statements, statements
from ripstop.loom.bundle import Bundle, compile_bundle, read_bundle
from ripstop.loom.cast import Stage
from ripstop.loom.cast.budgets import budget_of
from ripstop.loom.cast.hosts import host_steps
from ripstop.loom.checking import check
from ripstop.loom.problems import InvalidScript, Problem
from ripstop.loom.running import schedules
from ripstop.loom.running.actions import Actions
from ripstop.loom.running.interpreter import Interpreter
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
        self._bundle = self.read(prompts)
        self.script = script = compile_bundle(self._bundle)
        name = "loom." + (name or re.sub(r"[^\w.-]", "_", self._path.stem)[:100])
        self._pin = Step(self._pinned, f"{name}:script", effect="read")
        self.workflows = {each: ScriptWorkflow(self, node) for each, node in _workflows_of(script).items()}
        for workflow in self.workflows.values():
            registry.add_workflow(workflow)
        registry.add_step(self._pin)
        self._stage = Stage(registry, name, self._path.parent)
        for declaration in script.schedules.values():
            registry.add_schedule(schedules.schedule_of(declaration, script))

    def read(self, prompts: str | Path | None) -> Bundle:
        """The script as it is on the disk now, if it can run."""
        script = compile_bundle(bundle := read_bundle(self._path, prompts))
        problems = {*check(script, host_steps(self._registry)), *schedules.problems(script), *_not_built(script)}
        if errors := sorted(problem for problem in problems if problem.severity == "error"):
            raise InvalidScript(errors)
        return bundle

    def check_ready(self, name: str, pinned: Mapping[str, Any]) -> None:
        """Raise UsageError if this process has no model or no key for an agent that the workflow names."""
        script = compile_bundle(pinned.get("bundle", self._bundle))
        if workflow := _workflows_of(script).get(name):
            agents = [agent.text for statement in statements(workflow.body) for agent in agents_of(statement)]
            self._stage.check_ready(script, dict.fromkeys(agents), pinned.get("model"))

    def check_agent_ready(self, agent: str) -> None:
        self._stage.check_ready(self.script, [agent])

    def asking(self, agent: str) -> Workflow[Any]:
        """A workflow, in no registry, that gives one agent a `prompt`. Other inputs fill in its memory's session."""

        async def ask(ctx: Context, prompt: str, **variables: str) -> Any:
            def fill(text: str) -> str:
                return PLACEHOLDER.sub(lambda found: variables.get(found[1], found[0]), text)

            await (pin := ctx._call(self._pin.variant(self._pin.kind, "loom:script"), {"overrides": {}}))
            return await self._stage.cast(self.script, pin.key).ask(ctx, agent, prompt, interpolate=fill)

        return Workflow(ask, f"{self._stage.name}:{wire_name(agent)}")

    def _pinned(self, overrides: dict[str, Any]) -> dict[str, Any]:
        return {"bundle": self._bundle, "model": None, "max_tokens": None, **overrides}

    async def run(self, ctx: Context, name: str, inputs: dict[str, Any]) -> Any:
        pin = ctx._call(self._pin.variant(self._pin.kind, "loom:script"), {"overrides": inputs.pop(OVERRIDES, {})})
        pinned = await pin
        script = compile_bundle(pinned["bundle"])
        if not script.complete:
            ctx._execution.lacks(name, f"this release cannot read its script ({script.problems[0]})")
        if (workflow := _workflows_of(script).get(name)) is None:
            raise ScriptFailed(f"The worker that began this run has a {script.entry} with no workflow {name}.")
        _Parameters(workflow).check(inputs)
        actions = Actions(ctx, script, self._stage.cast(script, pin.key, pinned["model"]), self._registry)
        budget = budget_of(script.budget, pinned["max_tokens"])
        in_all = budget_of(None, pinned["max_tokens"]) if budget and budget.per else None  # this one never refills
        with ctx.budget(in_all), ctx._within(budget, RUN, f"The budget of {name}") as account:
            return await Interpreter(ctx, script, actions, account).run(workflow, inputs)


def scripts_in(registry: Registry) -> list[LoadedScript]:
    owners = (getattr(step.code.function, "__self__", None) for step in registry.steps.values())
    return list(dict.fromkeys(owner for owner in owners if isinstance(owner, LoadedScript)))


class ScriptWorkflow(Workflow[Any]):
    """A workflow of a Loom script."""

    def __init__(self, loaded: LoadedScript, node: tree.Workflow) -> None:
        async def run(ctx: Context, /, **inputs: Any) -> Any:
            return await loaded.run(ctx, node.name.text, inputs)

        super().__init__(run, node.name.text)
        self._loaded = loaded
        self.signature = _Parameters(node)

    def overrides(self, model: str | None, max_tokens: int | None, prompts: str | None) -> Overrides:
        """What one run does differently. Other prompts come with their script, since a worker may have neither."""
        given = {"model": model, "max_tokens": max_tokens, "bundle": prompts and self._loaded.read(prompts)}
        return Overrides({option: value for option, value in given.items() if value is not None})

    def check_start(self, inputs: Mapping[str, Any]) -> None:
        self.signature.check({name: value for name, value in inputs.items() if name != OVERRIDES})
        self.check_models(inputs.get(OVERRIDES, {}))

    def check_models(self, pinned: Mapping[str, Any]) -> None:
        """`pinned` is what a run has pinned, or its overrides if it has yet to."""
        self._loaded.check_ready(self.name, pinned)


class _Parameters(Signature):
    """`check` and `admit` are strict. Replay uses `load`, which takes anything: the pinned script judges a run."""

    def __init__(self, workflow: tree.Workflow) -> None:
        super().__init__(lambda: None, workflow.name.text)
        self._shapes = {parameter.text: _INPUT for parameter in workflow.parameters}

    def load(self, plain: Mapping[str, Any]) -> Arguments:
        return dict(plain)

    def admit(self, plain: Mapping[str, Any]) -> None:
        self.check(plain)


def _workflows_of(script: Script) -> dict[str, tree.Workflow]:
    return schedules.agent_workflows(script) | script.workflows


def _not_built(script: Script) -> Iterator[Problem]:
    """What parses and passes the checker, but has no code here."""
    for base in script.knowledge.values():
        yield Problem.at(base, "unsupported", "ripstop cannot run a script with `knowledge`.")
    for statement in all_statements(script):
        if isinstance(statement, tree.Decide):
            yield Problem.at(statement, "unsupported", "ripstop cannot run `decide`.")
        elif isinstance(statement, tree.Run) and statement.model:
            yield Problem.at(statement.model, "unsupported", "ripstop does not support `model` on a task. Remove it.")
