"""Walks a script's statements: blocks, branches, loops, calls and handlers.

It is workflow code. A step's key holds its statement's line in the pinned script and the count of visits to that line,
as in `line12#3/Writer#1/model#1`. A call or a parallel block puts its own in front.
"""

from collections.abc import Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, get_args

from ripstop.agents.observations import may_have_happened
from ripstop.agents.retries import call_retrying
from ripstop.errors import BudgetExceeded, DetailedError, Expired, GuardBlocked, Rejected, RipstopError, StepFailed
from ripstop.guards.pii import Kind as PersonalKind
from ripstop.kernel import codec, extension
from ripstop.kernel.budgets.accounts import Account
from ripstop.kernel.context import Context
from ripstop.kernel.endings import Halt
from ripstop.kernel.records import NOTE, OBSERVE, Kind
from ripstop.kernel.script_lines import ScriptLine, add_script_line, script_lines
from ripstop.kernel.steps import Step
from ripstop.loom.anatomy import all_statements, names_set_by, names_set_in, statements
from ripstop.loom.running import conditions, format_1
from ripstop.loom.running.actions import Actions, CutOff, Frame, all_to_their_end
from ripstop.loom.running.approvals import APPROVED_BY
from ripstop.loom.running.attempts import TimedOut
from ripstop.loom.running.limits import MOST_BLOCK_DEPTH, MOST_CALL_DEPTH, LimitReached, Meter, ScriptFailed
from ripstop.loom.running.values import UNSET, exported
from ripstop.loom.running.variables import Variables
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.tree import Block, Statement

_SET_BY_ROUNDS = ("_loopRound", "_loopRounds", "_loopExhaustedBy", "_run")
_CATEGORIES = {
    BudgetExceeded: "budget",
    CutOff: "budget",
    GuardBlocked: "guard",
    TimedOut: "timeout",
    Rejected: "declined",
}


class TooManyItems(DetailedError):
    """A list is longer than the `max` of its `for each`."""


class _Leave(Exception):
    """`return` or `handoff` ends the workflow."""


class Interpreter:
    """One run of a script. `account` is that of the run's budget."""

    def __init__(
        self, ctx: Context, script: Script, actions: Actions, account: Account, error_step: Step[..., Any]
    ) -> None:
        self._ctx, self._script, self._actions, self._account = ctx, script, actions, account
        self._error_step = error_step
        self._halt: str | None = None
        self._is_format_1 = extension.start_of(ctx).format == 1
        self._holds = format_1.holds if self._is_format_1 else conditions.holds

    async def run(self, workflow: tree.Workflow, inputs: Mapping[str, Any]) -> Any:
        live = {
            "_budget": self._budget_figures,
            "_run": self._run_figures,
            "_approved_by": lambda: [*APPROVED_BY.get()],
        }
        kind = format_1.Format1Variables if self._is_format_1 else Variables
        variables = kind(dict(inputs), live, Meter(partial(extension.position, self._ctx)))
        return exported(await self._workflow(workflow, Frame(self._ctx, variables)))

    async def _workflow(self, workflow: tree.Workflow, at: Frame) -> Any:
        name = workflow.name.text
        at = replace(at, variables=replace(at.variables, own=_own_names(self._script, name)), workflow=name)
        with suppress(_Leave):
            await self._block(workflow.body, at)
        return "" if at.variables.was_missed("result") else at.variables.shared.get("result", "")

    async def _block(self, block: Block | None, at: Frame, local: Mapping[str, Any] | None = None) -> None:
        if at.blocks >= MOST_BLOCK_DEPTH:
            raise LimitReached(f"Blocks nest at most {MOST_BLOCK_DEPTH} deep, counted through all calls.")
        at.variables.meter.count(not block)
        at = replace(at, variables=at.variables.in_block(local) if local else at.variables, blocks=at.blocks + 1)
        for statement in block or ():
            if self._halt is not None:  # in another branch
                raise Halt(self._halt)
            try:
                at.variables.meter.count(1)
                await self._statement(statement, at)
            except Exception as error:
                self._locate(error, statement, at)
                raise

    def _locate(self, error: Exception, statement: Statement, at: Frame) -> None:
        """Its traceback has the innermost statement, and the calls that led there."""
        is_innermost, file, line = not script_lines(error), statement.file, statement.line
        if is_innermost or isinstance(statement, tree.Call):
            add_script_line(error, ScriptLine(file, line, at.workflow, self._script.sources.get(file, "")))
        if is_innermost and isinstance(error, ScriptFailed | LimitReached | TimedOut | TooManyItems):
            error.args = (f"{file}:{line}: {error}",)

    async def _statement(self, statement: Statement, at: Frame) -> None:
        actions, variables = self._actions, at.variables
        match statement:
            case tree.Set():
                variables.set(statement.name.text, variables.value(statement.value))
            case tree.Alt():
                holds = self._holds(statement.condition, variables if self._is_format_1 else variables.without_stale())
                await self._block(statement.body if holds else statement.otherwise, at)
            case tree.Loop():
                await self._loop(statement, at)
            case tree.ForEach():
                await self._for_each(statement, at)
            case tree.Guardrail():
                await self._guardrail(statement, at)
            case tree.Delegate():
                await self._handled(statement, actions.delegate(statement, at), at)
            case tree.Run():
                await self._handled(statement, actions.run(statement, at), at)
            case tree.Return():
                if statement.value is not None:
                    variables.shared["result"] = variables.value(statement.value)
                raise _Leave
            case tree.Halt():
                self._halt = at.screen(variables.text(statement.reason), "The reason for `halt`")
                raise Halt(self._halt)
            case _:
                with self._scope(statement):
                    await self._scoped(statement, at)

    def _scope(self, statement: Statement) -> Any:
        return self._ctx.scope(f"line{statement.line}")

    async def _scoped(self, statement: Statement, at: Frame) -> None:
        actions, text = self._actions, at.variables.text
        match statement:
            case tree.Note():
                actions.note(NOTE, at, text=text(statement.text))
            case tree.Observe():
                actions.note(OBSERVE, at, label=text(statement.label), text=text(*statement.parts))
            case tree.Broadcast():
                await actions.broadcast(statement, at)
            case tree.Handoff():
                await actions.handoff(statement, at)
                raise _Leave
            case tree.HumanPrompt():
                await actions.human_prompt(statement, at)
            case tree.Decide():
                await actions.decide(statement, at)
            case tree.Sleep():
                await actions.sleep(statement, at)
            case tree.Call():
                await self._call(statement, at)
            case tree.Parallel():
                at = replace(at, beside=at.beside or statement.body)
                await _together(self._block((branch,), at) for branch in statement.body)
            case _:
                raise ScriptFailed("This release of ripstop cannot run this statement.")

    async def _handled(self, statement: tree.Delegate | tree.Run, action: Coroutine[Any, Any, None], at: Frame) -> None:
        try:
            with self._scope(statement):
                await action
            if not (statement.destination and statement.destination.key):  # else it adds to a map
                at.variables.answered_by.update(dict.fromkeys(names_set_by(statement), id(statement)))
            return
        except RipstopError as error:
            handler = statement.on_failure
            if isinstance(error, Rejected | Expired) and vars(statement).get("on_declined") is not None:
                handler = vars(statement)["on_declined"]
            if isinstance(error, LimitReached) or (at.screened and _is_violation(error)):
                raise
            told = variables_for(error)
            if isinstance(error, StepFailed):
                at.screen(told, "The step has failed, and its error")
            if handler is None and not isinstance(error, CutOff):
                raise
        at.variables.miss(names_set_by(statement), statement)
        await self._handler(handler, at, told)

    async def _handler(self, block: Block | None, at: Frame, told: dict[str, Any]) -> None:
        if block:
            recorded = await call_retrying(self._ctx, self._error_step, {"text": told["_error"]})
            await self._block(block, at, told | {"_error": recorded.result()})

    async def _call(self, statement: tree.Call, at: Frame) -> None:
        if at.calls >= MOST_CALL_DEPTH:
            raise LimitReached(f"Calls nest at most {MOST_CALL_DEPTH} deep. Write a loop instead.")
        variables = at.variables
        arguments = {each.name.text: variables.argument_of_call(each.value) for each in statement.arguments}
        bind = variables.binder(statement.destination)
        inside = replace(at, variables=variables.in_call(arguments), calls=at.calls + 1, beside=())
        bind(await self._workflow(self._script.workflows[statement.workflow.text], inside))

    async def _guardrail(self, statement: tree.Guardrail, at: Frame) -> None:
        try:
            return await self._block(statement.body, replace(at, screened=True))
        except GuardBlocked as error:
            if not _is_violation(error):
                raise
            told = variables_for(error)
        with self._scope(statement):
            self._actions.note(OBSERVE, at, label="guardrail", text=told["_error"])
        at.variables.miss(_answers_in(statement.body))
        await self._handler(statement.on_violation, at, told)

    async def _loop(self, statement: tree.Loop, at: Frame) -> None:
        rounds, cause, may_set = 0, "budget", cache(partial(_may_set, at.beside or statement.body))
        with self._actions.capped(statement.caps) as account:
            while True:
                if self._holds(statement.until, at.variables, conditions.Round(rounds == 0, may_set)):
                    return
                if statement.max is not None and rounds >= statement.max:
                    cause = "rounds"
                    break
                if account and account.exhausted:
                    break
                at.variables.shared["_loopRound"] = rounds + 1
                if not await self._affords(statement, account, self._block(statement.body, at)):
                    break
                rounds += 1
        await self._exhausted(statement, at, rounds, cause)

    async def _affords(
        self, loop: tree.Loop | tree.ForEach, account: Account | None, work: Coroutine[Any, Any, None]
    ) -> bool:
        """False if a loop's own budget cut the work short. With no handler, work that is half done fails the run."""
        try:
            await work
        except BudgetExceeded:
            is_handled = loop.on_exhausted is not None or self._is_format_1
            if not (is_handled and account and account.turned_away):
                raise
            return False
        return True

    async def _exhausted(self, statement: tree.Loop | tree.ForEach, at: Frame, rounds: int, cause: str) -> None:
        at.variables.shared.update(_loopRounds=rounds, _loopExhaustedBy=cause)
        if cause == "budget":
            at.variables.miss(_answers_in(statement.body))
        await self._block(statement.on_exhausted, at)

    async def _for_each(self, statement: tree.ForEach, at: Frame) -> None:
        if not isinstance(items := at.variables.parsed(at.variables.find(statement.source.text)), list):
            if self._is_format_1:
                return None
            found = "not set" if items is UNSET else codec.preview(items)
            raise ScriptFailed(f"`for each` needs a list, and `{statement.source.text}` is {found}.")
        if statement.max is not None and len(items) > statement.max:
            error = self._too_many(statement, len(items))
            if statement.on_too_many is None:
                raise error
            return await self._handler(statement.on_too_many, at, variables_for(error))
        done = 0
        if statement.parallel:
            at = replace(at, beside=at.beside or statement.body)

        async def visit(index: int) -> None:
            nonlocal done
            await self._block(statement.body, at, {statement.item.text: items[index], "_index": index})
            done += 1

        async def visit_apart(index: int) -> None:
            with self._ctx.scope("item"):
                await visit(index)

        async def visit_all() -> None:
            if statement.parallel:
                at.variables.meter.count(len(items))
                with self._scope(statement):
                    await _together(map(visit_apart, range(len(items))))
            else:
                for index in range(len(items)):
                    await visit(index)

        with self._actions.capped(statement.caps) as account:
            if await self._affords(statement, account, visit_all()):
                return None
        return await self._exhausted(statement, at, done, "budget")

    def _too_many(self, statement: tree.ForEach, count: int) -> TooManyItems:
        author = self._actions.authors.get(statement.source.parts[0])
        message = f"`{statement.source.text}` has {count:,} items, and its `for each` takes at most {statement.max:,}."
        wrote = f" {author} wrote the list." if author else ""
        return TooManyItems(message + wrote, count=count, max=statement.max, producer=author)

    def _budget_figures(self) -> Any:
        account, has_cut_off = self._account, self._actions.has_cut_off
        if not account.budget and not _has_inner_budget(self._script):
            return UNSET
        spent = (account.spent if account.budget else self._ctx.usage).to_plain()
        figures = {"spent": spent["tokens"], "calls": spent["calls"], "cost": spent["usd"]}
        return {**figures, "remaining": account.remaining.tokens, "exhausted": account.exhausted or has_cut_off}

    def _run_figures(self) -> Any:
        sleeps = self._actions.sleeps
        return {"resumes": sleeps, "lastSuspension": {"reason": "sleep"}} if sleeps else UNSET


@lru_cache(maxsize=64)
def _has_inner_budget(script: Script) -> bool:
    on_agents = any(agent.options.get("budget") for agent in script.agents.values())
    return on_agents or any(vars(statement).get("caps") for statement in all_statements(script))


@lru_cache(maxsize=256)
def _own_names(script: Script, name: str) -> frozenset[str]:
    if (workflow := script.workflows.get(name)) is None:  # that of a schedule, which has no condition
        return frozenset()
    return frozenset([*(parameter.text for parameter in workflow.parameters), *names_set_in(workflow.body)])


def _may_set(block: Block, name: str) -> bool:
    destinations = (vars(statement).get("destination") for statement in statements(block))
    return name in _SET_BY_ROUNDS or name in names_set_in(block) or any(to and to.from_data for to in destinations)


def _answers_in(block: Block) -> list[str]:
    """The variables that the block's steps set."""
    return [name for each in statements(block) if not isinstance(each, tree.Set) for name in names_set_by(each)]


async def _together(branches: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run branches in parallel. A `handoff` in one must not hide a failure in another."""

    async def leaves(branch: Coroutine[Any, Any, None]) -> bool:
        with suppress(_Leave):
            await branch
            return False
        return True

    if any(await all_to_their_end(map(leaves, branches))):
        raise _Leave


def _is_violation(error: Exception) -> bool:
    return isinstance(error, GuardBlocked) and not error.findings.keys().isdisjoint(get_args(PersonalKind))


def variables_for(error: RipstopError) -> dict[str, Any]:
    """What a handler such as `on_failure` is told of the error that it handles."""
    if isinstance(error, StepFailed):
        text, category = error.message or error.type, "timeout" if error.type == TimeoutError.__name__ else "error"
        unsure = may_have_happened(error)
    else:
        text, category, unsure = str(error), _CATEGORIES.get(type(error), "error"), False
    return {"_error": text, "_error_category": category, "_error_unsure": unsure}


def error_step(owner: str) -> Step[..., Any]:
    """Records `_error`: a release may reword it, and a script may pass it to a step, whose input replay compares."""

    def record(text: str) -> str:
        return text

    return Step(record, f"{owner}:error", effect="read").variant(Kind.STEP, "loom:error")
