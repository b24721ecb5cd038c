"""Turns a script's declarations into agents, budgets and tools. Checking them loads none of those."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ripstop.loom.declarations.checking import problems as problems
from ripstop.loom.declarations.tables import BUILT_INS as BUILT_INS
from ripstop.loom.declarations.tables import settings_of as settings_of

if TYPE_CHECKING:
    from ripstop.loom.declarations.steps import Cast as Cast
    from ripstop.loom.declarations.steps import Stage as Stage


def __getattr__(name: str) -> Any:
    if name not in ("Cast", "Stage"):
        raise AttributeError(f"module 'ripstop.loom.declarations' has no attribute {name!r}")
    return getattr(import_module("ripstop.loom.declarations.steps"), name)
