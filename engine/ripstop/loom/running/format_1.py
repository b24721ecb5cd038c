"""The values and conditions of a run that began under format 1. Its replay must take the branches that it took."""

from typing import Any

from ripstop.loom.running.conditions import ORDERS, Round, is_ok
from ripstop.loom.running.values import as_number, structured
from ripstop.loom.running.variables import FLAGS, Variables
from ripstop.loom.syntax.values import Condition, Name, Number, Text, Value


class Format1Variables(Variables):
    """Every fraction is a float, and what is not set is passed on as it prints."""

    def parsed(self, value: Any) -> Any:
        return structured(value, float)

    def required(self, path: str) -> str:
        return self.shown(path)

    def identity(self, template: str) -> str:
        return self.fill(template)

    def value(self, node: Value, *, is_argument: bool = False) -> Any:
        return node.value if isinstance(node, Number) else super().value(node)

    def argument_of_call(self, node: Value) -> str:
        if isinstance(node, Name) and node.text not in FLAGS:
            return self.text(node)
        return self.printed(self.value(node))


def holds(condition: Condition, variables: Variables, loop: Round | None = None) -> bool:
    """What cannot be evaluated is false, and a word on the right is text."""
    found = variables.find(condition.path.text)
    match condition.operator, condition.value:
        case None, _:
            return "." not in condition.path.text and variables.printed(found)[:5].lower() == "true"
        case str(sign), Text(value=right) | Name(text=right) | Number(value=right):
            return _compare(variables.printed(found), sign, str(right))
    return is_ok(found) == (condition.operator == "is ok")


def _compare(left: str, sign: str, right: str) -> bool:
    one, other = as_number(left), as_number(right)
    if one is None or other is None:
        return sign not in ORDERS and (left == right) == (sign == "==")
    return bool(ORDERS[sign](one, other)) if sign in ORDERS else (one == other) == (sign == "==")
