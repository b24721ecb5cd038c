"""Replaces a step's functions, and tells ripstop's own steps from those that have effects."""

import copy
from collections.abc import Callable
from typing import Any

from ripstop.kernel.steps import Step

_JOURNAL_ONLY = ("ripstop.agents.", "ripstop.autonomy.")


def is_journal_only(step: Step[..., Any]) -> bool:
    """Whether it is one of ripstop's own steps, which change nothing but the journal."""
    return (getattr(step.code.function, "__module__", None) or "").startswith(_JOURNAL_ONLY)


def with_functions(
    step: Step[..., Any], function: Callable[..., Any], reconciler: Callable[..., Any] | None
) -> Step[..., Any]:
    """A copy that keeps the step's signature and options."""
    changed = copy.copy(step)
    changed.code = code = copy.copy(step.code)
    code.signature, code.function, code.reconciler = step.code.signature, function, reconciler
    return changed
