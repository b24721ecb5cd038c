"""Runs golden cases against workflows and agents, with no real effects."""
