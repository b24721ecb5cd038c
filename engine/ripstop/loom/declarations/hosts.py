"""Finds the app's own steps, which a script names in its own style."""

from typing import Any

from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.loom.anatomy import spelling


def host_steps(registry: Registry) -> list[str]:
    """The names of those that the app defines. ripstop's own have a colon."""
    return [name for name in registry.steps if ":" not in name]


def find_step(registry: Registry, name: str) -> Step[..., Any] | None:
    """`ValidateScript` finds `validate_script`, unless a step has that very name."""
    alike = [each for each in host_steps(registry) if spelling(each) == spelling(name)]
    return registry.steps[name if name in alike else min(alike)] if alike else None
