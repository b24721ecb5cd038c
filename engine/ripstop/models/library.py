"""Imports LiteLLM late, once and quietly."""

import functools
import os
import threading
from typing import Any

# Without these, importing LiteLLM fetches files and loads .env.
_QUIET_IMPORT = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
_importing = threading.Lock()


def load_litellm() -> Any:
    """The LiteLLM module. Importing it takes seconds, so only a process that calls a model pays."""
    with _importing:
        return _import_litellm()


@functools.cache
def _import_litellm() -> Any:
    for name, value in _QUIET_IMPORT.items():
        os.environ.setdefault(name, value)
    import litellm

    litellm.suppress_debug_info = True  # it prints to standard output
    return litellm
