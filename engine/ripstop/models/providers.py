"""Which model a name means, what it costs, and whether this process can reach it."""

import os
import re
from contextlib import suppress
from typing import Any, TypedDict, cast

from ripstop.errors import UsageError
from ripstop.models.gateways import Defaults, Gateway, gateway_key, load_gateways
from ripstop.models.library import load_litellm
from ripstop.models.override import current_override
from ripstop.models.prices import highest_prices

OLLAMA = "ollama_chat"  # LiteLLM's plain `ollama` imitates tool calls in the prompt; this one uses Ollama's own
_LOCAL = {OLLAMA, "llamafile", "lm_studio", "docker_model_runner"}

# The first match wins. Only Ollama writes name:tag, and only it joins a family and its version (llama3).
_BARE_NAMES = {
    r"[a-z][\w.-]*:[a-z0-9][\w.-]*[a-z][\w.-]*|(llama|qwen|gemma|phi|granite)\d[\w.-]*": OLLAMA,
    r"gemini-.+": "gemini",
    r"claude-[^@]+": "anthropic",
    r"(gpt-(?!oss)|chatgpt-|o\d\b).*": "openai",
}


class ModelInfo(TypedDict):
    """A model as a run records it once and uses it to the end. It is all that `complete` needs, and holds no secret."""

    model: str  # provider/name
    provider: str  # LiteLLM's name for it, or the id of a gateway with its own address
    input_usd: str | None  # the most that a token can cost; None for a model with no known price
    output_usd: str | None
    context_tokens: int | None
    max_output_tokens: int | None
    defaults: Defaults
    gateway: Gateway | None


def choose_model(named: str | None, agent: str) -> str:
    """The model that an agent names, or else RIPSTOP_MODEL."""
    if model := (named or "").strip() or os.environ.get("RIPSTOP_MODEL", "").strip():
        return model
    if override := current_override.get():
        return override.default_model
    raise UsageError(f'Agent {agent} has no model. Give it model="openai/gpt-5" or the like, or set RIPSTOP_MODEL.')


def describe(model: str, gateway: Gateway | None = None) -> ModelInfo:
    """Resolve a name, or raise UsageError if this process cannot use it. Reads files, so it belongs in a step.

    With `gateway`, providers.json is not read, and `model` is a name at that gateway, `id/name`, `id` or empty.
    """
    model = model.strip()
    if not (override := current_override.get()):
        info = _resolve(model, gateway)
        destination(info)
        return info
    info = _unlisted(model, model.partition("/")[0])
    with suppress(UsageError):  # a test needs neither the deployment's gateways nor its keys
        info = _resolve(model, gateway)
    if override.prices:
        info["input_usd"], info["output_usd"] = override.prices
    return info


def destination(info: ModelInfo) -> dict[str, Any]:
    """LiteLLM's arguments that say where a request goes. They may hold a key, so they are never recorded."""
    if override := current_override.get():
        return override.destination(info["model"])
    model, gateway = info["model"], info["gateway"]
    key = gateway_key(gateway) if gateway else None
    if gateway and (base_url := gateway.get("base_url")):
        return {"model": f"openai/{model.partition('/')[2]}", "api_base": base_url, "api_key": key}
    if key:
        return {"model": model, "api_key": key}
    litellm = load_litellm()
    if not (info["provider"].startswith("azure") or litellm.api_key):  # these have credentials that no variable shows
        missing = litellm.validate_environment(model)["missing_keys"]
        if keys := [name for name in missing if name.endswith("_API_KEY")]:
            raise UsageError(f"Model {model} needs an API key. Set {' or '.join(keys)}.")
    return {"model": model}


def listing(model: str) -> dict[str, Any]:
    """What LiteLLM's bundled list says of provider/name. Its `get_model_info` would ask some providers' servers."""
    listings = load_litellm().model_cost
    provider, _, name = model.partition("/")
    if name.startswith("ft:"):
        name = ":".join(name.split(":")[:2])  # a fine-tuned model is priced by its base
    found: dict[str, Any] = listings.get(name, {})
    return listings.get(model) or (found if found.get("litellm_provider", "").startswith(provider) else {})


def _resolve(model: str, gateway: Gateway | None) -> ModelInfo:
    prefix, _, name = model.partition("/")
    gateway = gateway or load_gateways().get(prefix.lower())
    if not gateway:
        return _listed(model)
    id = gateway["id"]
    name = (name if prefix.lower() == id.lower() else model) or gateway.get("default_model", "")
    if not name:
        raise UsageError(f'Gateway {id} has no default-model. Add one, or write the model as "{id}/NAME".')
    if gateway.get("base_url"):
        info = _unlisted(f"{id}/{name}", id)
    else:
        info = _listed(f"{id}/{name}" if id.lower() in load_litellm().provider_list else name)
    declared: Any = {field: value for field, value in gateway.items() if field in info}  # prices, limits and defaults
    return cast(ModelInfo, info | declared | {"gateway": gateway})


def _listed(model: str) -> ModelInfo:
    provider, name = _split(model)
    info = _unlisted(f"{provider}/{name}", provider)
    if provider in _LOCAL:
        if not name.endswith("cloud"):  # Ollama passes these on to its paid service
            info["input_usd"] = info["output_usd"] = "0"
        return info
    found = listing(info["model"])
    info["input_usd"], info["output_usd"] = highest_prices(found)
    info["context_tokens"] = int(found.get("max_input_tokens") or 0) or None
    info["max_output_tokens"] = int(found.get("max_output_tokens") or 0) or None
    return info


def _unlisted(model: str, provider: str) -> ModelInfo:
    return ModelInfo(
        model=model,
        provider=provider,
        input_usd=None,
        output_usd=None,
        context_tokens=None,
        max_output_tokens=None,
        defaults={},
        gateway=None,
    )


def _split(model: str) -> tuple[str, str]:
    litellm = load_litellm()
    prefix, _, name = model.partition("/")
    if (provider := prefix.lower()) in litellm.provider_list:
        if not name:
            raise UsageError(f'Model {model!r} names only a provider. Write "{provider}/NAME".')
        return OLLAMA if provider == "ollama" else provider, name
    if not name:
        for pattern, provider in _BARE_NAMES.items():
            if re.fullmatch(pattern, model[:200].lower()):
                return provider, model.lower()
    try:
        name, provider = litellm.get_llm_provider(model)[:2]
    except litellm.BadRequestError:
        raise UsageError(
            f"Model {model!r:.200} names no known provider, and no gateway in providers.json. "
            'Write provider/model, as "openai/gpt-5".'
        ) from None
    return provider, name
