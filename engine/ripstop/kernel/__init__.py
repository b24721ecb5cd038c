"""Definitions and deterministic replay. Pure: no I/O, clock or threads."""
