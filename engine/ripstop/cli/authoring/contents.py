"""Decides what goes into a workflow's wheel, and keeps credentials and journals out of it."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

from ripstop.cli.authoring.imports import Imports
from ripstop.errors import UsageError
from ripstop.kernel.workflows import Registry
from ripstop.knowledge.knowledge import registered
from ripstop.loom.bundle import compile_bundle, read_bundle
from ripstop.loom.checking.secrets import without_keys
from ripstop.loom.declarations import settings_of
from ripstop.loom.declarations.knowledge import path_of, used_by
from ripstop.loom.running.loader import ScriptWorkflow
from ripstop.redaction import scrub

OWN_PACKAGES = ("ripstop", "ripstop_migrations", "ripstop_workers", "ripstop_workflows")
MAX_BYTES = 200_000_000

# Hidden files, which include .env and .ripstop/, and the usual names of credentials and databases.
_PRIVATE = re.compile(
    r"\..*|.*\.(env|pem|key|p12|pfx|(db|sqlite3?)(-wal|-shm|-journal)?)|id_(rsa|ecdsa|ed25519)"
    r"|(secrets?|credentials?)(\.(?!py$|loom$|md$).*)?",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----")
_LOCAL_PATHS = ("root", "cwd", "outbox", "attachments", "cmd")


@dataclass
class Contents:
    """Paths start at the folder that holds all of the files. `sources` are such paths, or names of modules."""

    files: dict[str, bytes] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    import_folders: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def gather(sources: Sequence[str], registry: Registry, included: Sequence[Path]) -> Contents:
    """`registry` is what the sources declare. It knows the scripts that Python loads by itself."""
    contents = Contents()
    paths = {source: _absolute(source) for source in sources if source.lower().endswith((".py", ".loom"))}
    python = [path for path in paths.values() if path.suffix.lower() == ".py"]
    modules = [source for source in sources if source not in paths]
    folders = list(dict.fromkeys([*(path.parent for path in python), *([Path.cwd()] if modules else [])]))
    imports = Imports(folders)
    for path in python:
        imports.follow_file(path)
    for module in modules:
        imports.follow_module(module)
    loaded = {each._loaded for each in registry.all_workflows() if isinstance(each, ScriptWorkflow)}
    scripts = {(path, None) for path in paths.values() if path not in python}
    files = {*imports.files, *(file for path in included for file in _within(_absolute(path), contents))}
    for script, prompts in {*scripts, *((each._path, each._path.parent / each.bundle["prompts"]) for each in loaded)}:
        files.update(_of_script(script, prompts, contents))
    for knowledge in registered(registry).values():
        if not any(file.is_relative_to(knowledge.path) for file in files):
            contents.warnings.append(
                f"The knowledge at {os.path.relpath(knowledge.path)} is not packed. "
                "Add it with --include, or index it into the workers' journal with: ripstop knowledge index"
            )
    root = Path(os.path.commonpath([*folders, *(file.parent for file in files)]))
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise UsageError(f"The files have {size:,} bytes, and the limit is {MAX_BYTES:,}. Include less.")
    contents.files = {file.relative_to(root).as_posix(): _cleared(file) for file in sorted(files)}
    contents.sources = [paths[each].relative_to(root).as_posix() if each in paths else each for each in sources]
    contents.import_folders = [folder.relative_to(root).as_posix() for folder in folders]
    libraries = imports.others - {part for file in imports.files for part in file.relative_to(root).parts}
    contents.requirements = sorted(set(_requirements(libraries - set(OWN_PACKAGES), contents)))
    contents.warnings = sorted(set(contents.warnings))
    return contents


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))


def _of_script(path: Path, prompts: Path | None, contents: Contents) -> Iterator[Path]:
    bundle = read_bundle(path, prompts)
    yield from (_absolute(path.parent / file) for file in bundle["files"])
    script = compile_bundle(bundle)
    for written in map(path_of, used_by(script, script.agents).values()):
        if (documents := _absolute(path.parent / written)).exists() and _absolute(path.parent) in documents.parents:
            yield from _within(documents, contents)
    for name, declaration in (script.tools | script.mcp_servers).items():
        settings = settings_of(declaration)
        if (spec := settings.get("spec")) and "://" not in spec and not os.path.isabs(os.path.expanduser(spec)):
            yield from _within(_absolute(path.parent / spec), contents)
        is_local = settings.get("use") in ("file", "shell") or "sqlite:" in str(settings.get("url", "")).lower()
        if is_local or any(option in settings for option in _LOCAL_PATHS):
            contents.warnings.append(
                f"Relative paths of {name} will start inside the installed package. "
                "Pack what it reads with --include, and give what it writes an absolute path."
            )


def _within(path: Path, contents: Contents) -> Iterator[Path]:
    """A file, or what may be packed of a folder."""
    if path.is_file():
        yield path
    elif not path.is_dir():
        raise UsageError(f"Cannot pack {os.path.relpath(path)}: there is no such file or folder.")
    elif _PRIVATE.fullmatch(path.name):
        raise _private(path)
    else:
        for each in sorted(path.iterdir()):
            if _PRIVATE.fullmatch(each.name) or each.is_symlink() or (each / "pyvenv.cfg").exists():
                contents.warnings.append(f"Left out {os.path.relpath(each)}: it is a link, or may be private.")
            elif each.name != "__pycache__":
                yield from _within(each, contents)


def _private(path: Path) -> UsageError:
    return UsageError(f"{os.path.relpath(path)} may hold credentials or a journal, and is never packed. Leave it out.")


def _cleared(path: Path) -> bytes:
    """The file's bytes, unless they must not be shipped."""
    data = path.read_bytes()
    if _PRIVATE.fullmatch(path.name) or _PRIVATE.fullmatch(path.resolve().name) or data.startswith(b"SQLite format 3"):
        raise _private(path)
    if _has_credential(text := data.decode(errors="replace")):
        line = next((number for number, each in enumerate(text.split("\n"), 1) if _has_credential(each)), 1)
        raise UsageError(
            f"{os.path.relpath(path)}:{line} seems to hold a credential, so nothing was packed. "
            "Read it from the environment instead."
        )
    return data


def _has_credential(text: str) -> bool:
    quoted = json.dumps(text, ensure_ascii=False)
    return without_keys(text) != text or scrub(quoted) != quoted or bool(_PRIVATE_KEY.search(text))


def _requirements(modules: set[str], contents: Contents) -> Iterator[str]:
    """Only libraries from an index are required. For any other, a stranger's package may have the same name there."""
    providers = packages_distributions() if modules else {}
    for module in modules:
        found = [distribution(name) for name in providers.get(module, ())]
        if found and not any(each.read_text("direct_url.json") for each in found):
            yield from (f"{each.name}>={each.version.partition('+')[0]}" for each in found)
        else:
            contents.warnings.append(f"{module} is imported, but did not come from an index. Install it yourself.")
