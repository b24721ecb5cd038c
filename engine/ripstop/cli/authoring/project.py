"""Finds a project's sources, tests and golden cases, by reading its files and running none."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ripstop.errors import UsageError
from ripstop.loom.bundle import compile_bundle, read_bundle

MAX_FILES = 100_000

_NOT_SOURCE = ("__pycache__", "build", "dist", "node_modules", "site-packages")
_DECLARATIONS = ("agent", "decision", "load", "schedule", "step", "use", "workflow")


@dataclass(frozen=True)
class Project:
    """Paths start at the project's folder. `python` has files, and modules where a file is in a package."""

    scripts: list[str]
    python: list[str]
    tests: list[str]
    has_crash_test: bool
    has_golden_cases: bool
    has_env_file: bool


def survey() -> Project:
    """The project in the working folder."""
    files = list(_files())
    tests = {path: _read(path) for path in files if path.suffix == ".py" and _is_test(path)}
    own = [path for path in files if not _is_test(path)]
    return Project(
        scripts=_entry_scripts([path for path in own if path.suffix.lower() == ".loom"]),
        python=[_as_source(path) for path in _declaring([path for path in own if path.suffix.lower() == ".py"])],
        tests=[str(path) for path, text in tests.items() if b"def test" in text],
        has_crash_test=any(b"crash_everywhere(" in text for text in tests.values()),
        has_golden_cases=any(map(_has_cases, files)),
        has_env_file=Path(".env").is_file(),
    )


def _files() -> Iterator[Path]:
    count = 0
    for folder, folders, names in os.walk("."):
        if (count := count + len(names) + len(folders)) > MAX_FILES:
            raise UsageError(f"{Path.cwd()} has over {MAX_FILES:,} files. Give the folder of one project.")
        folders[:] = sorted(name for name in folders if _may_hold_source(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _may_hold_source(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (folder.name.startswith(".") or folder.name in _NOT_SOURCE or is_environment)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _is_test(path: Path) -> bool:
    named = path.stem.startswith("test_") or path.stem.endswith("_test") or path.stem == "conftest"
    return (named and path.suffix == ".py") or not {"test", "tests"}.isdisjoint(path.parts[:-1])


def _has_cases(path: Path) -> bool:
    is_dataset = path.parts[-3:-1] == ("eval", "golden") and path.suffix.lower() in (".yaml", ".yml")
    return is_dataset and path.stem.lower() not in ("dataset", "fixtures") and bool(_read(path).strip())


def _entry_scripts(paths: list[Path]) -> list[str]:
    """The scripts that no other imports. Scripts that import each other all count, so that the cycle is reported."""
    imports = {
        path: {Path(os.path.normpath(path.parent / file)) for file in compile_bundle(read_bundle(path)).sources}
        for path in paths
    }
    imported = {each for path in paths for each in imports[path] if path not in imports.get(each, ())}
    return [str(path) for path in paths if path not in imported]


def _declaring(paths: list[Path]) -> Iterator[Path]:
    """The files that make an App at top level, or declare something on one. Importing any other could do harm."""
    tops: dict[Path, list[ast.stmt]] = {}
    for path in paths:
        code = _read(path)
        if b"ripstop" in code or any(f".{word}".encode() in code for word in _DECLARATIONS):
            try:
                tops[path] = ast.parse(code).body
            except (SyntaxError, ValueError, RecursionError):
                if b"ripstop" in code:
                    yield path  # importing it reports the error, and runs nothing
    made = {path: set(_apps_made(body)) for path, body in tops.items()}
    apps = {name for names in made.values() for name in names}
    for path, body in tops.items():
        if made[path] or any(_declares(statement, apps) for statement in body):
            yield path


def _apps_made(body: list[ast.stmt]) -> Iterator[str]:
    makers = {"ripstop.App"}
    for statement in body:
        match statement:
            case ast.ImportFrom(module="ripstop" | "ripstop.app", names=names):
                makers |= {each.asname or "App" for each in names if each.name in ("App", "*")}
            case ast.Import(names=names):
                makers |= {f"{each.asname}.App" for each in names if each.name == "ripstop"}
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=called))
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.Call(func=called))
            ) if ast.unparse(called) in makers:
                yield name


def _declares(statement: ast.stmt, apps: set[str]) -> bool:
    for used in getattr(statement, "decorator_list", None) or [getattr(statement, "value", None)]:
        match used.func if isinstance(used, ast.Call) else used:
            case ast.Attribute(value=ast.Name(id=name), attr=attribute) if name in apps and attribute in _DECLARATIONS:
                return True
    return False


def _as_source(path: Path) -> str:
    in_package = len(path.parts) > 1 and all((folder / "__init__.py").is_file() for folder in path.parents[:-1])
    if in_package and path.suffix == ".py":  # Python imports no other spelling by name
        return ".".join(path.with_suffix("").parts).removesuffix(".__init__")
    return str(path)
