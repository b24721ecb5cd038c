"""Implements the Protocols in `ripstop.kernel.stores`. Each is found by name, so there is no list to add to."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ripstop.journal.db.transactions import Journal
from ripstop.journal.records import Claim

_HOMES = {"Identity": f"{__name__}.identity", "Examples": "ripstop.factory.examples"}


def open_store(journal: Journal, claim: Claim, protocol: Callable[..., Any]) -> Any:
    """The class here with the module's name and the name of `protocol`, made for one attempt at a step."""
    package = protocol.__module__.rpartition(".")[0]
    module = import_module(_HOMES.get(protocol.__name__, f"{package}.store"))
    return getattr(module, protocol.__name__)(journal, claim)
