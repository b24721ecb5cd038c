"""The parameters and types of whatever can be called: a function, a partial or an object."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from ripstop.errors import UsageError


def definition_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that has the annotations and the docstring."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
        return function
    return type(function).__call__


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without what a partial has bound. That is often a client or a key, which no caller may replace or see."""
    bound = bound_in(function)
    if isinstance(function, partial):
        function = partial(function.func, *function.args, **function.keywords)  # update_wrapper hides what is bound
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise UsageError(f"The parameters of {_shown(function)} cannot be read. Call it from a def.") from None
    return [each for each in parameters if each.name not in bound or each.kind is each.VAR_KEYWORD]


def bound_in(function: Callable[..., Any]) -> set[str]:
    return set(function.keywords) | bound_in(function.func) if isinstance(function, partial) else set()


def hints_of(function: Callable[..., Any]) -> dict[str, Any]:
    return get_type_hints(definition_of(function), include_extras=True)


def name_of(function: Callable[..., Any], decorator: str) -> str:
    if (name := getattr(function, "__name__", None)) is None:
        raise UsageError(f'There is no name for {_shown(function)}. Give it one: app.{decorator}(name="...")(...)')
    return str(name)


def _shown(function: Callable[..., Any]) -> str:
    """Not its repr, which has what a partial has bound or an object holds."""
    return f"this use of {getattr(definition_of(function), '__qualname__', 'a callable')}"
