"""Defaults that a factory draws, such as an id or the time, which a replay must not draw again."""

from typing import Any

from pydantic import BaseModel

from ripstop.errors import InvalidValue
from ripstop.kernel.values import objects
from ripstop.kernel.values.declared import Declared
from ripstop.kernel.values.trees import Tree, Writer, drawn_fields


def adds_to(plain: Any, validated: Any) -> bool:
    """Whether validation has filled in a member that the JSON lacks."""
    if isinstance(plain, dict) and isinstance(validated, dict):
        return any(adds_to(plain[name], item) if name in plain else bool(item) for name, item in validated.items())
    return isinstance(plain, list) and isinstance(validated, list) and any(map(adds_to, plain, validated))


def tree_of(given: dict[str, Any]) -> Tree:
    """The tree of arguments as the workflow gave them. The workflow never sees what validation draws later."""
    return Writer(Declared()).write(dict(sorted(given.items())))


def inherit(edited: Any, plain: Any, replaced: Any, where: str) -> None:
    """Where an edit leaves a field to a factory, keep what that field was in the value that it `replaced`."""
    # An item's place in a list does not say which one it was, and one payee must not get another's id.
    members, was = objects.members(edited), {} if isinstance(replaced, list | tuple) else objects.members(replaced)
    if objects.is_object(type(edited)):
        written = plain if isinstance(plain, dict) and not isinstance(edited, BaseModel) else {}
        for name in (each for each in drawn_fields(edited) if each not in written):
            if type(replaced) is not type(edited):
                raise InvalidValue(f"{where}.{name} would be drawn anew for each attempt. Give it in the edit")
            _set(edited, name, was[name])
    given = objects.members(plain)
    for name, member in members.items():
        inherit(member, given.get(name), was.get(name), f"{where}.{name}")


def adopt(value: Any, first: Any) -> None:
    """Give the objects in `value`, which a replay has just made, what they drew the `first` time."""
    if objects.is_object(type(value)) and type(first) is type(value):
        was = objects.take_apart(first).fields
        for name in drawn_fields(value):
            _set(value, name, was[name])
    members, firsts = objects.members(value), objects.members(first)
    for name, member in members.items():
        if name in firsts:
            adopt(member, firsts[name])


def _set(value: Any, name: str, item: Any) -> None:
    """Set a field, even in a frozen object, without marking it as set."""
    if isinstance(value, BaseModel):
        value.__dict__[name] = item
    else:
        object.__setattr__(value, name, item)
