"""A step: a function, and the rules under which a worker may run it."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, get_args, overload

from ripstop.base.durations import Duration, rate, seconds
from ripstop.errors import NotDone, OutcomeUnknown, UsageError, suggestion
from ripstop.kernel import codec
from ripstop.kernel.approvals import Approval, Rule, parameters_needed
from ripstop.kernel.asyncio_internals import running_loop
from ripstop.kernel.current import describe_step_context
from ripstop.kernel.edits import check_as_approved
from ripstop.kernel.limits import check_concurrency, check_parameters, lane_of, limits_nothing
from ripstop.kernel.loop import WorkflowLoop
from ripstop.kernel.names import check_name
from ripstop.kernel.records import Command, Effect, Kind, Policy, Proposal, Review, Start
from ripstop.kernel.shapes import Packed, explain_refusal, refuse_hidden_secret
from ripstop.kernel.signatures import Arguments, Signature, definition_of, name_of, parameters_of
from ripstop.kernel.templates import Template, key_of
from ripstop.kernel.values import drawn, fingerprints

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])
_LOST = (TimeoutError, ConnectionResetError, ConnectionAbortedError, BrokenPipeError, OutcomeUnknown)
# Matched by name, since each client library has its own classes. A timeout while connecting has sent nothing.
_LOST_NAME = re.compile(r"(?<!Connect)(?<!Pool)Timeout|TimedOut|Connection(Error|Closed|Lost|Reset)|Disconnect")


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
    refusals: type[Exception] | Sequence[type[Exception]]  # exceptions that mean that nothing happened
    concurrency: int
    concurrency_key: str
    rate: str
    rate_key: str
    reach: str | Sequence[str]  # what it can touch; only `ripstop audit` reads it


class _Code:
    """What a step and all its variants have in common."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.reconciler: Callable[..., Any] | None = None
        self.in_flight: float | None = None  # how long a request can still arrive, if not as the settings say
        self.refusals: tuple[type[Exception], ...] = ()

    @functools.cached_property
    def signature(self) -> Signature:  # made late, so that annotations may name what is defined further down
        return Signature(self.function, self.name)


class Step(Generic[P, R]):
    """A function that workflows run through `ctx.step` and agents call as a tool."""

    def __init__(self, function: Callable[P, R], name: str | None = None, **options: Unpack[StepOptions]) -> None:
        definition = definition_of(function) if callable(function) else None
        if definition is None or inspect.isgeneratorfunction(definition) or inspect.isasyncgenfunction(definition):
            raise UsageError(f"A step is a function that returns its result, not {function!r}. Give options by name.")
        functools.update_wrapper(self, function, updated=())
        if definition is not function and "__doc__" not in getattr(function, "__dict__", ()):
            self.__doc__ = definition.__doc__ or (None if isinstance(function, functools.partial) else function.__doc__)
        self.name = check_name(name or name_of(function, "step"), "A step's name")
        self.kind = Kind.STEP
        self.code = _Code(function, self.name)
        self.policy = Policy()
        self.approval: Approval | None = None
        self._rule: Rule | None = None  # made late, as the signature is
        self.templates: dict[str, Template] = {}  # by option: key, concurrency_key, rate_key
        self.queue: str | None = None
        self.reach: frozenset[str] | None = None
        self._configure(options, StepOptions.__annotations__)
        self._declared_approval = self.approval  # which a variant may drop

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if isinstance(running_loop(), WorkflowLoop):
            raise UsageError(
                f"{self.name} was called directly inside a workflow, where nothing would record it. "
                f"Write: await ctx.step({self.name}, ...)"
            )
        guard = "approval" if self.approval or self._declared_approval else "key" if "key" in self.templates else None
        if guard and (place := describe_step_context()):
            raise UsageError(
                f"{self.name} was called from {place}, where its {guard} would not apply. "
                f"Call it from the workflow: await ctx.step({self.name}, ...)"
            )
        return self.code.function(*args, **kwargs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<step {self.name}>"

    def options(self, **options: Unpack[CallOptions]) -> Self:
        """This step with other options, for one call or one agent."""
        variant = copy.copy(self)
        variant._configure(options, CallOptions.__annotations__)
        return variant

    @overload
    def reconcile(self, function: F) -> F: ...
    @overload
    def reconcile(self, *, in_flight: Duration | None = None) -> Callable[[F], F]: ...
    def reconcile(self, function: Any = None, *, in_flight: Duration | None = None) -> Any:
        """Register the function that finds out whether a call happened, when its outcome is unknown.

        It takes the step's arguments, and returns the step's result or raises NotDone. `in_flight` is how long
        after the call its request can still arrive. Until then NotDone proves nothing, and it is asked again.
        """
        window = None if in_flight is None else seconds(in_flight, f"in_flight= of {self.name}")
        if function is None:
            return functools.partial(self.reconcile, in_flight=window)
        if not callable(function):
            raise UsageError(f'Give the option of reconcile by name: @{self.name}.reconcile(in_flight="30s")')
        if self.policy.effect != "once":
            raise UsageError(
                f'{self.name} has effect="{self.policy.effect}" and just runs again; it needs no reconcile.'
            )
        own, theirs = ([it.name for it in parameters_of(each)] for each in (self.code.function, function))
        if own != theirs and not any(each.kind is each.VAR_POSITIONAL for each in parameters_of(function)):
            raise UsageError(f"The reconcile function of {self.name} must take ({', '.join(own)}), as the step does.")
        self.code.reconciler, self.code.in_flight = function, window
        return function

    def variant(self, kind: Kind, name: str | None = None, **options: Unpack[StepOptions]) -> Self:
        """This step's code under another kind and name, such as one tool of a server. For ripstop's own layers."""
        variant = copy.copy(self)
        variant.kind, variant.name = kind, check_name(name or self.name, "A step's name")
        variant._configure(options, StepOptions.__annotations__)
        return variant

    def command(self, checked: Arguments, given: Iterable[str], start: Start) -> Command:
        """The command for a call. Replay compares only the arguments `given`, so a new default breaks no run."""
        signature = self.code.signature
        packed = signature.pack(checked)
        plain, types = signature.as_of_format_1(packed) if start.format == 1 else packed
        # Format 1 left out the fields that a subclass adds, and its digests are compared with this.
        declared = signature.as_declared(packed, checked)
        key = None
        if template := self.templates.get("key"):
            key, notes = key_of(template, signature, checked, given, packed, start.format)
            types = (types or {}) | notes | ({} if declared == plain else {"declared": declared})
        with explain_refusal(f"The input of {self.name}"):
            text = refuse_hidden_secret(Packed(plain, types).text(start.max_payload))
        compared, loose = ({name: each[name] for name in given} for each in (plain, declared))
        own = drawn.tree_of(given) if types and '"drawn"' in text and isinstance(given, dict) else None
        rule = self.rule()
        standby = rule.request(checked) if rule else None
        return Command(
            kind=self.kind,
            name=self.name,
            input=text,
            digest=fingerprints.of_call(loose, types or {}, compared, own),
            handler=self.code.name,
            policy=_reconciling(self.policy) if self.code.reconciler else self.policy,
            request=standby if rule and rule.applies(checked) else None,
            standby=standby,
            reviewer=self,
            business_key=key,
            seat_lane=self._lane("concurrency_key", checked, start.tenant) if self.policy.concurrency else None,
            rate_lane=self._lane("rate_key", checked, start.tenant) if self.policy.rate else None,
            queue=self.queue,
        )

    def rule(self) -> Rule | None:
        if self.approval and (self._rule is None or self._rule.approval is not self.approval):
            self._rule = Rule(self.approval, self.code.signature, self.__doc__)
        return self._rule if self.approval else None

    def review(self, proposal: Proposal) -> Review:
        signature, rule = self.code.signature, self.rule()
        if proposal.result is not None:
            signature.result.unpack(Packed.of(proposal.result), from_outside=True)
            return Review()
        asked, edit = Packed.of(proposal.input), Packed.of(proposal.edit)
        check_as_approved(signature, asked, edit)
        edited = signature.edited(asked, edit, "refuse")
        plain, types = signature.pack({name: edited[name] for name in edit.plain})
        return (rule.count(edited) if rule else Review())._replace(edit=codec.dumps_typed(plain, types))

    def _lane(self, option: str, checked: Arguments, tenant: str) -> str:
        return lane_of(self.name, self.templates.get(option), checked, tenant)

    def _configure(self, options: Mapping[str, Any], allowed: Iterable[str]) -> None:
        for option, value in options.items():
            what = f"{option}= of {self.name}"
            match option:
                case "in_flight":
                    raise UsageError(
                        f'{what} belongs on its reconcile function: @{self.name}.reconcile(in_flight="30s")'
                    )
                case _ if option not in allowed and option in StepOptions.__annotations__:
                    raise UsageError(f"{what} cannot change for one call. Give it in @app.step({option}=...).")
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
                case "refusals":
                    self.code.refusals = check_refusals(value, what)
                case "queue":
                    self.queue = None if value is None else check_name(value, what)
                case "concurrency":
                    self.policy = replace(self.policy, concurrency=check_concurrency(value, what))
                case "rate":
                    count, window = rate(value, what)
                    self.policy = replace(self.policy, rate=count, rate_window=window)
                case "reach":
                    listed = value if isinstance(value, list | tuple | set) else str(value).split(",")
                    words = {str(word).strip().lower() for word in listed}
                    if not words <= {"none", "reads", "fetches", "writes", "sends"}:
                        raise UsageError(
                            f"{what} is {value!r}. Write none, or any of reads, fetches, writes and sends."
                        )
                    self.reach = frozenset(words - {"none"})
                case _ if value is not None:
                    self.templates = self.templates | {option: Template(value, what)}
        if self.approval or self.templates:
            self._check_named_parameters()

    def _check_named_parameters(self) -> None:
        for limit in ("concurrency", "rate"):
            if f"{limit}_key" in self.templates and not getattr(self.policy, limit):
                raise limits_nothing(self.name, limit)
        uses = {option: template.fields for option, template in self.templates.items()}
        if self.approval:
            if both := set(uses.get("key", ())) & set(self.approval.editable):
                raise UsageError(f"{min(both)} is part of the key of {self.name}, so it cannot be editable.")
            uses["approval"] = parameters_needed(self.approval)
        check_parameters(self.name, self.code.function, uses)


@functools.lru_cache(maxsize=1024)
def _reconciling(policy: Policy) -> Policy:
    return replace(policy, reconciles=True)


def check_refusals(given: Any, what: str) -> tuple[type[Exception], ...]:
    """The exception classes that a step declares to mean that nothing happened. A wrong one would free a key."""
    kinds = tuple(given) if isinstance(given, list | tuple | set | frozenset) else () if given is None else (given,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise UsageError(f"{what} has {kind!r:.80}. Write exception classes, such as refusals=(CardDeclined,).")
        if kind is NotDone:
            raise UsageError(f"{what} has NotDone, which is retried, and a refusal is not. Leave it out.")
        if lost := next(_lost_among(kind), None):
            covers = "" if lost is kind else f", and so {lost.__name__}"
            raise UsageError(
                f"{what} has {kind.__name__}{covers}, which can be raised after the request has gone out. "
                "Name only exceptions that mean that nothing happened, such as a declined card."
            )
    return kinds


def _lost_among(kind: type[Exception]) -> Iterator[type[Exception]]:
    """The timeouts and lost connections that `except kind` catches. Other packages' subclasses come and go."""
    if issubclass(kind, _LOST) or _LOST_NAME.search(kind.__name__):
        yield kind
    yield from (lost for lost in _LOST if issubclass(lost, kind))
    for subclass in kind.__subclasses__():
        if subclass.__module__.partition(".")[0] == kind.__module__.partition(".")[0]:
            yield from _lost_among(subclass)
