"""The toolkit or server that a `tool` or `mcp` declaration stands for. Making one does no I/O.

It sets no rule of its own, so a call waits for a person exactly when it would in Python.
"""

import os
import re
from typing import TYPE_CHECKING, Any

from ripstop import tools
from ripstop.errors import UsageError
from ripstop.loom.declarations.options import REFERENCE, Settings

if TYPE_CHECKING:
    from ripstop.tools.remote import RemoteSource

_PATHS = ("cwd", "root", "outbox", "attachments", "spec")
# By name, since each is imported only when a script declares it.
_TOOLKITS = {"shell": "Shell", "http": "Http", "openapi": "OpenApi", "webhook": "Webhook", "calculator": "Calculator"}
_SQLITE = re.compile(r"((?:jdbc:)?sqlite:(?:///|file:)?)(.+)", re.IGNORECASE)


def source_of(name: str, settings: Settings, folder: str) -> "RemoteSource":
    """Paths are taken from `folder`. Raises UsageError for options that do not go together."""
    kind = settings.get("use", "mcp")
    options: dict[str, Any] = (
        {"cwd": "."} if kind == "shell" or "cmd" in settings else {"root": "."} if kind == "file" else {}
    )
    for option, value in (options | settings).items():
        if option.startswith("header."):
            options.setdefault("headers", {})[option.removeprefix("header.")] = value
        elif option in _PATHS and "://" not in value:
            options[option] = os.path.join(folder, os.path.expanduser(value))
        elif option not in ("use", "effect", "on_unknown"):
            options[option] = value
    if settings.get("effect") == "reads":
        if kind in ("webhook", "email") or settings.get("mode", "read") != "read":
            raise UsageError(f"effect= of {name} cannot be reads: a crash would then repeat what it sends or writes.")
        options["effects"] = {"*": "read"}
    return _make(kind, name, options, folder)


def class_name(settings: Settings) -> str:
    """The step that a `class` tool stands for: `com.acme.FindOrder` is `FindOrder`."""
    return re.split(r"[.$:]", settings["class"])[-1]


def _make(kind: str, name: str, options: dict[str, Any], folder: str) -> "RemoteSource":
    match kind:
        case "mcp":
            return _server(name, options)
        case _ if kind in _TOOLKITS:
            return getattr(tools, _TOOLKITS[kind])(name, **options)  # type: ignore[no-any-return]
        case "email":
            return tools.Email(name, options.pop("from"), **options)
        case "file":
            from ripstop.loom.declarations.file_actions import FileActions

            return FileActions(name, **options)
        case "sql":
            if file := _SQLITE.fullmatch(options["url"]):
                options["url"] = f"sqlite:///{os.path.abspath(os.path.join(folder, os.path.expanduser(file[2])))}"
            return tools.Sql(name, **options)
        case "datetime":
            return tools.Clock(name, only=[f"{name}_now"], **options)
        case _:
            return tools.WebSearch(name, kind, **options)


def _server(name: str, options: dict[str, Any]) -> "RemoteSource":
    transport = options.pop("transport", "http" if "url" in options else "stdio")
    needed, others = ("cmd", {"url", "auth"}) if transport == "stdio" else ("url", {"cmd", "args", "env"})
    if needed not in options:
        raise UsageError(f"mcp {name} needs {needed}=.")
    if wrong := others & options.keys():
        raise UsageError(f"{min(wrong)}= of {name} does not go with the transport {transport}.")
    effects = options.pop("effects", {})
    options["effects"] = {tool: "read" if effect == "reads" else "once" for tool, effect in effects.items()}
    if transport == "stdio":
        options["env"] = {variable: _filled_later(value) for variable, value in options.get("env", {}).items()}
        return tools.McpServer(name, [*options.pop("cmd").split(), *options.pop("args", ())], **options)
    if auth := options.pop("auth", None):
        options["headers"] = {"Authorization": f"Bearer ${{{auth}}}"}
    return tools.McpServer(name, url=_filled_later(options.pop("url")), transport=transport, **options)


def _filled_later(value: str) -> Any:
    return tools.Secret.parse(value, "It") if REFERENCE.fullmatch(value) else value
