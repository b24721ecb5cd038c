"""A step: a function, and the rules under which a worker may run it."""

import asyncio
import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from string import Formatter
from typing import Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, get_args

from ripstop.durations import Duration, seconds
from ripstop.errors import InvalidValue, UsageError, suggestion
from ripstop.kernel import codec
from ripstop.kernel.approvals import Approval
from ripstop.kernel.loop import WorkflowLoop
from ripstop.kernel.names import check_name
from ripstop.kernel.records import Command, Effect, Kind, Policy
from ripstop.kernel.signatures import Arguments, Signature

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

_LONGEST_BUSINESS_KEY = 1000


class CallOptions(TypedDict, total=False):
    """Options that one call may change."""

    retries: int
    backoff: Duration
    timeout: Duration | None
    approval: Approval | bool | None
    queue: str | None


class StepOptions(CallOptions, total=False):
    """Options of a step's definition."""

    effect: Effect
    key: str | None


class _Code:
    """What a step shares with its variants."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.reconciler: Callable[..., Any] | None = None

    @functools.cached_property
    def signature(self) -> Signature:  # made late, so that annotations may name what is defined further down
        return Signature(self.function, self.name)


class Step(Generic[P, R]):
    """A function that workflows run through `ctx.step` and agents call as a tool."""

    def __init__(self, function: Callable[P, R], name: str | None = None, **options: Unpack[StepOptions]) -> None:
        if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"A step is a function that returns its result, not {function!r}. Give options by name.")
        functools.update_wrapper(self, function, updated=())
        self.name = check_name(name or getattr(function, "__name__", ""), "A step's name")
        self.kind = Kind.STEP
        self.code = _Code(function, self.name)
        self.policy = Policy()
        self.approval: Approval | None = None
        self.key: str | None = None
        self.queue: str | None = None
        self._configure(options, StepOptions.__annotations__)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if isinstance(asyncio._get_running_loop(), WorkflowLoop):
            raise UsageError(
                f"{self.name} was called directly inside a workflow, where nothing would record it. "
                f"Write: await ctx.step({self.name}, ...)"
            )
        return self.code.function(*args, **kwargs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<step {self.name}>"

    def options(self, **options: Unpack[CallOptions]) -> Self:
        """This step with other options, for one call or one agent."""
        variant = copy.copy(self)
        variant._configure(options, CallOptions.__annotations__)
        return variant

    def reconcile(self, function: F) -> F:
        """Register the function that finds out whether an interrupted call happened.

        It takes the step's arguments, and returns the step's result or raises NotDone.
        """
        if self.policy.effect != "once":
            raise UsageError(
                f'{self.name} has effect="{self.policy.effect}" and just runs again; it needs no reconcile.'
            )
        own, theirs = (list(inspect.signature(each).parameters) for each in (self.code.function, function))
        if own != theirs and not any(each.kind is each.VAR_POSITIONAL for each in _parameters(function)):
            raise UsageError(f"The reconcile function of {self.name} must take ({', '.join(own)}), as the step does.")
        self.code.reconciler = function
        return function

    def variant(self, kind: Kind, name: str | None = None, **options: Unpack[StepOptions]) -> Self:
        """This step's code under another kind and name, such as one tool of a server. For ripstop's own layers."""
        variant = copy.copy(self)
        variant.kind, variant.name = kind, check_name(name or self.name, "A step's name")
        variant._configure(options, StepOptions.__annotations__)
        return variant

    def command(self, checked: Arguments, given: Iterable[str], max_payload: int) -> Command:
        """The command for a call. Replay compares only the arguments `given`, so a new default breaks no run."""
        signature = self.code.signature
        plain = signature.dump(checked)
        try:
            text = codec.dumps_within(plain, max_payload)
            # The worker validates what is stored. It must arrive at the very values that an approver saw.
            if signature.dump(signature.load(plain)) != plain:
                raise InvalidValue("it changes each time that it is validated. Make its validators idempotent")
        except InvalidValue as error:
            raise InvalidValue(f"The input of {self.name} is refused: {error}.") from None
        return Command(
            kind=self.kind,
            name=self.name,
            input=text,
            digest=codec.digest({name: plain[name] for name in given}),
            handler=self.code.name,
            policy=replace(self.policy, reconciles=True) if self.code.reconciler else self.policy,
            request=self.approval._request(checked, signature) if self.approval else None,
            business_key=self._business_key(checked),
            queue=self.queue,
        )

    def _business_key(self, checked: Arguments) -> str | None:
        if self.key is None:
            return None
        try:
            key = codec.dumps(self.key.format_map(checked))[1:-1]  # escaped, so that any text can be stored
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise InvalidValue(f"The key {self.key!r} of {self.name} cannot be filled in: {error!r}.") from None
        if (size := len(key.encode())) > _LONGEST_BUSINESS_KEY:
            raise InvalidValue(f"The key of {self.name} takes {size} bytes; the limit is {_LONGEST_BUSINESS_KEY}.")
        return key

    def _configure(self, options: Mapping[str, Any], allowed: Iterable[str]) -> None:
        for option, value in options.items():
            what = f"{option}= of {self.name}"
            match option:
                case _ if option not in allowed:
                    raise UsageError(f"{self.name} has no option {option!r}. {suggestion(option, allowed)}")
                case "effect":
                    if (effect := str(value).strip().lower()) not in get_args(Effect):
                        raise UsageError(f'{what} is {value!r}. Write "read", "idempotent" or "once".')
                    self.policy = replace(self.policy, effect=effect)  # type: ignore[arg-type]
                case "retries":
                    if not isinstance(value, int) or value < 0:
                        raise UsageError(f"{what} is {value!r}. Write a whole number, 0 or more.")
                    self.policy = replace(self.policy, retries=value)
                case "backoff":
                    self.policy = replace(self.policy, backoff=seconds(value, what))
                case "timeout":
                    if (timeout := None if value is None else seconds(value, what)) == 0:
                        raise UsageError(f"{what} is zero. Write None for no deadline.")
                    self.policy = replace(self.policy, timeout=timeout)
                case "approval":
                    if not isinstance(value, Approval | bool | None):
                        raise UsageError(f"{what} is {value!r}. Write True or Approval(...).")
                    self.approval = Approval() if value is True else value or None
                case "queue":
                    self.queue = None if value is None else check_name(value, what)
                case "key":
                    self.key = value
        if self.approval or self.key is not None:
            self._check_named_parameters()

    def _check_named_parameters(self) -> None:
        in_key = self._key_fields()
        if self.approval and (both := set(in_key) & set(self.approval.editable)):
            raise UsageError(f"{min(both)} is part of the key of {self.name}, so it cannot be editable.")
        parameters = _parameters(self.code.function)
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return
        names = [each.name for each in parameters]
        for option, used in (("key", in_key), ("approval", self.approval._needs() if self.approval else [])):
            for name in used:
                if name not in names:
                    raise UsageError(
                        f"{option}= of {self.name} uses {name!r}, which is not a parameter. {suggestion(name, names)}"
                    )

    def _key_fields(self) -> list[str]:
        try:
            fields = [field for _, field, _, _ in Formatter().parse(self.key or "") if field is not None]
        except (TypeError, ValueError):
            raise UsageError(f'key= of {self.name} is {self.key!r}. Write a template like "refund:{{id}}".') from None
        return [re.split(r"[.\[]", field)[0] for field in fields]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())
