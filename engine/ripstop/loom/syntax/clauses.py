"""The clauses of a statement, rung, ladder or decision: which are allowed, and that none is written twice."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ripstop.loom.syntax.lexer import Token
from ripstop.loom.syntax.unsupported import Skipped
from ripstop.loom.syntax.values import Number

_ATTEMPTS = ("retry", "backoff", "timeout", "on_failure")
_TAKES = {
    "delegate": ("destination", "expecting", "caps", *_ATTEMPTS),
    "run": ("destination", "model", "approve", "on_declined", *_ATTEMPTS),
    "use": ("destination", "approve", "on_declined", *_ATTEMPTS),
    "broadcast": ("destination", "caps"),
    "call": ("destination",),
    "human_prompt": ("destination",),
    "decide": ("destination",),
    "loop": ("max", "caps", "on_exhausted"),
    "for": ("max", "caps", "on_exhausted", "on_too_many"),
    "guardrail": ("on_violation",),
    "handoff": (),
    "parallel": (),
}
_WRITTEN = {"destination": "->", "caps": "budget"}
_REPEATABLE = ("caps", "rules", "rungs", "mistakes", "remember")


class Clause(NamedTuple):
    """`field` is the attribute of the node that takes `value`. A field that may repeat has a tuple as its value."""

    keyword: Token
    field: str
    value: Any


def gather(parts: Iterable[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    repeated: dict[str, list[Any]] = {}
    for part in parts:
        if not isinstance(part, Clause):
            continue
        if part.field in _REPEATABLE:
            repeated.setdefault(part.field, []).extend(part.value)
        elif part.field in fields:
            part.keyword.source.report(part.keyword, f"`{part.keyword.text}` is written twice here. Keep one.")
        else:
            fields[part.field] = part.value
    return fields | {field: tuple(values) for field, values in repeated.items()}


def of_statement(keyword: Token, clauses: list[Clause | Skipped]) -> dict[str, Any]:
    allowed = []
    for clause in clauses:
        if isinstance(clause, Skipped):
            continue
        if clause.field in _TAKES.get(keyword.text, ()):
            allowed.append(clause)
        else:
            statement = "for each" if keyword.text == "for" else keyword.text
            keyword.source.report(clause.keyword, f"`{statement}` takes no `{clause.keyword.text}`.")
    return gather(allowed)


def not_taken(words: Sequence[str]) -> set[str]:
    """The keywords of the clauses that the last statement among the words does not take."""
    taken = next((_TAKES[word] for word in reversed(words) if word in _TAKES), None)
    if taken is None:
        return set()
    return {_WRITTEN.get(field, field) for fields in _TAKES.values() for field in fields if field not in taken}


def whole_number(keyword: Token, number: Number) -> int:
    least = 1 if keyword.text == "max" else 0
    if number.unit or number.value != int(number.value) or number.value < least:
        keyword.source.report(number, f"`{keyword.text}` takes a whole number, {least} or more.")
        return least
    return int(number.value)


def seconds(keyword: Token, number: Number) -> float | None:
    if number.seconds is None or number.seconds < 0:
        keyword.source.report(number, f"`{keyword.text}` takes a length of time, such as 500ms, 30s, 5m, 2h or 1d.")
        return None
    return number.seconds
