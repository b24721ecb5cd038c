"""Defaults that a factory draws, such as an id or the time, which a replay must not draw again."""

from typing import Any

from pydantic import BaseModel

from ripstop.kernel.values import objects
from ripstop.kernel.values.declared import Declared
from ripstop.kernel.values.trees import Tree, Writer, drawn_fields


def adds_to(plain: Any, validated: Any) -> bool:
    """Whether validation has filled in a member that the JSON lacks."""
    if isinstance(plain, dict) and isinstance(validated, dict):
        return any(adds_to(plain[name], item) if name in plain else bool(item) for name, item in validated.items())
    return isinstance(plain, list) and isinstance(validated, list) and any(map(adds_to, plain, validated))


def tree_of(given: dict[str, Any]) -> Tree:
    """Of arguments as the workflow gave them. What validation draws later, the workflow never sees."""
    return Writer(Declared()).write(dict(sorted(given.items())))


def adopt(value: Any, first: Any) -> None:
    """Give the objects in `value`, which a replay has just made, what they drew the `first` time."""
    if objects.is_object(type(value)) and type(first) is type(value):
        was = objects.take_apart(first).fields
        for name in drawn_fields(value):
            if isinstance(value, BaseModel):
                value.__dict__[name] = was[name]
            else:
                object.__setattr__(value, name, was[name])
    members, firsts = objects.members(value), objects.members(first)
    for name, member in members.items():
        if name in firsts:
            adopt(member, firsts[name])
