"""Traces, and the context of log records."""
