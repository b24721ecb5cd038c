"""What the manual promises to users' programs, as one line for each name, argument, flag, route and field.

A name has the path that users import. A class that they cannot import is named after the call or attribute that gives
it, so that renaming or moving it changes no line.

`python -m tests.release.surface` adds to surface.txt what the manual newly shows. It never takes a line away.
"""

import dataclasses
import dis
import functools
import importlib
import inspect
import re
import sys
import typing
from collections import deque
from pathlib import Path

import typer

from ripstop.base.typed.schemas import resolve_ref
from ripstop.cli.commands import cli
from ripstop.settings import Settings
from ripstop.web import create_app

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("surface.txt")
PUBLIC_MODULES = re.findall(r"^\| `(ripstop[\w.]*)` \|", (ROOT / "docs/compatibility.md").read_text(), re.MULTILINE)
# Patterns of paths whose last word the manual has in another sense, or names as private.
NOT_MEANT = (
    r"ripstop\.(tools\..*|Knowledge|App\.step\(\))\.(check|command|id|kind|needs_approval|review|step)",
    r".*\.(register|registry|store|pin)",
    r"ripstop\.client\.\w+\.(of|total)",
    r"ripstop\.Context\.budget\(\)\.(budget|free|key|resume|top_up)",
    r"ripstop\.testing\.\w+\(\)\..*",
)
_PROTOCOLS = ("__init__", "__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__await__")


def released():
    return set(SNAPSHOT.read_text().splitlines())


def offered():
    """Each line that holds for the code, and whether the manual shows it."""
    lines = [*python(), *_commands(typer.main.get_command(cli), "ripstop"), *_routes(), *_settings()]
    return dict(sorted((line, bool(shown)) for line, shown in lines))


@functools.cache
def pages():
    """The code in each page of the manual: fenced blocks and spans with their backticks, and headings of one word."""
    paths = [ROOT / "README.md", *(path for path in (ROOT / "docs").rglob("*.md") if path.name != "architecture.md")]
    code = re.compile(r"```.*?```|`[^`]+`|^#+ \w+$", re.DOTALL | re.MULTILINE)
    return ["\n".join(code.findall(path.read_text("utf-8"))) for path in paths]


@functools.cache
def _shows(*patterns):
    """Whether one page has all of these in its code."""
    return any(all(re.search(pattern, page, re.MULTILINE) for pattern in patterns) for page in pages())


def _word(name):
    return rf"(?<![\w-]){re.escape(name)}(?![\w-])"


def python():
    """The exported names, and every class of ours that one of them gives."""
    exported, given = {}, deque()
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            # The manual promises the client's records and the errors as groups.
            is_error = inspect.isclass(value) and issubclass(value, BaseException)
            shown = _shows(_word(name)) or module.__name__ == "ripstop.client" or is_error
            yield f"import {path}", shown
            if inspect.isclass(value):
                exported.setdefault(value, (path, shown))
            else:
                yield from _function(path, value, shown)
                given += ((each, f"{path}()") for each in _classes_in(value, module) if shown)
    for cls, (path, shown) in exported.items():
        yield from _class(cls, path, shown, given)
    seen = {cls for cls, (_, shown) in exported.items() if shown}
    while given:
        cls, path = given.popleft()
        if cls not in seen:
            seen.add(cls)
            yield from _class(cls, path, True, given)


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("ripstop")


def _members(cls):
    """By name, each public method, property or annotation that our code gives the class."""
    members = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        members |= dict.fromkeys(_set_on_instances(base)) | dict(vars(base)) | inspect.get_annotations(base)
    return {name: members[name] for name in sorted(members) if name[0] != "_" or name in _PROTOCOLS}


def _set_on_instances(cls):
    made = vars(cls).get("__init__")
    stores = dis.get_instructions(made) if inspect.isfunction(made) else ()
    return [each.argval for each in stores if each.opname == "STORE_ATTR"]


def _class(cls, path, is_shown, given):
    """Adds to `given` the classes that its documented members give."""
    is_error, is_importable = issubclass(cls, BaseException), path.rpartition(".")[0] in PUBLIC_MODULES
    if is_error:
        yield from ((f"python {path} is {base.__name__}", is_shown) for base in cls.__mro__[1:-2])
    has_fields = is_error or dataclasses.is_dataclass(cls) or issubclass(cls, tuple)
    for name, member in _members(cls).items():
        function, own = getattr(member, "__func__", member), f"{path}.{name}"
        if name == "__init__":
            if is_importable and not is_error:  # users never make a record, so a later release may add a field
                yield from _function(path, function, is_shown and _shows(rf"\b{cls.__name__}\(|# {cls.__name__}$"))
            continue
        is_method = inspect.isfunction(function)
        written = rf"\.{name}\b" + rf"|`{name}[`(]" * is_method + f"|{_word(name)}" * (has_fields and not is_method)
        if hasattr(function, "declared") or re.fullmatch("|".join(NOT_MEANT), own):  # only a model calls a tool
            continue
        shown = is_shown and (name in _PROTOCOLS or _shows(written))
        yield from _function(own, function, shown) if is_method else [(f"python {own}", shown)]
        if shown:
            given += ((each, own + "()" * is_method) for each in _classes_in(member, inspect.getmodule(cls)))


def _function(path, function, shown):
    """The first line changes if an argument becomes required, or a positional one moves."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for form in (function, *typing.get_overloads(function)) if inspect.isfunction(function) else (function,):
        own = inspect.signature(form).parameters
        required = ", ".join(each.name for each in named if each.name in own and own[each.name].default is each.empty)
        yield f"python {path}({required}){' async' * inspect.iscoroutinefunction(function)}", shown
    own_name = _word(path.removesuffix(".__call__").rpartition(".")[2])
    for place, each in enumerate(parameters, 1):
        if typing.get_origin(each.annotation) is typing.Unpack:
            for option in typing.get_args(each.annotation)[0].__annotations__:
                yield f"python {path}: {option}=", shown and _shows(own_name, _word(option))
        elif each not in named:
            yield f"python {path}: {'*' if each.kind == each.VAR_POSITIONAL else '**'}", shown
        elif each.kind == each.KEYWORD_ONLY:
            yield f"python {path}: {each.name}=", shown and _shows(own_name, _word(each.name))
        else:  # an example may pass it without its name
            yield f"python {path}: {each.name}{'' if each.kind == each.POSITIONAL_ONLY else '='} at {place}", shown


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
    shown = _shows(*map(_word, path.split()))
    yield f"command {path}", shown
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, each in enumerate(arguments, 1):
        yield f"command {path}: argument {place}{' required' * each.required}", shown
    for each in command.params:
        kind = "" if each in arguments or each.is_flag else " VALUE" + " required" * each.required
        for flag in () if each in arguments else (*each.opts, *each.secondary_opts):
            yield f"command {path}: {flag}{kind}", _shows(_word(flag), *map(_word, path.split()))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _routes():
    described = create_app(Settings.load(database_url="sqlite:///journal.db")).openapi()
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            route, written = f"route {method.upper()} {path}", re.escape(path)
            yield route, _shows(written)
            for each in operation.get("parameters", ()):
                yield f"{route}: {each['in']} {each['name']}", _shows(written, f"(?i){_word(each['name'])}")
            answers = {status: each for status, each in operation["responses"].items() if status.startswith("2")}
            for role, part in {"body": operation.get("requestBody", {}), **answers}.items():
                for content in part.get("content", {}).values():
                    for name, is_required in _fields(content.get("schema", {}), described):
                        line = f"{route}: {role} {name}{' required' * (is_required and role == 'body')}"
                        yield line, _shows(written) and _shows(_word(name))


def _fields(schema, described):
    """The top level of a body. What lies deeper is a record of the client's, whose fields are listed with it."""
    if "$ref" in schema:
        schema = resolve_ref(schema["$ref"], described)
    for inner in (*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])):
        yield from _fields(inner, described)
    yield from ((name, name in schema.get("required", ())) for name in schema.get("properties", ()))


def _settings():
    names = (f"RIPSTOP_{each.name.upper()}" for each in dataclasses.fields(Settings))
    return ((f"setting {name}", _shows(_word(name))) for name in names)


if __name__ == "__main__":
    import contextlib
    import tempfile

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines = {line for line, shown in offered().items() if shown} | released()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)))
