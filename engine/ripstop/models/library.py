"""Imports LiteLLM late, once and quietly."""

import functools
import os
import threading
from typing import Any

# Without these, LiteLLM loads .env, and fetches files on import and at a provider's first call.
_QUIET = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
_importing = threading.Lock()


def load_litellm() -> Any:
    """The LiteLLM module. Importing it takes seconds, so only a process that calls a model pays."""
    with _importing:
        for name, value in _QUIET.items():  # each time, since a test may have put the environment back as it was
            os.environ.setdefault(name, value)
        return _import_litellm()


@functools.cache
def _import_litellm() -> Any:
    import litellm

    litellm.suppress_debug_info = True  # it prints to standard output
    return litellm
