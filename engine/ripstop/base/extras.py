"""Imports the packages that only an extra installs."""

from importlib import import_module
from typing import Any

from ripstop.errors import UsageError


def require(module: str, extra: str) -> Any:
    """The module, or an error that says what to install."""
    try:
        return import_module(module)
    except ImportError as missing:
        raise UsageError(f"This needs {module} ({missing}). Run: pip install 'ripstop[{extra}]'") from None
