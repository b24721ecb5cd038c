"""Reshapes what goes into an agent and what comes out, with a function or a jq filter."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

from ripstop.errors import UsageError

__all__ = ["as_function"]


def as_function(given: str | Callable[[Any], Any], what: str) -> Callable[[Any], Any]:
    """A function as it is, or a jq filter as a function. `what` names the option in errors."""
    if isinstance(given, str):
        from ripstop.transforms.jq_filter import JqFilter

        return JqFilter(given, what)
    if iscoroutinefunction(given):
        raise UsageError(f"{what} is an async function. Write it with a plain def.")
    if not callable(given):
        raise UsageError(f"{what} is of type {type(given).__name__}. Give a jq filter as text, or a function.")
    return given
