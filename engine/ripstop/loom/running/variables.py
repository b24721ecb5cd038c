"""The variables that a statement sees, and the texts, values and conditions that are made from them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ripstop.kernel import codec
from ripstop.loom.running import values
from ripstop.loom.running.limits import Meter, ScriptFailed, check_size
from ripstop.loom.running.values import UNSET, TaskResult, as_text
from ripstop.loom.syntax.tree import Destination
from ripstop.loom.syntax.values import PLACEHOLDER, Argument, Condition, Items, Map, Name, Number, Text, Value

_FLAGS = {"true": True, "false": False}
_VARIABLE = re.compile(r"[^\W_][\w'-]*")
# How many characters are as much work as one statement.
_TEXT_WORK, _STRUCTURE_WORK = 1000, 100

Bind = Callable[[Any], None]


@dataclass(frozen=True)
class Variables:
    """`shared` belongs to a workflow, and `local` to a block. `live` gives the built-ins that change by themselves."""

    shared: dict[str, Any]
    live: Mapping[str, Callable[[], Any]]
    meter: Meter
    local: dict[str, Any] = field(default_factory=dict)

    def in_block(self, local: Mapping[str, Any]) -> Self:
        return replace(self, local={**self.local, **local})

    def in_call(self, arguments: Mapping[str, Any]) -> Self:
        """A called workflow reads its caller's variables, and its writes are its own."""
        return replace(self, shared={**self.shared, **self.local, **arguments}, local={})

    def find(self, path: str) -> Any:
        """The value at a dotted path, or UNSET."""
        name, *fields = path.split(".")
        root = self.live[name]() if name in self.live else self.local.get(name, self.shared.get(name, UNSET))
        return values.follow(root, fields)

    def set(self, name: str, value: Any) -> None:
        (self.local if name in self.local else self.shared)[name] = value

    def fill(self, template: str) -> str:
        """One pass, so that what is inserted stays text."""
        size = len(template)

        def insert(found: re.Match[str]) -> str:
            nonlocal size
            text = self._shown(found[1])
            check_size(size := size + len(text) - len(found[0]))
            return text

        filled = PLACEHOLDER.sub(insert, template)
        self.meter.count(size // _TEXT_WORK)
        return filled

    def text(self, *payloads: Text | Name) -> str:
        """The payloads, end to end. A bare name stands for `{name}`."""
        whole = ""
        for payload in payloads:
            whole += self.fill(payload.value) if isinstance(payload, Text) else self._shown(payload.text)
            check_size(len(whole))
        return whole

    def _shown(self, path: str) -> str:
        value = self.find(path)
        return f"{{{path}}}" if value is UNSET and "." not in path else self._printed(value)

    def _printed(self, value: Any) -> str:
        text = as_text(value)
        if not isinstance(value, str):
            self.meter.count(len(text) // _TEXT_WORK)
        return text

    def value(self, node: Value) -> Any:
        """A value with its type. A path that is not set fails."""
        match node:
            case Text():
                return self.fill(node.value)
            case Number():
                return node.value
            case Items():
                return self._parts(node.items)
            case Map():
                return self.named(node.entries)
        if node.text in _FLAGS:
            return _FLAGS[node.text]
        if (found := self.find(node.text)) is UNSET:
            raise ScriptFailed(f"`{node.text}` is not set.")
        return found

    def named(self, arguments: tuple[Argument, ...]) -> dict[str, Any]:
        parts = self._parts(argument.value for argument in arguments)
        return {argument.name.text: part for argument, part in zip(arguments, parts, strict=True)}

    def _parts(self, nodes: Iterable[Value]) -> list[Any]:
        parts, size = [], 0
        for node in nodes:
            parts.append(part := self.value(node))
            check_size(size := size + (own := values.measure(part)))
            self.meter.count(own // (_TEXT_WORK if isinstance(part, str) else _STRUCTURE_WORK))
        return parts

    def argument_of_call(self, node: Value) -> str:
        if isinstance(node, Name) and node.text not in _FLAGS:
            return self.text(node)
        return self._printed(self.value(node))

    def holds(self, condition: Condition) -> bool:
        found = self.find(condition.path.text)
        match condition.operator, condition.value:
            case None, _:
                return "." not in condition.path.text and self._printed(found)[:5].lower() == "true"
            case str(comparison), Text(value=right) | Name(text=right) | Number(value=right):
                return values.compare(self._printed(found), comparison, str(right))
        is_ok = isinstance(found, TaskResult) and found["outcome"] == "ok"
        return is_ok == (condition.operator == "is ok")

    def binder(self, destination: Destination | None) -> Bind:
        """Where a result will go. It is worked out before the step, so that a bad name cannot lose a result."""
        if destination is None:
            return lambda value: None
        name = destination.name.text
        if destination.from_data and not _VARIABLE.fullmatch(name := as_text(self.value(destination.name)).strip()):
            raise ScriptFailed(f"`{destination.name.text}` is {codec.preview(name)}, which cannot name a variable.")
        if destination.key is None:
            return lambda value: self.set(name, value)
        key = as_text(self.value(destination.key))

        def add(value: Any) -> None:
            before = self.find(name)  # a copy is made, since other variables may hold the same map
            self.set(name, after := {**(before if isinstance(before, dict) else {}), key: value})
            self.meter.count(len(after) // _TEXT_WORK)

        return add
