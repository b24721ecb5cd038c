"""Whether the condition of an `alt` or a `loop until` holds. One that cannot be evaluated fails the run."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ripstop.kernel import codec
from ripstop.kernel.values.digits import Digits
from ripstop.loom.running.limits import ScriptFailed
from ripstop.loom.running.values import UNSET, TaskResult, as_flag, as_number, is_number
from ripstop.loom.running.variables import FLAGS, Variables
from ripstop.loom.syntax.values import Condition, Name, Number, Text

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WHILE_UNSET = {"_run.resumes": 0, "_budget.exhausted": False}
_WORDS = re.compile(r"\D+")
_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)")
_ONLY_AN_ID = re.compile(r"0[0-9]|[0-9]+[eE][0-9]")  # no amount is printed as 007 or 1e3


@dataclass(frozen=True)
class Round:
    """The round of a loop that its condition is tested before. `may_set` tells what that round could set."""

    is_first: bool
    may_set: Callable[[str], bool]


def holds(condition: Condition, variables: Variables, loop: Round | None = None) -> bool:
    path, sign, operand = condition.path, condition.operator, condition.value
    variable = _variable_in(condition, variables)
    name, right = (variable.text, variables.find(variable.text)) if variable else _literal(operand)
    left = FLAGS[path.text] if path.text in FLAGS else variables.find(path.text)
    is_with_text = sign in ("==", "!=") and not variable and isinstance(right, str)
    if left is UNSET and not is_with_text:
        left = _WHILE_UNSET.get(path.text, UNSET)
    sides = ((path, left), (variable, right))
    unset = [side.parts[0] for side, value in sides if side and value is UNSET is variables.find(side.parts[0])]
    if loop and unset:
        _check_awaited(unset, loop, is_limit=sign in ORDERS or variable is not None)
        is_unanswered = sign == "!=" and variables.was_missed(path.parts[0])
        return condition.holds_if_unset and not variable and not is_unanswered
    if sign is None:
        return _flag(path.text, left)
    if operand is None:
        return is_ok(left) == (sign == "is ok")
    if right is UNSET:
        raise ScriptFailed(f"`{name}` is not set, so `{path.text}` cannot be compared with it.")
    if sign in ORDERS:
        return bool(ORDERS[sign](_number(path.text, left), _number(name, right)))
    if is_with_text and right == "":
        return (variables.printed(left) == "") == (sign == "==")
    if left is UNSET and not (is_with_text and _passes_for_empty(path, variables)):
        raise ScriptFailed(f'`{path.text}` is not set. If it may be missing, first test `{path.text} != ""`.')
    return _equal(path.text, left, name, right, variables, has_variable=variable is not None) == (sign == "==")


def _check_awaited(names: list[str], loop: Round, *, is_limit: bool) -> None:
    """A loop may wait for a flag or a verdict that it sets. Both sides of a limit must be there after one round."""
    for name in names:
        if not loop.may_set(name):
            raise ScriptFailed(f"`{name}` is not set, and nothing in this loop sets it. Set it before the loop.")
        if is_limit and not loop.is_first:
            raise ScriptFailed(f"`{name}` is not set after a round of this loop. Set it before the loop.")


def _passes_for_empty(path: Name, variables: Variables) -> bool:
    """Whether an unset path counts as "". A variable does unless its step failed, as does a field of a text answer."""
    if len(path.parts) == 1 or path.parts[0] in variables.live:
        return not variables.was_missed(path.text)
    whole = variables.find(path.parts[0])
    return isinstance(whole, str) and not whole.lstrip().startswith(("{", "[", "```"))


def is_ok(value: Any) -> bool:
    return isinstance(value, TaskResult) and value["outcome"] == "ok"


def _variable_in(condition: Condition, variables: Variables) -> Name | None:
    if (word := condition.word) is None:
        return None
    is_known = word.text in variables.own or variables.find(word.text) is not UNSET
    return word if is_known or condition.operator in ORDERS or len(word.parts) > 1 else None


def _literal(operand: Text | Number | Name | None) -> tuple[str, Any]:
    """A literal as it is written, and its value."""
    if isinstance(operand, Name):
        return operand.text, FLAGS.get(operand.text.lower(), operand.text)
    if isinstance(operand, Number):
        return operand.digits, Decimal(operand.digits)
    return (f'"{operand.value:.80}"', operand.value) if operand else ("", None)


def _equal(left_name: str, left: Any, right_name: str, right: Any, variables: Variables, *, has_variable: bool) -> bool:
    """Invoice "2030.10" is not "2030.1", but the amount is. Where the sides could be either, the run fails."""
    if isinstance(right, bool) or (isinstance(left, bool) and as_flag(right) is not None):
        return _flag(left_name, left) == _flag(right_name, right)
    if isinstance(left, TaskResult) and isinstance(right, str) and right in (left["outcome"], left.get("value")):
        raise _unusable(left_name, left, "a task's whole result", "")
    if is_number(left) or is_number(right):
        text = left if isinstance(left, str) else right if isinstance(right, str) else None
        if (text and _WORDS.fullmatch(text)) or _number(left_name, left) != _number(right_name, right):
            return False
        written = next((side.text for side in (left, right) if isinstance(side, Digits)), text)
        if text is None or written == text.strip() or _WHOLE.fullmatch(text.strip()):
            return True
    else:
        if variables.printed(left) == variables.printed(right):
            return True
        one, other = variables.parsed(left), variables.parsed(right)  # `call` gives a map as its text
        if one == other or not has_variable:
            return bool(one == other)
        if codec.map_leaves(one, _as_amount) != codec.map_leaves(other, _as_amount):
            return False
    raise ScriptFailed(
        f"`{left_name}` is {codec.preview(variables.printed(left))} and `{right_name}` is "
        f"{codec.preview(variables.printed(right))}: the same amount, but not the same text. Compare amounts with "
        f'`<=` and `>=`. Compare ids with a mark before each, as after `set id = "#{{{left_name}}}"`.'
    )


def _as_amount(value: Any) -> Any:
    """A number for a text that may be one, such as a Decimal from a task."""
    number = None if isinstance(value, str) and _ONLY_AN_ID.match(value) else as_number(value)
    return value if number is None else number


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
