"""Refuses an amount such as "1.200" where a person types it. Later it cannot be told from a Decimal's text."""

from collections import defaultdict
from collections.abc import Iterator

from pydantic import PydanticUserError

from ripstop.base.typed.scalars import refuse_two_amounts
from ripstop.base.typed.schemas import alternatives_of, is_decimal
from ripstop.errors import InvalidValue
from ripstop.kernel.values.digits import Digits
from ripstop.kernel.workflows import Registry
from ripstop.loom.anatomy import all_statements
from ripstop.loom.declarations.named_tool import find_step
from ripstop.loom.running.conditions import ORDERS
from ripstop.loom.running.values import follow, structured
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import PLACEHOLDER, Name, Number, Text, Value


def refuse_unclear(script: Script, registry: Registry, name: str, typed: str) -> None:
    """Raises InvalidValue if the script uses this variable, or a field of it, as a number, and it could be two."""
    for path in sorted(_number_paths(script, registry)):
        root, *fields = path.split(".")
        value = follow(typed, fields, structured) if root == name else None
        # Pasted JSON is full of floats such as 3.141. No program writes one as 3.140.
        if isinstance(value, str) or (isinstance(value, Digits) and value.text.endswith("0")):
            refuse_two_amounts(str(value), path)


def _number_paths(script: Script, registry: Registry) -> set[str]:
    """The paths that are used as numbers, and those that `set` or `call` copies into them."""
    sources, pending = defaultdict[str, list[str]](list), list[str]()
    for statement in all_statements(script):
        pending += _used_as_numbers(statement, registry)
        if isinstance(statement, tree.Set):
            sources[statement.name.text] += _copied(statement.value)
        elif isinstance(statement, tree.Call):
            for argument in statement.arguments:
                sources[argument.name.text] += _copied(argument.value)
    found = set[str]()
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            root, dot, fields = path.partition(".")
            # A path never grows, or `set node = node.next` would give no end of them.
            pending += [source + dot + fields for source in sources[root] if not (dot and "." in source)]
    return found


def _used_as_numbers(statement: tree.Statement, registry: Registry) -> Iterator[str]:
    if isinstance(statement, tree.Alt | tree.Loop):
        condition = statement.condition if isinstance(statement, tree.Alt) else statement.until
        if condition.operator in ORDERS or isinstance(condition.value, Number):
            yield from (side.text for side in (condition.path, condition.word) if side)
    elif isinstance(statement, tree.Run) and (step := find_step(registry, statement.name.text)):
        for argument in statement.arguments:
            try:
                schema = step.code.signature.edit_schema([argument.name.text])
            except (InvalidValue, PydanticUserError):  # an unknown name, or a type with no schema
                continue
            branches = alternatives_of(schema["properties"][argument.name.text], schema)
            if any(is_decimal(branch) or branch.get("type") in ("number", "integer") for branch in branches):
                yield from _copied(argument.value)


def _copied(value: Value) -> list[str]:
    """The path, if the value is nothing but that."""
    if isinstance(value, Text) and (found := PLACEHOLDER.fullmatch(value.value)):
        return [found[1]]
    return [value.text] if isinstance(value, Name) else []
