"""Lets a test send every request elsewhere, whatever model it names."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol


class Override(Protocol):
    default_model: str  # for an agent that names none
    prices: tuple[str, str] | None  # per input and output token, in place of each model's own

    def destination(self, model: str) -> dict[str, Any]:
        """LiteLLM's arguments that say where a request meant for `model` goes."""


current_override: ContextVar[Override | None] = ContextVar("model_override", default=None)
only_model: ContextVar[str | None] = ContextVar("only_model", default=None)  # replaces every model that an agent names


@contextmanager
def overriding(override: Override) -> Iterator[None]:
    """Applies to this thread or task only, so real workers in the same process keep their models."""
    token = current_override.set(override)
    try:
        yield
    finally:
        current_override.reset(token)
