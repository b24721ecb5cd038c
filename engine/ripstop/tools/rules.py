"""What a user declares about a server's tools: effects, approvals, keys, refusals and reconcile functions."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from ripstop.base.durations import Duration
from ripstop.errors import UsageError, suggestion
from ripstop.kernel.approvals import Approval
from ripstop.kernel.records import Effect
from ripstop.kernel.steps import Step
from ripstop.tools.failures import Refusal, checked_refusals

ALL = "*"


class RuleOptions(TypedDict, total=False):
    """Options that every kind of server takes. Tools are named as the server names them."""

    only: Sequence[str] | None
    exclude: Sequence[str]
    effects: Mapping[str, Effect]
    approve: Sequence[str] | Mapping[str, Approval]
    unattended: Sequence[str] | bool
    keys: Mapping[str, str]
    refusals: Sequence[Refusal] | Mapping[str, Sequence[Refusal]]
    idempotency_argument: str | Mapping[str, str] | None
    required: bool


class Rules:
    """A rule that names a tool beats one for "*"."""

    def __init__(self, server: str, **options: Unpack[RuleOptions]) -> None:
        self._server = server
        if unknown := sorted(options.keys() - RuleOptions.__annotations__):
            hint = suggestion(unknown[0], RuleOptions.__annotations__)
            raise UsageError(f"Server {server} has no option {unknown[0]!r}. {hint}")
        only, approve = options.get("only"), options.get("approve", ())
        argument, refusals = options.get("idempotency_argument") or {}, options.get("refusals", ())
        self._only = [ALL] if only is None else _names(only)
        self._excluded = _names(options.get("exclude", ()))
        self._unattended = _names(options.get("unattended", ()))
        self.approvals = dict(approve) if isinstance(approve, Mapping) else dict.fromkeys(_names(approve), Approval())
        self.effects = dict(options.get("effects", {}))
        self.keys = dict(options.get("keys", {}))
        self._refusals = {
            tool: checked_refusals(each, f"refusals= of {server}")
            for tool, each in (refusals if isinstance(refusals, Mapping) else {ALL: refusals}).items()
        }
        self.idempotency_arguments = {ALL: argument} if isinstance(argument, str) else dict(argument)
        if both := self.approvals.keys() & self._unattended:
            raise UsageError(f"Server {server} has {min(both)!r} in both approve= and unattended=. Keep one.")
        if ALL in self.keys:
            raise UsageError(f'keys= of {server} cannot use "*": a key names the effect of one tool.')
        if wrong := [tool for tool, rule in self.approvals.items() if not isinstance(rule, Approval)]:
            raise UsageError(f"approve= of {server} must map {wrong[0]!r} to Approval(...), or be a list of tools.")

    def offers(self, tool: str) -> bool:
        return (tool in self._only or ALL in self._only) and not {tool, ALL} & set(self._excluded)

    def effect(self, tool: str, otherwise: Effect) -> Effect:
        return self.effects.get(tool, self.effects.get(ALL, otherwise))

    def approval(self, tool: str, needed_by_default: bool) -> Approval | None:
        for name in (tool, ALL):
            if name in self.approvals:
                return self.approvals[name]
            if name in self._unattended:
                return None
        return Approval() if needed_by_default else None

    def refusals(self, tool: str) -> list[Refusal]:
        return self._refusals.get(tool, self._refusals.get(ALL, []))

    def idempotency_argument(self, tool: str) -> str | None:
        return self.idempotency_arguments.get(tool, self.idempotency_arguments.get(ALL))

    def check_tools(self, known: Collection[str]) -> None:
        """A misspelt name would quietly leave a tool without its approval or its key."""
        named = {
            "only": self._only,
            "exclude": self._excluded,
            "effects": self.effects,
            "approve": self.approvals,
            "unattended": self._unattended,
            "keys": self.keys,
            "refusals": self._refusals,
            "idempotency_argument": self.idempotency_arguments,
        }
        for option, tools in named.items():
            for tool in tools:
                if tool != ALL and tool not in known:
                    hint = suggestion(tool, known)
                    raise UsageError(f"{option}= of {self._server} names {tool!r}, but it has no such tool. {hint}")


def _names(names: Sequence[str] | bool) -> list[str]:
    if isinstance(names, bool):
        return [ALL] if names else []
    return [names] if isinstance(names, str) else list(names)


class Reconciler:
    """The tool gets a `step` of its own, so that its calls go only to workers that have the function."""

    def __init__(self, step: Step[..., Any], function: Callable[..., Any], in_flight: Duration | None) -> None:
        parameters = inspect.signature(function).parameters.values()
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters):
            raise UsageError("The reconcile function of a tool takes the tool's arguments by name.")
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        names, takes_all = {each.name for each in named}, len(named) < len(parameters)
        self.step, self.needs = step, [each.name for each in named if each.default is each.empty]

        @step.reconcile(in_flight=in_flight)
        def ask(**arguments: Any) -> Any:
            given = {name: value for name, value in arguments.items() if takes_all or name in names}
            return function(**dict.fromkeys(self.needs) | given)  # a call may leave out an optional argument
