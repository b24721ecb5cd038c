"""Tests workflows and agents with no services, no real model and no waiting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ripstop.testing.crashes import crash_everywhere
    from ripstop.testing.harness import Harness
    from ripstop.testing.scripted_decisions import Unscripted, answer, approve, expire, reject
    from ripstop.testing.scripted_model import (
        ScriptedModel,
        broken_off,
        call,
        calls,
        http_error,
        say,
        too_long,
        tool_results,
        without_usage,
    )

__all__ = [
    "Harness",
    "ScriptedModel",
    "Unscripted",
    "answer",
    "approve",
    "broken_off",
    "call",
    "calls",
    "crash_everywhere",
    "expire",
    "http_error",
    "reject",
    "say",
    "too_long",
    "tool_results",
    "without_usage",
]

# Imported on first use: pytest loads this package at every start, for the plugin.
_LAZY = {
    "Harness": "harness",
    "crash_everywhere": "crashes",
    **dict.fromkeys(["Unscripted", "answer", "approve", "expire", "reject"], "scripted_decisions"),
    **dict.fromkeys(["ScriptedModel", "call", "calls", "http_error", "say", "tool_results"], "scripted_model"),
    **dict.fromkeys(["broken_off", "too_long", "without_usage"], "scripted_model"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ripstop.testing' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
