"""Finds where the source uses a private name of another library.

It does not infer types. So it can miss `thing._name` if the same package of ours also defines a `_name`, unless
`thing` is an import or the line needs an `attr-defined` comment for mypy.
"""

import ast
import dis
import importlib
import inspect
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Python's manual has these, despite their underscores.
_DOCUMENTED = {"_asdict", "_exit", "_field_defaults", "_fields", "_getframe", "_make", "_replace"}


def uses():
    """Pairs of one of our modules and a private name that it takes from elsewhere."""
    sources = {
        ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path.read_text()
        for folder in ("engine", "workers", "workflows", "migrations")
        for path in (ROOT / folder).glob("ripstop*/**/*.py")
    }
    trees = {module: ast.parse(source) for module, source in sources.items()}
    ours = defaultdict(set)
    for module, tree in trees.items():
        ours[module.partition(".")[0]].update(_defined(tree))
    return {
        (module, name)
        for module, tree in trees.items()
        for name in (*used_in(tree, sources[module], ours[module.partition(".")[0]]), *inherited(tree, module))
        if name.startswith("_") and not name.endswith("_") and name not in _DOCUMENTED
    }


def used_in(tree, source, ours):
    """Names that are imported from elsewhere, looked up on what is not ours, or compared with a function's name."""
    foreign = set()
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".")
            if not path.startswith("ripstop"):
                foreign.add(alias.asname or alias.name.partition(".")[0])
                yield from path.split(".")
    lines = source.splitlines()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr"), [owner, ast.Constant(str(name)), *_]
            ) if name.startswith("_") and ast.unparse(owner) != "self":
                untyped = "attr-defined" in lines[node.end_lineno - 1]
                if untyped or name not in ours or ast.unparse(owner).partition(".")[0] in foreign:
                    yield name
            case ast.Compare(left) if re.search(r"^name$|__name__|co_(qual)?name", ast.unparse(left)):
                texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
                yield from (text.partition(".")[0] for text in texts if isinstance(text, str))


def inherited(tree, module):
    """Names that a class overrides or uses, and that a base class from another library has."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.bases:
            mro = getattr(importlib.import_module(module), node.name).__mro__
            theirs = {name for base in mro if not base.__module__.startswith("ripstop") for name in members(base)}
            yield from theirs & {*_defined(node), *(getattr(each, "attr", None) for each in ast.walk(node))}
            if any(base.__module__.partition(".")[0] in ("celery", "kombu") for base in mro):  # optional hooks
                called = {getattr(each, "attr", None) for each in ast.walk(tree)}
                yield from {each.name for each in node.body if isinstance(each, ast.FunctionDef)} - called


@cache
def members(cls):
    """The names that a class itself defines, or that its methods set on an instance."""
    steps = (step for each in vars(cls).values() if inspect.isfunction(each) for step in dis.get_instructions(each))
    return {*vars(cls), *(step.argval for step in steps if step.opname == "STORE_ATTR")}


def _defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                yield name
