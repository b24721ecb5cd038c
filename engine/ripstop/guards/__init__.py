"""Checks on the text that an agent reads and writes."""

from ripstop.guards.guard import Guard
from ripstop.guards.pii import Span, find_pii

__all__ = ["Guard", "Span", "find_pii"]
