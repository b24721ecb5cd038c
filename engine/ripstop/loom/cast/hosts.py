"""Finds the app's own steps, which a script names in its own style."""

import re
from collections.abc import Container
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ripstop.kernel.steps import Step
    from ripstop.kernel.workflows import Registry

_NEXT_WORD = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|-")


def spelling_in(known: Container[str], name: str) -> str | None:
    """`name` as `known` has it: as written, as `validate_script` or as `ValidateScript`."""
    snake = _NEXT_WORD.sub("_", name).lower()
    spellings = (name, snake, "".join(map(str.capitalize, snake.split("_"))))
    return next((each for each in spellings if each in known), None)


def find_step(registry: "Registry", name: str) -> "Step[..., Any] | None":
    return registry.steps.get(spelling_in(registry.steps, name) or name)
