"""The rule that makes a step wait for people's approval."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ripstop.base.durations import Duration, describe, seconds
from ripstop.errors import UsageError
from ripstop.kernel import summaries
from ripstop.kernel.names import check_label
from ripstop.kernel.records import Request, Review, error_line, exception_text
from ripstop.kernel.signatures import Arguments, Signature

MOST_APPROVERS = 100
_LONGEST_DESCRIPTION = 500
NAMES_A_SUM = re.compile(r"(^|_)(amount|total|price|cents)(_|$)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Escalate:
    """Once a request has been open for `after`, those with `role` are told, and may decide it too."""

    after: Duration
    role: str

    def __post_init__(self) -> None:
        seconds(self.after, "after= of Escalate")
        check_label(self.role, "role= of Escalate")


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Holds a step until people decide.

    `when` takes any of the step's parameters by name; without it, every call is held. `approvers` is how many different
    people must approve: a number, or a function like `when`. `role` is what each one's token must have. `editable`
    names the arguments that they may change. `summary` is a line for them, such as "Refund {amount} to {payee}".
    A reminder is sent every `remind`.

    With a `ladder`, an agent's calls are held only as its record requires. `group_by` names the parameter whose
    values have a rung each, and `remember` those that the ladder's conditions use.
    """

    when: Callable[..., Any] | None = None
    role: str | None = None
    approvers: int | Callable[..., int] = 1
    summary: str | None = None
    remind: Duration | None = None
    escalate: Escalate | None = None
    expires: Duration | None = None
    editable: Sequence[str] = ()
    ladder: Any = None
    group_by: str | None = None
    remember: Sequence[str] = ()

    def __post_init__(self) -> None:
        for option in ("editable", "remember"):
            if isinstance(name := getattr(self, option), str):
                object.__setattr__(self, option, (name,))
        if self.ladder is None and (self.group_by or self.remember):
            raise UsageError("group_by= and remember= of an Approval need ladder=.")
        if self.when is not None and not _is_plain_function(self.when):
            raise UsageError("when= takes a plain function, such as lambda amount: amount > 200.")
        if not (_is_plain_function(self.approvers) or (_is_count(self.approvers) and self.approvers)):
            raise UsageError(
                f"approvers= is {self.approvers!r:.80}. Write a number from 1 to {MOST_APPROVERS}, "
                "or a plain function, such as lambda amount: 2 if amount > 1000 else 1."
            )
        if self.summary is not None:
            summaries.parameters_in(self.summary)
        make_request(self.role, self.expires, remind=self.remind, escalate=self.escalate)


def _is_plain_function(given: Any) -> bool:
    return callable(given) and not inspect.iscoroutinefunction(given)


def _is_count(given: Any) -> bool:
    return type(given) is int and 0 <= given <= MOST_APPROVERS


def make_request(
    role: str | None,
    expires: Duration | None,
    *,
    remind: Duration | None = None,
    escalate: Escalate | None = None,
    question: str | None = None,
    schema: dict[str, Any] | None = None,
) -> Request:
    if not isinstance(escalate, Escalate | None):
        raise UsageError(f'escalate= is {escalate!r:.80}. Write Escalate(after="1d", role="director").')
    request = Request(
        role=None if role is None else check_label(role, "role"),
        expires=None if expires is None else seconds(expires, "expires"),
        question=question,
        schema=schema,
        remind=None if remind is None else seconds(remind, "remind"),
        escalate_after=None if escalate is None else seconds(escalate.after),
        escalate_to=None if escalate is None else escalate.role.strip(),
    )
    if request.remind == 0:
        raise UsageError("remind= is zero. Write None for no reminders.")
    for option, after in (("remind", request.remind), ("escalate", request.escalate_after)):
        if after is not None and request.expires is not None and after >= request.expires:
            raise UsageError(
                f"{option}= would come after {describe(after)}, and the request expires after "
                f"{describe(request.expires)}. Make it shorter than expires=."
            )
    return request


def parameters_needed(rule: Approval) -> list[str]:
    """The step's parameters that the rule cannot do without."""
    asked = [it for each in (rule.when, rule.approvers) if callable(each) for it in _parameters(each)]
    required = [each.name for each in asked if each.default is each.empty and each.kind is not each.VAR_KEYWORD]
    summarised = summaries.parameters_in(rule.summary or "")
    return [*required, *summarised, *rule.editable, *rule.remember, *filter(None, [rule.group_by])]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def description_of(text: str | None) -> str | None:
    """What an approver is told of a tool: the first paragraph of its docstring or description."""
    first = " ".join(inspect.cleandoc(text or "").partition("\n\n")[0].split())
    return (first if len(first) <= _LONGEST_DESCRIPTION else f"{first[: _LONGEST_DESCRIPTION - 3]}...") or None


class _OfArguments:
    """A user's function, which is given just those of a call's arguments that it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        asked = _parameters(function)
        self.names = [each.name for each in asked if each.kind is not each.VAR_KEYWORD]
        self._function, self._takes_all = function, len(self.names) < len(asked)

    def __call__(self, arguments: Arguments) -> Any:
        return self._function(**{name: it for name, it in arguments.items() if self._takes_all or name in self.names})


class Rule:
    """An Approval on one step. It works out once what each call needs."""

    def __init__(self, approval: Approval, signature: Signature, description: str | None) -> None:
        self.approval = approval
        self._when = _OfArguments(approval.when) if approval.when else None
        self._approvers = _OfArguments(approval.approvers) if callable(approval.approvers) else approval.approvers
        self._read = {name for it in (self._when, self._approvers) if isinstance(it, _OfArguments) for name in it.names}
        schema = signature.edit_schema(approval.editable) if approval.editable else None
        terms = make_request(approval.role, approval.expires, remind=approval.remind, escalate=approval.escalate)
        self._terms = replace(
            terms,
            schema=schema,
            recounts=callable(approval.approvers),
            summary=approval.summary,
            description=description_of(description),
            held_for=[name for name in self._when.names if signature.takes(name)] if self._when else None,
        )
        self._requests: dict[tuple[int, tuple[str, ...]], Request] = {}

    def applies(self, arguments: Arguments) -> bool:
        try:
            return self._when is None or bool(self._when(arguments))
        except Exception:
            return True  # if the rule itself fails, the call needs approval

    def count(self, arguments: Arguments) -> Review:
        """How many people must approve the call, if it is held. If the rule fails, no number is enough."""
        if isinstance(self._approvers, int):
            return Review(approvers=self._approvers)
        try:
            if _is_count(count := self._approvers(arguments)):
                return Review(approvers=max(count, 1), is_counted=True)
            raise TypeError(f"it gave {count!r:.80}, not a whole number up to {MOST_APPROVERS}")
        except Exception as error:
            failure = (
                f"The rule for approvers= failed ({error_line(exception_text(error)):.300}), so it is not known how "
                "many must approve. Reject the call, or deploy a fix and then approve it again."
            )
            return Review(rule_failure=failure)

    def request(self, arguments: Arguments) -> Request:
        """What the approvers of this call get."""
        counted, amounts = self.count(arguments), tuple(filter(lambda it: self._is_sum(it, arguments[it]), arguments))
        if counted.approvers is None:
            return replace(self._terms, approvers=None, rule_failure=counted.rule_failure, amounts=amounts)
        if (request := self._requests.get(like := (counted.approvers, amounts))) is None:
            request = self._requests[like] = replace(self._terms, approvers=counted.approvers, amounts=amounts)
        return request

    def _is_sum(self, name: str, value: Any) -> bool:
        """Another number may be an id or a count."""
        if type(value) in (int, float):
            return name in self._read or bool(NAMES_A_SUM.search(name))
        return type(value) is Decimal
