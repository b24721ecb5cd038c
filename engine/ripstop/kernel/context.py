"""`ctx`, through which a workflow runs steps, agents and children, waits, and asks people."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, wraps
from random import Random
from typing import Any, NoReturn, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, cast, overload
from uuid import UUID

from ripstop.base.durations import Duration, seconds
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec
from ripstop.kernel.approvals import Escalate, make_request
from ripstop.kernel.budgets.accounts import Account
from ripstop.kernel.budgets.bookkeeper import ACCOUNTS, SHARED, ChildBudget
from ripstop.kernel.budgets.budget import Budget, Spend, check_budget
from ripstop.kernel.endings import ContinueAsNew
from ripstop.kernel.execution import SCOPE, Execution
from ripstop.kernel.futures import StepResult
from ripstop.kernel.names import check_label, check_name
from ripstop.kernel.records import Command, Kind
from ripstop.kernel.shapes import Shape, storable
from ripstop.kernel.signatures import pack_unchecked, unpack_unchecked
from ripstop.kernel.steps import Step
from ripstop.kernel.templates import check_key, stored_form
from ripstop.kernel.values import drawn, fingerprints
from ripstop.kernel.workflows import Workflow, check_inputs

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])
V = TypeVar("V", covariant=True)

MOST_NESTING = 50


class AgentLike(Protocol):
    """An agent, as far as the kernel knows it: workflow code with a name."""

    name: str

    async def converse(
        self, ctx: "Context", prompt: Any, *, session: Any = None, user: Any = None, output: Any = None
    ) -> Any: ...


class DecisionLike(Protocol[V]):
    """A decision, as far as the kernel knows it."""

    async def decide_case(self, ctx: "Context", case: Mapping[str, Any]) -> V: ...


class AskOptions(TypedDict, total=False):
    role: str | None
    remind: Duration | None
    escalate: Escalate | None
    expires: Duration | None


class _MustBeAwaited:
    """A method whose coroutines are reported if never awaited. On the class it looks like an `async def`, for mocks."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.__func__ = method

    def __get__(self, ctx: "Context | None", owner: type | None = None) -> Callable[..., Any]:
        if ctx is None:
            return self.__func__

        @wraps(bound := self.__func__.__get__(ctx))
        def call(*args: Any, **kwargs: Any) -> Any:
            name = getattr(args[0], "name", None) if args else None
            written = f"ctx.{bound.__name__}({name}, ...)" if name else f"ctx.{bound.__name__}(...)"
            return ctx._execution.loop.unstarted.track(bound(*args, **kwargs), written)

        return call


def _must_be_awaited(method: F) -> F:
    return cast(F, _MustBeAwaited(method))


class Context:
    """The first argument of every workflow."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._start, self._bookkeeper = execution.start, execution.bookkeeper
        self.tenant = self._start.tenant or None

    @property
    def run_id(self) -> str:
        """A fork whose kept steps were given its source's id has that id until it has replayed them."""
        return next((id for until, id in self._start.former_ids if self._execution.fed < until), self._start.run)

    @overload
    def step(self, step: Step[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> StepResult[T]: ...
    @overload
    def step(self, step: Step[P, T], /, *args: P.args, **kwargs: P.kwargs) -> StepResult[T]: ...
    def step(self, step: Step[..., Any], /, *args: Any, **kwargs: Any) -> asyncio.Future[Any]:
        """Run a step on some worker. It starts at once; await the future for its result."""
        if not isinstance(step, Step):
            raise UsageError(f"ctx.step takes a function decorated with @app.step, and {step!r:.80} is not one.")
        given = step.code.signature.name_arguments(args, kwargs)
        self._execution.defaults.adopt(self._execution.coming_key(step.name), given, step.code.signature.unpack)
        command = step.command(step.code.signature.check(given), given, self._start)
        return self._execution.issue(command, step.code.signature.result)

    @_must_be_awaited
    async def agent(
        self,
        agent: AgentLike,
        prompt: Any,
        *,
        session: str | None = None,
        user: str | None = None,
        output: Any = None,
        budget: Budget | None = None,
    ) -> Any:
        """Run an agent's ReAct loop to its answer: text, or the validated `output`.

        Saved facts and sessions are those of `user`.
        """
        if not hasattr(agent, "converse"):
            raise UsageError(f"ctx.agent takes what app.agent(...) returns, and {agent!r:.80} is not that.")
        label = f"The budget of this call to {agent.name}"
        with self.scope(agent.name), self._bookkeeper.within(budget, None, label):
            return await agent.converse(self, prompt, session=session, user=user, output=output)

    @_must_be_awaited
    async def decide(self, decision: DecisionLike[T], /, **case: Any) -> T:
        """Have a case decided by a person or by the decision's agent, as its rung says. Raises Rejected."""
        if not hasattr(decision, "decide_case"):
            raise UsageError(f"ctx.decide takes what app.decision(...) returns, and {decision!r:.80} is not that.")
        return await decision.decide_case(self, case)

    def budget(self, budget: Budget | None, name: str | None = None) -> AbstractContextManager[Account]:
        """Limit all model calls inside, also those of tasks and child runs. Within a run, one `name` is one account."""
        name = None if name is None else check_label(name, "A budget's name")
        return self._bookkeeper.within(budget, name, "The budget" if name is None else f"The budget {name}")

    @property
    def usage(self) -> Spend:
        """What this run's model calls have used, since it started or last continued as new."""
        return self._execution.usage

    @overload
    def ask(self, question: str, **options: Unpack[AskOptions]) -> asyncio.Future[str]: ...
    @overload
    def ask(self, question: str, *, schema: type[T], **options: Unpack[AskOptions]) -> asyncio.Future[T]: ...
    @overload
    def ask(self, question: str, *, schema: Any, **options: Unpack[AskOptions]) -> asyncio.Future[Any]: ...
    def ask(
        self,
        question: str,
        *,
        schema: Any = str,
        role: str | None = None,
        remind: Duration | None = None,
        escalate: Escalate | None = None,
        expires: Duration | None = None,
    ) -> asyncio.Future[Any]:
        """Wait for a person's answer. `schema` is a type or a JSON Schema. Raises Rejected or Expired."""
        if not isinstance(question, str):
            raise InvalidValue(f"A question is text, not {question!r:.80}.")
        shape = None if isinstance(schema, dict) else Shape(schema)
        form = shape.schema(for_person=True) if shape else schema
        request = make_request(role, expires, remind=remind, escalate=escalate, question=question, schema=form)
        request = replace(request, needs_review=shape is not None and not shape.declared.is_bare)
        text, digest = self._payload({"question": question}, "The question")
        return self._execution.issue(Command(Kind.QUESTION, "ask", text, digest, request=request), shape)

    def receive(self, name: str, *, timeout: Duration | None = None, schema: Any = None) -> asyncio.Future[Any]:
        """The value of the next signal of that name, even one that came earlier. Raises TimeoutError.

        With a type as `schema`, a value that does not fit is refused to its sender or set aside, and the wait goes on.
        If the future is cancelled before the workflow has looked at it, its signal goes back.
        """
        delay = None if timeout is None else seconds(timeout, "timeout")
        command = Command(Kind.RECEIVE, check_name(name, "A signal's name"), delay=delay)
        return self._execution.issue(command, None if schema is None else Shape(schema))

    @overload
    def child(
        self,
        workflow: Workflow[T],
        inputs: Mapping[str, Any] | None = ...,
        *,
        queue: str | None = ...,
        budget: Budget | None = ...,
    ) -> asyncio.Future[T]: ...
    @overload
    def child(
        self,
        workflow: str,
        inputs: Mapping[str, Any] | None = ...,
        *,
        queue: str | None = ...,
        budget: Budget | None = ...,
    ) -> asyncio.Future[Any]: ...
    def child(
        self,
        workflow: Workflow[Any] | str,
        inputs: Mapping[str, Any] | None = None,
        *,
        queue: str | None = None,
        budget: Budget | None = None,
    ) -> asyncio.Future[Any]:
        """Run a workflow as a run of its own. Raises ChildFailed. Cancelling this run cancels it too.

        Its model calls count against the budgets around this call, and against `budget`.
        """
        if self._start.depth >= MOST_NESTING:
            raise UsageError(f"Child runs nest at most {MOST_NESTING} deep, and run {self.run_id} is that deep.")
        definition = workflow if isinstance(workflow, Workflow) else None
        name = definition.name if definition else check_name(str(workflow), "A workflow's name")
        given = check_inputs(inputs)
        self._execution.defaults.adopt(self._execution.coming_key(name), given, unpack_unchecked)
        text = self._inputs(definition, given)
        digest = fingerprints.of_inputs(text, drawn.tree_of(given))
        command = Command(Kind.CHILD, name, text, digest, queue=None if queue is None else check_name(queue, "queue"))
        check_budget(budget, "budget=")
        future = self._execution.issue(command, definition.signature.result if definition else None)
        own = self._bookkeeper.open_for_child(budget, future.key)
        if own or self._bookkeeper.applies:
            command.budgets = SHARED
            ChildBudget(self._bookkeeper, future.key, ACCOUNTS.get(), own).listen()
        return future

    def release_key(self, key: str) -> asyncio.Future[bool]:
        """Free a business key whose effect was undone, so that the next call with it runs.

        False if the key held nothing. Raises StepFailed while a call is using it.
        """
        text, digest = self._payload({"key": stored_form(check_key(key))}, "The key")
        return self._execution.issue(Command(Kind.RELEASE, "release_key", text, digest))

    def continue_as_new(self, inputs: Mapping[str, Any] | None = None) -> NoReturn:
        """Start this workflow afresh under the same id, in its newest version. Signals not yet received are kept."""
        raise ContinueAsNew(self._inputs(self._execution.workflow, check_inputs(inputs)))

    def _inputs(self, workflow: Workflow[Any] | None, given: dict[str, Any]) -> str:
        if workflow:
            workflow.signature.check(given)
        return self._execution.masks.pass_on(pack_unchecked(given, "The input", self._start.max_payload))

    def _payload(self, value: dict[str, Any], what: str) -> tuple[str, str]:
        plain = storable(value, what, self._start.max_payload)
        return codec.dumps(plain), fingerprints.of_json(plain)

    def sleep(self, duration: Duration) -> asyncio.Future[None]:
        """A durable timer. The run holds no worker while it waits."""
        return self._execution.timer(seconds(duration))

    def now(self) -> datetime:
        """When the run last heard from a step, or started. The same on every replay."""
        return datetime.fromtimestamp(self._execution.loop.now, UTC)

    def random(self) -> float:
        """A number from 0 to 1 that is the same on every replay."""
        return self._random.random()

    def uuid(self) -> UUID:
        """A random UUID that is the same on every replay."""
        return UUID(int=self._random.getrandbits(128), version=4)

    def patched(self, id: str) -> bool:
        """True, unless this run passed this point before the change called `id` was deployed."""
        return self._execution.patched(check_name(id, "A patch's id"))

    @contextmanager
    def scope(self, name: str) -> Iterator[str]:
        """Number the steps inside apart from those outside. Gives the prefix of their keys."""
        outer = SCOPE.get()
        SCOPE.set(prefix := self._execution.next_key(check_name(name, "A scope's name")) + "/")
        try:
            yield prefix
        finally:
            SCOPE.set(outer)

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that is silent during replay."""
        return _ReplayAwareLog(self._execution)

    @cached_property
    def _random(self) -> Random:
        return Random(self._start.entropy)


class _ReplayAwareLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, execution: Execution) -> None:
        super().__init__(logging.getLogger("ripstop.workflow"), {"run": execution.start.run})
        self._execution = execution

    def isEnabledFor(self, level: int) -> bool:
        return not self._execution.replaying and super().isEnabledFor(level)
