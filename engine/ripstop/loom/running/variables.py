"""The variables that a statement sees, and the texts and values that are made from them."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

from ripstop.kernel import codec
from ripstop.loom.numbers import fraction
from ripstop.loom.running import values
from ripstop.loom.running.limits import Meter, ScriptFailed, check_size
from ripstop.loom.running.values import UNSET, Incomplete, as_text
from ripstop.loom.syntax.tree import Destination
from ripstop.loom.syntax.values import PLACEHOLDER, Argument, Items, Map, Name, Number, Text, Value

FLAGS = {"true": True, "false": False}
_VARIABLE = re.compile(r"[^\W_][\w'-]*")
# How many characters are as much work as one statement.
_TEXT_WORK, _STRUCTURE_WORK = 1000, 100

Bind = Callable[[Any], None]


@dataclass(frozen=True)
class Variables:
    """`shared` belongs to a workflow, and `local` to a block. `live` gives the built-ins that change by themselves.

    `own` names the workflow's parameters and all that it sets, whether or not it has yet.
    """

    shared: dict[str, Any]
    live: Mapping[str, Callable[[], Any]]
    meter: Meter
    local: dict[str, Any] = field(default_factory=dict)
    own: Collection[str] = ()
    answered_by: dict[str, int] = field(default_factory=dict)  # the id of the statement that set a variable last
    stale: list[str] = field(default_factory=list)  # those whose statement has failed since

    def in_block(self, local: Mapping[str, Any]) -> Self:
        return replace(self, local={**self.local, **local})

    def in_call(self, arguments: Mapping[str, Any]) -> Self:
        """A called workflow reads its caller's variables, and its writes are its own."""
        shared = {**self.shared, **self.local, **arguments}
        return replace(self, shared=shared, local={}, answered_by={}, stale=[*set(self.stale) - arguments.keys()])

    def without_stale(self) -> Self:
        """The variables for an `alt`, which must not judge one item by the verdict on the item before."""
        return replace(self, shared=self.shared | dict.fromkeys(self.stale, UNSET)) if self.stale else self

    def find(self, path: str) -> Any:
        """The value at a dotted path, or UNSET."""
        name, *fields = path.split(".")
        root = self.live[name]() if name in self.live else self.local.get(name, self.shared.get(name, UNSET))
        return values.follow(root, fields, self.parsed)

    def parsed(self, value: Any) -> Any:
        return values.structured(value)

    def set(self, name: str, value: Any) -> None:
        (self.local if name in self.local else self.shared)[name] = value
        self.answered_by.pop(name, None)
        if name in self.stale:
            self.stale.remove(name)

    def miss(self, names: Iterable[str], statement: object = None) -> None:
        """Record that the statement that sets these failed. One with no earlier value must not pass for empty."""
        for name in names:
            self.shared.setdefault(name, UNSET)
            if statement and self.answered_by.pop(name, None) == id(statement):
                self.stale.append(name)

    def was_missed(self, name: str) -> bool:
        return name not in self.local and self.shared.get(name) is UNSET

    def fill(self, template: str, *, is_argument: bool = False) -> str:
        """Fill in a template in one pass, so that inserted text is not expanded. An argument may have no gap."""
        size = len(template)

        def insert(found: re.Match[str]) -> str:
            nonlocal size
            text = self.required(found[1]) if is_argument else self.shown(found[1])
            check_size(size := size + len(text) - len(found[0]))
            return text

        filled = PLACEHOLDER.sub(insert, template)
        self.meter.count(size // _TEXT_WORK)
        return filled

    def identity(self, template: str) -> str:
        """The name of a memory's owner. With a gap in it, all who lack the value would share one memory."""
        if gap := self._gap_in(template):
            advice = "Give it text or a number, and not a list, a map or a flag."
            raise ScriptFailed(f"The agent's memory needs {{{gap}}}, which has no value that is an id. {advice}")
        return self.fill(template)

    def _gap_in(self, template: str) -> str | None:
        for path in PLACEHOLDER.findall(template):
            if isinstance(value := self.find(path), Incomplete):
                return value.gap
            if not values.is_identity(value):
                return str(path)
        return None

    def _marked(self, text: str, template: str) -> str:
        if (gap := self._gap_in(template)) is None:
            return text
        marked = Incomplete(text)
        marked.gap = gap
        return marked

    def text(self, *payloads: Text | Name) -> str:
        """The payloads, end to end. A bare name stands for `{name}`."""
        whole = ""
        for payload in payloads:
            whole += self.fill(payload.value) if isinstance(payload, Text) else self.shown(payload.text)
            check_size(len(whole))
        return whole

    def task(self, payload: Text | Name) -> str:
        """What an agent or a person is asked. A bare name that has no value would ask them nothing."""
        if isinstance(payload, Text):
            return self.text(payload)
        check_size(len(text := self.required(payload.text)))
        return str(text)

    def shown(self, path: str) -> str:
        value = self.find(path)
        return f"{{{path}}}" if value is UNSET and "." not in path else self.printed(value)

    def required(self, path: str) -> str:
        if (value := self.find(path)) is UNSET or value is None:
            raise ScriptFailed(f"`{path}` is {'null' if value is None else 'not set'}, and this statement needs it.")
        return self.printed(value)

    def printed(self, value: Any) -> str:
        text = as_text(value)
        if not isinstance(value, str):
            self.meter.count(len(text) // _TEXT_WORK)
        return text

    def value(self, node: Value, *, is_argument: bool = False) -> Any:
        """A value with its type. A path that is not set fails."""
        match node:
            case Text():
                return self._marked(self.fill(node.value, is_argument=is_argument), node.value)
            case Number():
                return fraction(f"{Decimal(node.digits):f}") if isinstance(node.value, float) else node.value
            case Items():
                return self._parts(node.items, is_argument)
            case Map():
                return self.named(node.entries, is_argument=is_argument)
        if node.text in FLAGS:
            return FLAGS[node.text]
        if (found := self.find(node.text)) is UNSET:
            raise ScriptFailed(f"`{node.text}` is not set.")
        return found

    def named(self, arguments: tuple[Argument, ...], *, is_argument: bool = True) -> dict[str, Any]:
        parts = self._parts((argument.value for argument in arguments), is_argument)
        return {argument.name.text: part for argument, part in zip(arguments, parts, strict=True)}

    def _parts(self, nodes: Iterable[Value], is_argument: bool) -> list[Any]:
        parts, size = [], 0
        for node in nodes:
            parts.append(part := self.value(node, is_argument=is_argument))
            check_size(size := size + (own := values.measure(part)))
            self.meter.count(own // (_TEXT_WORK if isinstance(part, str) else _STRUCTURE_WORK))
        return parts

    def argument_of_call(self, node: Value) -> str:
        return node.digits if isinstance(node, Number) else self.printed(self.value(node, is_argument=True))

    def binder(self, destination: Destination | None) -> Bind:
        """Where a result will go. It is worked out before the step, so that a bad name cannot lose a result."""
        if destination is None:
            return lambda value: None
        name = destination.name.text
        if destination.from_data and not _VARIABLE.fullmatch(name := as_text(self.value(destination.name)).strip()):
            raise ScriptFailed(f"`{destination.name.text}` is {codec.preview(name)}, which cannot name a variable.")
        if destination.key is None:
            return lambda value: self.set(name, value)
        key = as_text(self.value(destination.key, is_argument=True))

        def add(value: Any) -> None:
            before = self.find(name)  # a copy is made, since other variables may hold the same map
            self.set(name, after := {**(before if isinstance(before, dict) else {}), key: value})
            self.meter.count(len(after) // _TEXT_WORK)

        return add
