"""A script's `provider` as a gateway, and the models that it names."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ripstop.errors import UsageError
from ripstop.loom.declarations.options import REFERENCE, Settings
from ripstop.loom.declarations.tables import settings_of
from ripstop.loom.script import Script

if TYPE_CHECKING:
    from ripstop.models.gateways import Gateway
    from ripstop.models.providers import ModelInfo


def gateway_of(name: str, settings: Settings, look_up: Callable[[str], str]) -> "Gateway":
    from ripstop.models.gateways import parse_gateway

    fields = dict(settings)
    kind, url, key = fields.pop("use"), fields.get("base_url"), fields.pop("api_key", None)
    if kind == "openai_compatible" and not url:
        raise UsageError(f"provider {name} needs base_url=, the address of the server.")
    if kind in ("anthropic", "gemini") and url:
        raise UsageError(f"base_url= of {name} must be a server on OpenAI's format. Write `use: openai_compatible`.")
    if url:
        url = look_up(url) if REFERENCE.fullmatch(url) else url
        fields["base_url"] = url.rstrip("/").removesuffix("/v1") + "/v1" if kind == "ollama" else url
    gateway = parse_gateway(name, fields)
    if key and key.startswith("secret."):
        gateway["api_key_secret"] = key
    elif key:
        gateway["api_key_env"] = key.removeprefix("env.")
    return gateway


def describe_model(script: Script, model: str) -> "ModelInfo":
    """Describe a model whose name may begin with one of the script's providers. Runs in a step."""
    from ripstop.models.providers import describe
    from ripstop.tools.builtin.options import look_up

    prefix, _, name = model.partition("/")
    if prefix not in script.providers:
        return describe(model)
    settings = settings_of(script.providers[prefix])
    gateway = gateway_of(prefix, settings, look_up)
    name = name or gateway.get("default_model", "")
    return describe(model if "base_url" in gateway or not name else f"{settings['use']}/{name}", gateway)
