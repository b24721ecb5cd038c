"""Named gateways: servers on OpenAI's wire format, with their own key, prices and defaults."""

import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Required, TypedDict

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, ValidationError

from ripstop.base.credentials import Secret
from ripstop.base.typed import json_files
from ripstop.errors import NotDone, UsageError, suggestion
from ripstop.models.prices import per_token

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


class Defaults(TypedDict, total=False):
    """For the options that an agent leaves out."""

    max_tokens: int
    max_turns: int
    history_window: int  # in messages


class Gateway(TypedDict, total=False):
    """Goes into the journal, so it holds the name of the key's variable and never the key."""

    id: Required[str]
    base_url: str  # without one, the model's own provider is called
    api_key_env: str
    api_key_secret: str  # a script's `secret.NAME`
    default_model: str
    input_usd: str  # per token
    output_usd: str
    context_tokens: int
    max_output_tokens: int
    defaults: Defaults


_Count = Annotated[int, Field(gt=0)]
_Price = Annotated[Decimal, Field(ge=0, max_digits=24)]


class _Entry(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    description: str | None = None
    base_url: HttpUrl | None = None
    api_key_env: str | None = None
    default_model: str | None = None
    max_tokens: _Count | None = None
    max_iterations: _Count | None = None
    history_window: Annotated[int, Field(ge=0)] | None = None
    input_usd_per_million: _Price | None = None
    output_usd_per_million: _Price | None = None
    context_tokens: _Count | None = None
    max_output_tokens: _Count | None = None


_FIELDS = {name.replace("_", ""): name for name in _Entry.model_fields}


def load_gateways() -> dict[str, Gateway]:
    """The gateways in RIPSTOP_PROVIDERS, or else in ./providers.json, by their ids in lower case."""
    named = os.environ.get("RIPSTOP_PROVIDERS", "").strip()
    path = Path(named or "providers.json").expanduser()
    if not named and not path.exists():
        return {}
    try:
        gateways = [parse_gateway(id, fields) for id, fields in _read(path).items()]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return {gateway["id"].lower(): gateway for gateway in gateways}


def parse_gateway(id: str, fields: Any) -> Gateway:
    """Check one entry, spelled as in the file. No error repeats a value, since it may be a misplaced key."""
    if not id.strip() or "/" in id:
        raise UsageError(f"A gateway's id must be a name without a slash, not {id!r:.80}.")
    entry = _entry(id, fields)
    url = entry.base_url
    if url and (url.username or url.password or url.query):
        raise UsageError(f"base-url of gateway {id} has a login or a query. Name the key's variable in api-key-env.")
    if entry.api_key_env and not _VARIABLE.fullmatch(entry.api_key_env) and entry.api_key_env not in os.environ:
        raise UsageError(f"api-key-env of gateway {id} must be the name of a variable, such as MY_API_KEY, not a key.")
    if (entry.input_usd_per_million is None) != (entry.output_usd_per_million is None):
        raise UsageError(f"Gateway {id} needs both input-usd-per-million and output-usd-per-million, or neither.")
    gateway: Gateway = _given(
        id=id.strip(),
        base_url=url and str(url).rstrip("/").removesuffix("/chat/completions"),
        input_usd=per_token(entry.input_usd_per_million),
        output_usd=per_token(entry.output_usd_per_million),
        defaults=_given(
            max_tokens=entry.max_tokens, max_turns=entry.max_iterations, history_window=entry.history_window or None
        ),
        **entry.model_dump(include={"api_key_env", "default_model", "context_tokens", "max_output_tokens"}),
    )
    return gateway


def gateway_key(gateway: Gateway) -> str | None:
    """The key to send, or None to leave that to the model's own provider."""
    if variable := gateway.get("api_key_env"):
        if key := os.environ.get(variable, "").strip():
            return key
        raise UsageError(f"Gateway {gateway['id']} needs an API key. Set {variable}.")
    if secret := gateway.get("api_key_secret"):
        try:
            return Secret.parse(secret, "An API key").reveal().strip()
        except NotDone as error:
            raise UsageError(f"Gateway {gateway['id']} needs an API key. {error}") from None
    # Given no key, LiteLLM would send OPENAI_API_KEY to this other server.
    return "no-key-is-needed" if gateway.get("base_url") else None


def _read(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise UsageError("No such file exists. Check RIPSTOP_PROVIDERS.")
    if not isinstance(entries := json_files.read(path, fold=lambda name: name.strip().lower()), dict):
        raise UsageError('The file must hold an object of gateways by id: {"mine": {"base-url": "https://..."}}.')
    return entries


def _entry(id: str, fields: Any) -> _Entry:
    if not isinstance(fields, dict):
        raise UsageError(f'Gateway {id} must be an object, such as {{"base-url": "https://..."}}.')
    known = {}
    for name, value in fields.items():
        if not (field := _FIELDS.get(re.sub(r"[-_\s]", "", name.lower()))):
            hint = suggestion(name, [each.replace("_", "-") for each in _FIELDS.values()])
            raise UsageError(f"Gateway {id} has no field {name!r:.80}. {hint}")
        known[field] = None if value == "" else value
    try:
        return _Entry(**known)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]).replace("_", "-")
        raise UsageError(f"{name} of gateway {id} is wrong. {problem['msg']}.") from None


def _given(**fields: Any) -> Any:
    return {name: value for name, value in fields.items() if value is not None}
