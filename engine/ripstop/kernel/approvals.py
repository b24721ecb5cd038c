"""The rule that makes a step wait for a person's approval."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ripstop.base.durations import Duration, seconds
from ripstop.errors import UsageError
from ripstop.kernel.names import check_label
from ripstop.kernel.records import Request
from ripstop.kernel.signatures import Arguments, Signature


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Holds a step until a person decides.

    `when` takes any of the step's parameters by name; without it, every call is held. `role` is what the
    decider's token must have. `editable` names the arguments that the decider may change.

    With a `ladder`, an agent's calls are held only as its record requires. `group_by` names the parameter whose
    values have a rung each, and `remember` those that the ladder's conditions use.
    """

    when: Callable[..., Any] | None = None
    role: str | None = None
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
        if self.when is not None and (not callable(self.when) or inspect.iscoroutinefunction(self.when)):
            raise UsageError("when= takes a plain function, such as lambda amount: amount > 200.")
        make_request(self.role, self.expires)


def make_request(
    role: str | None, expires: Duration | None, *, question: str | None = None, schema: dict[str, Any] | None = None
) -> Request:
    return Request(
        role=None if role is None else check_label(role, "role"),
        expires=None if expires is None else seconds(expires, "expires"),
        question=question,
        schema=schema,
    )


def parameters_needed(rule: Approval) -> list[str]:
    """The step's parameters that the rule cannot do without."""
    asked = inspect.signature(rule.when).parameters.values() if rule.when else ()
    required = [each.name for each in asked if each.default is each.empty and each.kind is not each.VAR_KEYWORD]
    return [*required, *rule.editable, *rule.remember, *filter(None, [rule.group_by])]


class Rule:
    """An Approval on one step. It works out once what each call needs."""

    def __init__(self, approval: Approval, signature: Signature) -> None:
        self.approval = approval
        asked = inspect.signature(approval.when).parameters if approval.when else {}
        self._taken = None if any(each.kind is each.VAR_KEYWORD for each in asked.values()) else frozenset(asked)
        schema = signature.edit_schema(approval.editable) if approval.editable else None
        self.request = make_request(approval.role, approval.expires, schema=schema)  # what an approver gets

    def applies(self, arguments: Arguments) -> bool:
        when, taken = self.approval.when, self._taken
        if when is None:
            return True
        try:
            return bool(when(**{name: it for name, it in arguments.items() if taken is None or name in taken}))
        except Exception:
            return True  # if the rule itself fails, the call needs approval
