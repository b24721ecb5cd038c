"""Which model to use, and whether this process can reach it."""

import functools
import os
import threading
from typing import Any

from ripstop.errors import UsageError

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


def choose_model(named: str | None, agent: str) -> str:
    """The model that an agent names, or else RIPSTOP_MODEL."""
    if model := (named or "").strip() or os.environ.get("RIPSTOP_MODEL", "").strip():
        return model
    raise UsageError(f'Agent {agent} has no model. Give it model="openai/gpt-5" or the like, or set RIPSTOP_MODEL.')


def check_access(model: str) -> None:
    """Refuse an unknown provider or a missing key now: in a call, a missing key can look like a passing outage."""
    litellm = load_litellm()
    try:
        provider = litellm.get_llm_provider(model)[1]
    except litellm.BadRequestError:
        raise UsageError(f'Model {model!r} names no known provider. Write provider/model, as "openai/gpt-5".') from None
    if provider.startswith("azure") or litellm.api_key:  # these have credentials that no variable shows
        return
    if keys := [name for name in litellm.validate_environment(model)["missing_keys"] if name.endswith("_API_KEY")]:
        raise UsageError(f"Model {model} needs an API key. Set {' or '.join(keys)}.")
