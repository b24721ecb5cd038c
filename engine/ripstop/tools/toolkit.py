"""The base of the built-in tools: typed methods, under the same rules as a server's tools."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, Unpack, cast

from ripstop.base.durations import Duration
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel.records import Effect
from ripstop.kernel.signatures import Arguments, Signature
from ripstop.tools.builtin.options import names
from ripstop.tools.failures import ToolRefused
from ripstop.tools.remote import Listed, RemoteSource
from ripstop.tools.rules import ALL, RuleOptions
from ripstop.tools.source import Tool

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class _Declared:
    name: str
    effect: Effect
    gated: bool
    repeatable: bool


class ToolkitOptions(RuleOptions, total=False):
    """Options that every built-in takes. `description` is added to that of each of its tools."""

    description: str | None


def tool(name: str, effect: Effect, *, harmless: bool = False, repeatable: bool = False) -> Callable[[F], F]:
    """Offer a method as a tool. `{}` in `name` is the toolkit's name. An effect needs approval unless `harmless`.

    An agent's second call with the same arguments is skipped, unless the tool is `repeatable`.
    The method may raise UsageError, for a bad argument or option, only before it has done anything.
    """

    def declare(method: F) -> F:
        vars(method)["declared"] = _Declared(name, effect, effect != "read" and not harmless, repeatable)
        return method

    return declare


class Toolkit(RemoteSource):
    """A subclass sets its own attributes first, and does no I/O until a tool is checked or called."""

    def __init__(self, name: str, timeout: Duration, **options: Unpack[ToolkitOptions]) -> None:
        self._description = options.pop("description", None) or ""
        self._methods: dict[str, Any] = {}
        for attribute, function in inspect.getmembers(type(self), lambda each: hasattr(each, "declared")):
            if self._offers(attribute):
                self._methods[function.declared.name.format(name)] = getattr(self, attribute)
        super().__init__("builtin", name, timeout, **as_rules(options))
        self._rules.check_tools(self._methods)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _offers(self, method: str) -> bool:
        """Whether this toolkit's options allow the method at all."""
        return True

    def _about(self) -> str:
        """What a model should know of this toolkit's options. It is added to each tool's description."""
        return ""

    def _refuse(self, method: str, arguments: Arguments) -> None:
        """Raise InvalidValue for a call that is not allowed. It runs before approval, and again before the call."""

    def check(self, tool: Tool, arguments: Arguments) -> None:
        self._check_offered(tool)
        self._checked(tool["origin"], arguments)

    @cached_property
    def _signatures(self) -> dict[str, Signature]:
        return {name: Signature(method, name) for name, method in self._methods.items()}

    def _checked(self, tool: str, arguments: Arguments) -> Arguments:
        if tool not in self._methods:
            raise InvalidValue(f"{tool} is no longer available.")
        try:
            json.dumps(arguments, ensure_ascii=False, default=str).encode()
        except UnicodeEncodeError:
            raise InvalidValue("An argument holds half of a surrogate pair, which is not text.") from None
        checked = self._signatures[tool].load(arguments)
        self._refuse(self._methods[tool].__name__, checked)
        return checked

    def _describe(self, listed: Listed) -> Tool:
        described = super()._describe(listed)
        if self._methods[listed.name].declared.repeatable:
            described["repeatable"] = True
        return described

    def _is_gated(self, tool: str, effect: Effect) -> bool:
        return tool not in self._methods or self._methods[tool].declared.gated

    def _list(self, *, fresh: bool) -> list[Listed]:
        return self._listed

    @cached_property
    def _listed(self) -> list[Listed]:
        return [
            Listed(
                name,
                " ".join(filter(None, (inspect.getdoc(method), self._about(), self._description))),
                self._signatures[name].schema(),
                method.declared.effect,
            )
            for name, method in self._methods.items()
        ]

    def _send(self, tool: str, arguments: Arguments) -> Any:
        try:
            checked = self._checked(tool, arguments)
            return self._signatures[tool].call(self._methods[tool], checked)
        except UsageError as refusal:
            raise ToolRefused(str(refusal)) from None


def as_rules(options: Mapping[str, Any]) -> RuleOptions:
    """A list of tools may be text with commas, and `unattended` may be true or false for them all."""
    rules = dict(options)
    if (word := str(rules.get("unattended")).strip().lower()) in ("true", "false"):
        rules["unattended"] = [ALL] if word == "true" else []
    for option in ("only", "exclude", "approve", "unattended"):
        if isinstance(rules.get(option), str):
            rules[option] = names(rules[option])
    return cast(RuleOptions, rules)
