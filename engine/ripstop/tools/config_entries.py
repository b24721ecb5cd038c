"""One server's entry in a config file, in the spellings of the programs that write such files."""

import json
import os
import re
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError

from ripstop.base.durations import with_unit
from ripstop.errors import UsageError, suggestion
from ripstop.tools.mcp_server import McpServer
from ripstop.tools.plain_approvals import from_plain
from ripstop.tools.rest_server import RestServer
from ripstop.tools.rules import RuleOptions

# Keys are compared in lower case, with no punctuation.
_ALIASES = {
    "serverurl": "url",
    "httpurl": "url",
    "transport": "type",
    "transporttype": "type",
    "tools": "only",
    "includetools": "only",
    "disabledtools": "exclude",
    "excludetools": "exclude",
}
# Permission to run unasked in an editor, with a person watching, does not extend to a worker.
_IGNORED = {
    "autoapprove",
    "alwaysallow",
    "trust",
    "description",
    "name",
    "comment",
    "gallery",
    "version",
    "dev",
    "icon",
}
_TRANSPORTS = {"": None, "stdio": None, "local": None, "http": "http", "streamablehttp": "http", "sse": "sse"}
_AMBIGUOUS_TIMEOUT = 1000  # some programs count seconds, and others milliseconds

Scalar = str | bool | int | float


class _Escalate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    after: str | float
    role: str


class _Approval(BaseModel):
    model_config = ConfigDict(extra="forbid")

    role: str | None = None
    approvers: StrictInt = 1
    summary: str | None = None
    remind: str | float | None = None
    escalate: _Escalate | None = None
    expires: str | float | None = None
    editable: list[str] = []


class _Entry(BaseModel):
    url: str | None = None
    headers: dict[str, Scalar] = {}
    enabled: bool = True
    disabled: bool = False
    timeout: Annotated[float | str | None, Field(union_mode="left_to_right")] = None  # "60" is a number too
    timeout_ms: float | None = None
    only: list[str] | str | None = None
    exclude: list[str] | str = []
    effects: dict[str, str] = {}
    approve: dict[str, _Approval] | list[str] | str = []
    unattended: list[str] | str | bool = []
    keys: dict[str, str] = {}
    refusals: dict[str, list[int | str]] | list[int | str] = []
    idempotency_argument: dict[str, str] | str | None = None
    required: bool = False

    def options(self, name: str) -> dict[str, Any]:
        options = {key: getattr(self, key) for key in RuleOptions.__annotations__} | {"headers": _texts(self.headers)}
        if isinstance(self.approve, dict):
            for tool, rule in self.approve.items():
                times = {
                    "expires": rule.expires,
                    "remind": rule.remind,
                    "escalate": rule.escalate and rule.escalate.after,
                }
                for option, time in times.items():
                    if time is not None:
                        with_unit(str(time).removesuffix(".0"), f"{option} of {name}'s {tool}")
            options["approve"] = {
                tool: from_plain(rule.model_dump(exclude_unset=True)) for tool, rule in self.approve.items()
            }
        if isinstance(self.timeout, float) and self.timeout >= _AMBIGUOUS_TIMEOUT:
            raise UsageError(f'timeout of {name} may be seconds or milliseconds. Write a unit, as in "60s".')
        if isinstance(self.timeout, str):
            with_unit(self.timeout, f"timeout of {name}")
        timeout = self.timeout if self.timeout_ms is None else self.timeout_ms / 1000
        return options if timeout is None else options | {"timeout": timeout}


class _McpEntry(_Entry):
    type: str = ""
    command: list[str] | str | None = None
    args: list[Scalar] = []
    env: dict[str, Scalar] = {}
    cwd: str | None = None
    trusted: bool = False
    save_to: str | None = None


class _RestEntry(_Entry):
    description: str = ""


E = TypeVar("E", bound=_Entry)


def mcp_server(name: str, given: Any) -> McpServer | None:
    if (entry := _parse(_McpEntry, name, given)) is None:
        return None
    if (kind := _plain(entry.type)) not in _TRANSPORTS:
        raise UsageError(f'type of {name} is {entry.type!r:.40}. Write "stdio", "http" or "sse".')
    command = entry.command
    if isinstance(command, str) and (entry.args or os.path.exists(command)):  # otherwise it is a whole command line
        command = [command.strip()]
    if isinstance(command, list):
        command = command + [_text(each) for each in entry.args]
    options = entry.options(name) | entry.model_dump(include={"url", "cwd", "trusted", "save_to"})
    options["transport"] = _TRANSPORTS[kind]
    return McpServer(name, command, env=_texts(entry.env), **options)


def rest_server(name: str, given: Any) -> RestServer | None:
    if (entry := _parse(_RestEntry, name, given)) is None:
        return None
    return RestServer(name, entry.url or "", description=entry.description, **entry.options(name))


def _parse(model: type[E], name: str, given: Any) -> E | None:
    """None if it is switched off. An unknown key is refused, since it may be a misspelt rule."""
    if not isinstance(given, dict):
        raise UsageError(f'Server {name} must be an object, with "command" or "url".')
    known = {_plain(field): field for field in model.model_fields}
    known |= {alias: field for alias, field in _ALIASES.items() if field in model.model_fields}
    given = {key: value for key, value in given.items() if value is not None}
    switches = _validated(
        _Entry, name, {_plain(k): v for k, v in given.items() if _plain(k) in ("enabled", "disabled")}
    )
    if switches.disabled or not switches.enabled:
        return None
    fields: dict[str, Any] = {}
    for key, value in given.items():
        if (field := known.get(_plain(key))) in fields:
            raise UsageError(f"Server {name} gives {field} twice, once as {key!r}. Keep one.")
        if field:
            fields[field] = value
        elif _plain(key) == "envfile":
            raise UsageError(f'envFile of {name} is not read. Set the variables, and write "env": {{"X": "${{X}}"}}.')
        elif _plain(key) not in _IGNORED and not key.startswith(("_", "//", "$")):
            raise UsageError(f"Server {name} has no option {key!r:.60}. {suggestion(key[:60], model.model_fields)}")
    return _validated(model, name, fields)


def _validated(model: type[E], name: str, fields: dict[str, Any]) -> E:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]  # without its input, which may be a credential
        place = ".".join(str(part) for part in fault["loc"] if "[" not in str(part) and part not in ("str", "float"))
        raise UsageError(f"{place} of {name} is refused: {fault['msg']}.") from None


def _plain(word: str) -> str:
    return re.sub(r"[^a-z]", "", word.lower())


def _text(value: Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _texts(values: dict[str, Scalar]) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items()}
