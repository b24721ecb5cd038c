"""The statements that reach outside the script: to agents, tasks, tools, people, the clock and the journal."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ripstop.agents.guard import personal_data_in
from ripstop.errors import BudgetExceeded, Expired, GuardBlocked, InvalidValue, suggestion
from ripstop.guards import screening
from ripstop.kernel import codec, extension, origins
from ripstop.kernel.budgets.accounts import Account
from ripstop.kernel.context import Context
from ripstop.kernel.workflows import Registry
from ripstop.loom.declarations.approvals import governing
from ripstop.loom.declarations.budgets import budget_of
from ripstop.loom.declarations.decisions import rules_in
from ripstop.loom.declarations.named_tool import find_step
from ripstop.loom.declarations.steps import ScriptCalls
from ripstop.loom.running.amounts import refuse_unclear
from ripstop.loom.running.approvals import APPROVED_BY, noting_approvers, tighten
from ripstop.loom.running.attempts import keep_trying, step_options
from ripstop.loom.running.limits import NOTE_WORK, ScriptFailed
from ripstop.loom.running.values import UNSET, TaskResult, as_text, exported
from ripstop.loom.running.variables import Variables
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import Number, Schema

T = TypeVar("T")
_NOTE_CHARACTERS = 100  # are as much work as one statement


class CutOff(BudgetExceeded):
    """In a run of format 1, a budget stopped the agent of a `delegate` midway. What it had is bound, and it goes on."""


@dataclass(frozen=True)
class Frame:
    """Where a statement runs. `screened` is true inside a guardrail. `beside` is the parallel block that it is in."""

    ctx: Context
    variables: Variables
    screened: bool = False
    calls: int = 0
    blocks: int = 0
    beside: tree.Block = ()
    workflow: str = ""

    def screen(self, value: T, what: str) -> T:
        if self.screened and (findings := personal_data_in(self.ctx, value)):
            raise GuardBlocked(f"{what} holds personal data: {screening.describe(findings)}.", findings)
        return value


class Actions:
    def __init__(self, ctx: Context, script: Script, calls: ScriptCalls, registry: Registry) -> None:
        self._ctx, self._script, self._calls, self._registry = ctx, script, calls, registry
        self._transcript: list[tuple[str, str, Any]] = []
        self.authors: dict[str, str] = {}  # the agent that last answered into each variable
        self.sleeps = 0
        self.has_cut_off = False
        self._is_format_1 = extension.start_of(ctx).format == 1

    def capped(self, caps: tuple[tree.Cap, ...]) -> AbstractContextManager[Account | None]:
        if not caps:
            return nullcontext()
        return extension.budget(self._ctx, budget_of(caps), None, f"The budget on line {caps[0].line}")

    async def delegate(self, statement: tree.Delegate, at: Frame) -> None:
        agent, task = self._agent(statement.target, at), at.variables.task(statement.payload)
        bind = at.variables.binder(statement.destination)
        so_far: list[str] = []
        ask = partial(self._ask, agent, task, at, statement.expecting, keep=so_far.append)
        try:
            with self.capped(statement.caps):
                bind(await keep_trying(self._ctx, statement, ask))
        except BudgetExceeded as error:
            self.has_cut_off |= bool(so_far)
            if not so_far or not self._is_format_1:  # what an agent says on its way is no answer
                raise
            bind(so_far[0])
            self._ctx.log.warning("Agent %s was cut off before its answer. %s", agent, error)
            raise CutOff(str(error)) from None
        self.authors[statement.destination.name.text] = agent

    async def handoff(self, statement: tree.Handoff, at: Frame) -> None:
        await self._ask(self._agent(statement.target, at), at.variables.task(statement.payload), at)

    async def broadcast(self, statement: tree.Broadcast, at: Frame) -> None:
        task, bind = at.variables.task(statement.payload), at.variables.binder(statement.destination)
        with self.capped(statement.caps):
            bind(await all_to_their_end(self._ask(name.text, task, at, alone=True) for name in statement.agents))

    async def _ask(
        self,
        agent: str,
        task: str,
        at: Frame,
        expecting: Schema | None = None,
        *,
        alone: bool = False,
        keep: Callable[[str], None] | None = None,
    ) -> Any:
        answer = await self._calls.ask(
            self._ctx,
            agent,
            task,
            expecting=expecting,
            earlier=[] if alone else self._transcript,
            interpolate=at.variables.identity,
            screened=at.screened,
            keep=keep,
        )
        if not alone:
            self._transcript.append((agent, task, answer))
        return answer

    def _agent(self, target: tree.Target, at: Frame) -> str:
        if not target.from_data:
            return target.name.text
        allowed = list(self._script.agents) if target.among is None else [name.text for name in target.among]
        if (name := as_text(at.variables.value(target.name)).strip()) not in allowed:
            problem = f"`{target.name.text}` is {codec.preview(name)}, which is not an agent that this step may use."
            raise ScriptFailed(f"{problem} {suggestion(name[:200], allowed)}")
        return name

    async def run(self, statement: tree.Run, at: Frame) -> None:
        name, options = statement.name.text, step_options(statement)
        arguments = at.screen(exported(at.variables.named(statement.arguments)), f"An argument of {name}")
        bind, approval = at.variables.binder(statement.destination), None
        if statement.approve:
            question = statement.approve.question
            approval = at.screen(at.variables.text(question), "The question") if question else ""
        APPROVED_BY.set(())
        if statement.keyword == "use":
            result = await self._calls.use(self._ctx, name, arguments, approval, **options)
        else:
            result = await self._run_step(name, arguments, approval, **options)
        bind(at.screen(result, f"{name} has run, and its result"))

    async def _run_step(self, name: str, arguments: dict[str, Any], approval: str | None, **options: Any) -> TaskResult:
        """Call one of the app's steps by name. With `approval`, even an empty one, a person is always asked first."""
        if (step := find_step(self._registry, name)) is None:
            extension.stop_as_stuck(self._ctx, name, f"its script runs the task {name}, and the code has no such step")
        signature, start = step.code.signature, extension.start_of(self._ctx)
        checked = signature.admit(arguments) if start.format > 1 else signature.load(arguments)
        command = step.options(**options).command(checked, arguments, start)
        tighten(command, governing(self._script, name, step.name), approval, step.__doc__)
        call = extension.issue_comparing(self._ctx, command, arguments)  # as given, without drawn defaults
        result = await noting_approvers(call)
        return TaskResult({"outcome": "ok", **(result if isinstance(result, dict) else {"value": result})})

    async def decide(self, statement: tree.Decide, at: Frame) -> None:
        variables, rules = at.variables, rules_in(self._script, statement.decision.text)
        values = {name: exported(value) for name in rules["remember"] if (value := variables.find(name)) is not UNSET}
        task = rules["task"] and variables.fill(rules["task"])
        at.screen([values, task], "The case")
        verdict = await self._calls.decide(
            self._ctx, rules["name"], values, task, interpolate=variables.identity, screened=at.screened
        )
        variables.set(name := statement.destination.name.text, verdict.choice)
        variables.set(f"{name}_proposal", verdict.proposal or "")
        variables.set(f"{name}_level", verdict.rung)

    async def human_prompt(self, statement: tree.HumanPrompt, at: Frame) -> None:
        bind = at.variables.binder(statement.destination)
        question = at.screen(at.variables.task(statement.question), "The question")
        try:
            answer = await self._ctx.ask(question)
            while not self._is_format_1 and (doubt := self._doubt_about(statement, answer)):
                answer = await self._ctx.ask(f"{question}\n{at.screen(doubt, 'The answer')}")
        except Expired:
            if not self._is_format_1:
                raise
            answer = ""
        bind(at.screen(answer, "The answer"))

    def _doubt_about(self, statement: tree.HumanPrompt, answer: str) -> str | None:
        try:
            refuse_unclear(self._script, self._registry, statement.destination.name.text, answer)
        except InvalidValue as error:
            return str(error)
        return None

    async def sleep(self, statement: tree.Sleep, at: Frame) -> None:
        duration = statement.duration
        await self._ctx.sleep((duration.seconds or 0) if isinstance(duration, Number) else at.variables.text(duration))
        self.sleeps += 1

    def note(self, name: str, at: Frame, **facts: str) -> None:
        """A row in the journal that no worker has to perform."""
        at.variables.meter.count(NOTE_WORK + sum(map(len, facts.values())) // _NOTE_CHARACTERS)
        extension.note(self._ctx, name, at.screen(facts, f"The text of `{name}`"))


async def all_to_their_end(branches: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run branches in parallel, and raise the first failure in written order. Only a `halt` stops the others."""
    failures: dict[int, Exception] = {}

    async def finish(number: int, branch: Awaitable[T]) -> Any:
        try:
            return await branch
        except Exception as error:
            failures[number] = error

    results = await asyncio.gather(*(finish(*each) for each in enumerate(branches)))
    if failures:
        origins.blame_too(first := failures.pop(min(failures)), failures.values())
        raise first
    return results
