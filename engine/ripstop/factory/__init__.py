"""Agents made from a description, and kept in the journal."""
