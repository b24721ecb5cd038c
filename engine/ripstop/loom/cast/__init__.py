"""Turns a script's declarations into agents, budgets and tools. Checking them loads none of those."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ripstop.loom.cast.checking import problems as problems
from ripstop.loom.cast.tables import BUILT_INS as BUILT_INS
from ripstop.loom.cast.tables import settings_of as settings_of

if TYPE_CHECKING:
    from ripstop.loom.cast.stage import Cast as Cast
    from ripstop.loom.cast.stage import Stage as Stage


def __getattr__(name: str) -> Any:
    if name not in ("Cast", "Stage"):
        raise AttributeError(f"module 'ripstop.loom.cast' has no attribute {name!r}")
    return getattr(import_module("ripstop.loom.cast.stage"), name)
