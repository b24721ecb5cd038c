"""Imports that wait until they are needed: a package's public names, and the packages that only an extra installs."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from ripstop.errors import UsageError


def exports(package: str, names: Mapping[str, str]) -> tuple[list[str], Callable[[str], Any]]:
    """The package's `__all__` and `__getattr__`. `names` has each module's public names, with spaces between them."""
    module_of = {name: module for module, its_names in names.items() for name in its_names.split()}

    def find(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(module_of[name], package), name)

    return sorted(module_of), find


def require(module: str, extra: str) -> Any:
    """The module, or an error that says what to install."""
    try:
        return import_module(module)
    except ImportError as missing:
        raise UsageError(f"This needs {module} ({missing}). Run: pip install 'ripstop[{extra}]'") from None
