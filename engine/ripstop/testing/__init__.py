"""Tests workflows and agents with no services, no real model and no waiting."""

from typing import TYPE_CHECKING

from ripstop.base.lazy import exports as _exports

if TYPE_CHECKING:
    from ripstop.testing.crashes import crash_everywhere as crash_everywhere
    from ripstop.testing.harness import Harness as Harness
    from ripstop.testing.scripted_decisions import Unscripted as Unscripted
    from ripstop.testing.scripted_decisions import answer as answer
    from ripstop.testing.scripted_decisions import approve as approve
    from ripstop.testing.scripted_decisions import expire as expire
    from ripstop.testing.scripted_decisions import reject as reject
    from ripstop.testing.scripted_model import ScriptedModel as ScriptedModel
    from ripstop.testing.scripted_model import broken_off as broken_off
    from ripstop.testing.scripted_model import call as call
    from ripstop.testing.scripted_model import calls as calls
    from ripstop.testing.scripted_model import http_error as http_error
    from ripstop.testing.scripted_model import say as say
    from ripstop.testing.scripted_model import too_long as too_long
    from ripstop.testing.scripted_model import tool_results as tool_results
    from ripstop.testing.scripted_model import without_usage as without_usage
    from ripstop.testing.scripted_signals import send as send
else:  # imported on first use, since pytest loads this package at every start, for the plugin
    _NAMES = {
        ".crashes": "crash_everywhere",
        ".harness": "Harness",
        ".scripted_decisions": "Unscripted answer approve expire reject",
        ".scripted_model": """ScriptedModel broken_off call calls http_error say too_long tool_results without_usage""",
        ".scripted_signals": "send",
    }
    __all__, __getattr__ = _exports(__name__, _NAMES)
