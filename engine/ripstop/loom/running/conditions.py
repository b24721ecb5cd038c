"""Whether the condition of an `alt` or a `loop until` holds. One that cannot be evaluated fails the run."""

import operator
import re
from decimal import Decimal
from typing import Any

from ripstop.kernel import codec
from ripstop.loom.running.limits import ScriptFailed
from ripstop.loom.running.values import UNSET, TaskResult, as_flag, as_number
from ripstop.loom.running.variables import FLAGS, Variables
from ripstop.loom.syntax.values import Condition, Name, Number, Text

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WHILE_UNSET = {"_run.resumes": 0, "_budget.exhausted": False}
_WORDS = re.compile(r"\D+")


def holds(condition: Condition, variables: Variables, *, in_loop: bool = False) -> bool:
    """A loop is tested before its first round too, so there a variable that is not set yet means "go on"."""
    path, sign, operand = condition.path, condition.operator, condition.value
    left = FLAGS[path.text] if path.text in FLAGS else variables.find(path.text)
    if sign is not None and operand is None:
        return is_ok(left) == (sign == "is ok")
    if left is UNSET and sign not in ("==", "!="):
        left = _WHILE_UNSET.get(path.text, UNSET)
    is_unset = left is UNSET and variables.find(path.parts[0]) is UNSET
    if sign is None or operand is None:
        return False if in_loop and is_unset else _flag(path.text, left)
    if variable := _variable_in(condition, variables):
        if in_loop and (is_unset or variables.find(variable.parts[0]) is UNSET):
            return False
        name, right = variable.text, variables.find(variable.text)
        if right is UNSET:
            raise ScriptFailed(f"`{name}` is not set, so `{path.text}` cannot be compared with it.")
    else:
        name, right = _literal(operand)
    if sign in ORDERS:
        return False if in_loop and is_unset else bool(ORDERS[sign](_number(path.text, left), _number(name, right)))
    if is_unset or right == "":
        return (variables.printed(left) == "" == right) == (sign == "==")
    if left is UNSET and isinstance(variables.parsed(variables.find(path.parts[0])), dict | list):
        raise ScriptFailed(f'`{path.text}` is not set. If it may be missing, first test `{path.text} != ""`.')
    return _equal(path.text, left, name, right, variables) == (sign == "==")


def is_ok(value: Any) -> bool:
    return isinstance(value, TaskResult) and value["outcome"] == "ok"


def _variable_in(condition: Condition, variables: Variables) -> Name | None:
    if (word := condition.word) is None:
        return None
    name = word.parts[0]
    return word if condition.operator in ORDERS or name in variables.own or variables.find(name) is not UNSET else None


def _literal(operand: Text | Number | Name) -> tuple[str, Any]:
    """As it is written, and its value."""
    if isinstance(operand, Name):
        return operand.text, FLAGS.get(operand.text.lower(), operand.text)
    if isinstance(operand, Number):
        return operand.digits, Decimal(operand.digits)
    return f'"{operand.value:.80}"', operand.value


def _equal(left_name: str, left: Any, right_name: str, right: Any, variables: Variables) -> bool:
    """Two texts are never compared as numbers, since invoice "2030.10" is not "2030.1"."""
    if isinstance(right, bool) or (isinstance(left, bool) and as_flag(right) is not None):
        return _flag(left_name, left) == _flag(right_name, right)
    if any(type(side) in (int, float, Decimal) for side in (left, right)):
        if any(isinstance(side, str) and _WORDS.fullmatch(side) for side in (left, right)):
            return False
        return _number(left_name, left) == _number(right_name, right)
    if isinstance(left, TaskResult) and isinstance(right, str) and right in (left["outcome"], left.get("value")):
        raise _unusable(left_name, left, "a task's whole result", "")
    if isinstance(left, dict) and isinstance(right, dict):
        return left == right
    return variables.printed(left) == variables.printed(right)


def _flag(name: str, value: Any) -> bool:
    if (flag := as_flag(value)) is None:
        raise _unusable(name, value, "neither true nor false", "Compare it with text in quotes instead.")
    return flag


def _number(name: str, value: Any) -> Decimal:
    if (number := as_number(value)) is None:
        raise _unusable(name, value, "not a number", "Give it as digits with at most a point, as in 1200.50.")
    return number


def _unusable(name: str, value: Any, problem: str, advice: str) -> ScriptFailed:
    if value is UNSET:
        return ScriptFailed(f"`{name}` is not set, so the condition cannot be evaluated.")
    if isinstance(value, TaskResult):
        advice = f"Test one of its fields, such as `{name}.{'value' if 'value' in value else 'outcome'}`."
    return ScriptFailed(f"`{name}` is {codec.preview(value)}, which is {problem}. {advice}")
