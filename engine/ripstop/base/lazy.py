"""Imports that wait until they are needed: a package's public names, and the packages that only an extra installs."""

import ast
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ripstop.errors import UsageError


def exports(package: str, file: str) -> tuple[list[str], Callable[[str], Any]]:
    """The package's `__all__` and `__getattr__`, so that it imports each public name on first use.

    The names are read from the `if TYPE_CHECKING:` block in its `file`, so type checkers and Python use one list.
    """
    with open(file, "rb") as source:
        block = next(node for node in ast.parse(source.read()).body if isinstance(node, ast.If))
    imports = (node for node in block.body if isinstance(node, ast.ImportFrom))
    module_of = {alias.name: str(node.module) for node in imports for alias in node.names}

    def find(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(module_of[name]), name)

    return sorted(module_of), find


def require(module: str, extra: str) -> Any:
    """The module, or an error that says what to install."""
    try:
        return import_module(module)
    except ImportError as missing:
        raise UsageError(f"This needs {module} ({missing}). Run: pip install 'ripstop[{extra}]'") from None
