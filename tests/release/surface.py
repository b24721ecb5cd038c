"""What users' programs can depend on, as one line for each name, argument, flag, route and field.

`python -m tests.release.surface` adds what is new to surface.txt. It never takes a line away.
"""

import dataclasses
import dis
import enum
import functools
import importlib
import inspect
import re
import sys
import typing
from pathlib import Path

import typer

from ripstop.cli.commands import cli
from ripstop.settings import Settings
from ripstop.web import create_app

SNAPSHOT = Path(__file__).with_name("surface.txt")
PUBLIC_MODULES = (
    "ripstop",
    "ripstop.client",
    "ripstop.guards",
    "ripstop.redaction",
    "ripstop.testing",
    "ripstop.tools",
    "ripstop.web",
)
# What one part of the engine asks of another through a public class. The manual names none of it.
ENGINE_ONLY = {
    "Account": "budget carry charge free held key label lacks left promised remedy resume top_up until_next_window",
    "Agent": "check_ready converse",
    "App": "decisions registry",
    "Budget": "from_plain limits to_plain",
    "Condition": "*",
    "CurrentStep": "recorded store",
    "Decision": "*",
    "Knowledge": "brief replace",
    "Reply": "*",
    "ScriptedModel": "respond",
    "Secret": "parse",
    "Settings": "*",
    "Spend": "from_plain to_plain",
    "Step": "approval code command kind policy queue reach templates variant",
    "RemoteSource": "timeout",
    "ToolSource": "check close command discover id is_server meaning needs_approval perform register required step",
    "ToolIndex": "ranked",
    "Workflow": "deadline function register run_budget signature",
}
_PROTOCOLS = ("__init__", "__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__await__")


def released():
    return set(SNAPSHOT.read_text().splitlines())


def offered():
    return {*_python(), *_commands(typer.main.get_command(cli), "ripstop"), *_routes(), *_settings()}


def _python():
    """The exported names, and every class of ours that one of them hands out."""
    waiting, seen = [], set()
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield f"import {module.__name__}.{name}"
            if inspect.isclass(value := getattr(module, name)):
                waiting.append(value)
            elif callable(value):
                yield from _function(name, value)
                waiting += _classes_in(value, module)
    while waiting:
        if (each := waiting.pop()) in seen:
            continue
        seen.add(each)
        yield from _class(each, exported=any(_exports(module, each) for module in PUBLIC_MODULES))
        waiting += [
            found for member in _members(each).values() for found in _classes_in(member, inspect.getmodule(each))
        ]


def _exports(module, cls):
    return cls.__name__ in sys.modules[module].__all__


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("ripstop")


def _members(cls):
    """By name, each public method, property or annotation that our code gives the class."""
    members, hidden = {}, {"model_config", "of"}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        members |= dict.fromkeys(_set_on_instances(base)) | dict(vars(base)) | inspect.get_annotations(base)
        hidden |= set(ENGINE_ONLY.get(base.__name__, "").split())
    shown = (name for name in members if name not in hidden and (name[0] != "_" or name in _PROTOCOLS))
    return {} if "*" in hidden else {name: members[name] for name in shown}


def _set_on_instances(cls):
    made = vars(cls).get("__init__")
    stores = dis.get_instructions(made) if inspect.isfunction(made) else ()
    return [each.argval for each in stores if each.opname == "STORE_ATTR"]


def _class(cls, exported):
    if issubclass(cls, enum.Enum):
        yield from (f"python {cls.__name__} = {each.value}" for each in cls)
        return
    if issubclass(cls, BaseException):
        yield from (f"python {cls.__name__} is {base.__name__}" for base in cls.__mro__[1:-2])
    for name, member in _members(cls).items():
        if name == "__init__" and (not exported or issubclass(cls, BaseException) or _is_record(cls)):
            continue
        if inspect.isfunction(function := getattr(member, "__func__", member)):
            yield from _function(f"{cls.__name__}.{name}".removesuffix(".__init__"), function)
        else:
            yield f"python {cls.__name__}.{name}"


def _is_record(cls):
    """Users read these and never make one, so a later release may add a field."""
    return dataclasses.is_dataclass(cls) and (cls.__module__.startswith("ripstop.client") or cls.__name__ == "Indexed")


def _function(name, function):
    """The first line changes if an argument becomes required, or a positional one moves."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for form in (function, *typing.get_overloads(function)) if inspect.isfunction(function) else (function,):
        own = inspect.signature(form).parameters
        required = ", ".join(each.name for each in named if each.name in own and own[each.name].default is each.empty)
        yield f"python {name}({required}){' async' * inspect.iscoroutinefunction(function)}"
    for place, each in enumerate(parameters, 1):
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield from (f"python {name}: {key}=" for key in typing.get_args(each.annotation)[0].__annotations__)
        elif each not in named:
            yield f"python {name}: {'*' if each.kind == each.VAR_POSITIONAL else '**'}"
        elif each.kind == each.KEYWORD_ONLY:
            yield f"python {name}: {each.name}="
        else:
            yield f"python {name}: {each.name}{'' if each.kind == each.POSITIONAL_ONLY else '='} at {place}"


def _classes_in(member, module):
    """Those in a field's type or a function's result. By name, since an annotation may be text."""
    function = getattr(member, "fget", None) or getattr(member, "func", None) or member
    annotations = [member]
    if inspect.isfunction(function):
        annotations = [each.__annotations__.get("return") for each in (function, *typing.get_overloads(function))]
        module = inspect.getmodule(function)
    near = {each.__name__: each for each in _our_classes()} | vars(module)
    for dotted in re.findall(r"[\w.]+", str(annotations)):
        home, _, name = dotted.rpartition(".")
        found = getattr(sys.modules.get(home), name, None) if home else near.get(name)
        if inspect.isclass(found) and _is_ours(found):
            yield found


@functools.cache
def _our_classes():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("ripstop.client")]
    return [each for module in modules for each in vars(module).values() if inspect.isclass(each) and _is_ours(each)]


def _commands(command, path):
    yield f"command {path}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, each in enumerate(arguments, 1):
        yield f"command {path}: argument {place}{' required' * each.required}"
    for each in command.params:
        if each not in arguments:
            kind = "" if each.is_flag else " VALUE" + " required" * each.required
            yield from (f"command {path}: {flag}{kind}" for flag in (*each.opts, *each.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _routes():
    described = create_app(Settings.load(database_url="sqlite:///journal.db")).openapi()
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route}: {each['in']} {each['name']}" for each in operation.get("parameters", ()))
            answers = {status: each for status, each in operation["responses"].items() if status.startswith("2")}
            for role, part in {"body": operation.get("requestBody", {}), **answers}.items():
                for content in part.get("content", {}).values():
                    fields = _fields(content.get("schema", {}), described, required=role == "body")
                    yield from (f"{route}: {role} {field}" for field in fields)


def _fields(schema, described, required):
    """The top level of a body. What lies deeper is a record of the client's, whose fields are listed with it."""
    if "$ref" in schema:
        schema = described["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for inner in (*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])):
        yield from _fields(inner, described, required)
    for name in schema.get("properties", ()):
        yield name + " required" * (required and name in schema.get("required", ()))


def _settings():
    return (f"setting RIPSTOP_{each.name.upper()}" for each in dataclasses.fields(Settings) if each.compare)


if __name__ == "__main__":
    import contextlib
    import tempfile

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines = offered() | released()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)))
