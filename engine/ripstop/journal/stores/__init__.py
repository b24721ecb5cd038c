"""Implements the Protocols in `ripstop.kernel.stores`. Each is found by name, so there is no list to add to."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ripstop.journal.records import Claim
from ripstop.journal.transactions import Journal


def open_store(journal: Journal, claim: Claim, protocol: Callable[..., Any]) -> Any:
    """The class here with the module's name and the name of `protocol`, made for one attempt at a step."""
    module = import_module(f"{__name__}.{protocol.__module__.rpartition('.')[2]}")
    return getattr(module, protocol.__name__)(journal, claim)
