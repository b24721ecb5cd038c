"""Checks on the text that an agent reads and writes."""

from dataclasses import dataclass
from typing import Literal

from ripstop.errors import UsageError, suggestion
from ripstop.guards.pii import Span, find_pii

__all__ = ["Guard", "Span", "find_pii"]
_ACTIONS = {"pii": ("mask", "block", "warn"), "bias": ("block", "warn")}


@dataclass(frozen=True)
class Guard:
    """`None` turns a check off. Bias is found by rules, or by `bias_model` as a judge if one is named."""

    pii: Literal["mask", "block", "warn"] | None = None
    bias: Literal["block", "warn"] | None = None
    bias_model: str | None = None

    def __post_init__(self) -> None:
        for option, known in _ACTIONS.items():
            if (given := getattr(self, option)) is None:
                continue
            action = str(given).strip().lower()
            if action not in known:
                raise UsageError(f"Guard has no {option}={given!r}. {suggestion(action, known)}")
            object.__setattr__(self, option, action)
        if self.bias_model is None:
            return
        if isinstance(self.bias_model, str):
            object.__setattr__(self, "bias_model", self.bias_model.strip())
        if not self.bias_model:
            raise UsageError("Guard's bias_model= is empty. Name a model, or leave it out to use the rules.")
        if self.bias is None:
            raise UsageError("Guard's bias_model= does nothing alone. Add bias='warn' or bias='block'.")
