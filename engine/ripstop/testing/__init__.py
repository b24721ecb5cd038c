"""Help for testing agents without a real model."""

from ripstop.testing.scripted_model import ScriptedModel, call, calls, http_error, say, tool_results

__all__ = ["ScriptedModel", "call", "calls", "http_error", "say", "tool_results"]
