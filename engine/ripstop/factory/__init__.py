"""Agents made from a description, and kept in the journal."""

WORKFLOW = "ripstop:agent"  # runs every stored agent
