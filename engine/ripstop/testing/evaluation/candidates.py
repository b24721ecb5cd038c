"""A decision with a changed agent, as a workflow that makes one proposal."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ripstop.app import App
from ripstop.autonomy.decider import Verdict
from ripstop.autonomy.decision import Decision
from ripstop.autonomy.records import Rules
from ripstop.errors import NotFound, suggestion
from ripstop.kernel.context import Context
from ripstop.kernel.workflows import Workflow
from ripstop.loom.declarations.decisions import proposer, rules_in
from ripstop.loom.running.loader import LoadedScript, scripts_in
from ripstop.loom.syntax.values import PLACEHOLDER

Values = dict[str, Any]


@dataclass(frozen=True)
class Candidate:
    """`fill` makes the task from a case's remembered values, or raises LookupError."""

    app: App
    rules: Rules
    decide: Callable[[Context, str, Values], Awaitable[Verdict]]
    fill: Callable[[Values], str]
    check_ready: Callable[[], None]

    def workflow(self) -> Workflow[Any]:
        """It takes the path of a real case, so the agent has the prompt and the fingerprint that it will have then."""

        async def propose(ctx: Context, task: str, values: Values) -> str | None:
            return (await self.decide(ctx, task, values)).proposal

        return Workflow(propose, "ripstop:proposal")


def find_candidate(app: App, name: str) -> Candidate:
    if decision := app.decisions.get(name):
        return _in_python(app, decision)
    scripts = {each: script for script in scripts_in(app.registry) for each in script.script.decisions}
    if name not in scripts:
        raise NotFound(f"The candidate has no decision {name!r:.80}. {suggestion(name, [*app.decisions, *scripts])}")
    return _in_loom(app, scripts[name], name)


def _in_python(app: App, decision: Decision) -> Candidate:
    async def decide(ctx: Context, task: str, values: Values) -> Verdict:
        with ctx.scope(decision.name):
            return await decision._decider.decide(ctx, decision.rules, partial(decision.propose, ctx), task, values, 0)

    template = decision.rules["task"] or ""
    return Candidate(app, decision.rules, decide, template.format_map, decision.agent.check_ready)


def _in_loom(app: App, loaded: LoadedScript, name: str) -> Candidate:
    async def decide(ctx: Context, task: str, values: Values) -> Verdict:
        return await (await loaded.begin(ctx)).decide(ctx, name, values, task)

    def fill(values: Values) -> str:
        return PLACEHOLDER.sub(lambda found: str(values[found[1]]), rules["task"] or "")

    rules, (agent, _) = rules_in(loaded.script, name), proposer(loaded.script, name)
    return Candidate(app, rules, decide, fill, partial(loaded.check_agent_ready, agent))
