"""Follows the imports of Python files, those inside functions too, without running them."""

import ast
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from ripstop.errors import UsageError


class Imports:
    """`files` are the modules found in `folders`, and `others` the top-level names of all the rest but Python's own."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [str(folder) for folder in folders]
        self.files: set[Path] = set()
        self.others: set[str] = set()

    def follow_file(self, path: Path) -> None:
        self._follow([(path, "")])

    def follow_module(self, name: str) -> None:
        self._follow(list(self._find(name)))

    def _follow(self, pending: list[tuple[Path, str]]) -> None:
        while pending:
            path, package = pending.pop()
            if path not in self.files:
                self.files.add(path)
                pending += (found for name in _imported_by(path, package) for found in self._find(name))

    def _find(self, name: str) -> Iterator[tuple[Path, str]]:
        """The module's file and those of the packages above it, each with the package that it is in."""
        folders, parts = self._folders, name.split(".")
        if parts[0] in sys.builtin_module_names:
            return
        for depth, part in enumerate(parts):
            spec = PathFinder.find_spec(part, folders)
            # A folder with no __init__.py may only share a library's name.
            if depth == 0 and not (spec and spec.origin) and part not in sys.stdlib_module_names:
                self.others.add(part)
            if spec is None:
                return
            is_package = spec.submodule_search_locations is not None
            if spec.origin:
                yield Path(spec.origin), ".".join(parts[: depth + is_package])
            folders = [f"{folder}/{part}" for folder in folders] if is_package else []


def _imported_by(path: Path, package: str) -> Iterator[str]:
    if path.suffix.lower() != ".py":
        raise UsageError(f"{path} is compiled, and only Python source can be packed. Install it as a library.")
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"Cannot read the imports of {path}: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = package.rsplit(".", node.level - 1)[0] if node.level else None
            yield from (".".join(filter(None, [base, node.module, each.name])) for each in node.names)
