"""Checks on the text that an agent reads and writes."""

from ripstop.guards.guard import Guard
from ripstop.guards.pii import find_pii
from ripstop.guards.spans import Span

__all__ = ["Guard", "Span", "find_pii"]
