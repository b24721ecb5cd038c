"""Finds the Apps, Loom scripts and lists of servers in the files and modules that a command is given."""

import importlib.machinery
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from types import ModuleType

import ripstop
from ripstop.app import App
from ripstop.base.app_names import check_app_name
from ripstop.errors import UsageError
from ripstop.factory.servers import servers_in
from ripstop.settings import Settings, read_variable
from ripstop.tools.config_files import load_servers
from ripstop.tools.remote import RemoteSource

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *ripstop.__path__, "<")


def load(sources: Sequence[str], prompts: str | None = None) -> App:
    """One App with the definitions of all the Apps, scripts and servers in `sources`. `prompts` is for scripts."""
    scripts = [source for source in sources if source.lower().endswith(".loom")]
    configs = [source for source in sources if source.lower().endswith((".json", ".jsonc", ".json5"))]
    found = [(source, app) for source in sources if source not in scripts + configs for app in _apps_in(source)]
    merged = App()
    first_source, first = found[0] if found else ("", merged)
    merged.settings = first.settings if found else Settings.load()
    if (chosen := _chosen_app()) not in (None, merged.settings.app_name):
        raise UsageError(
            f"The App in {first_source} is named {merged.settings.app_name}, and --app or RIPSTOP_APP_NAME says "
            f"{chosen}. Leave that out, or give the other app's source."
        )
    for source, app in found:
        for setting in (field.name for field in fields(app.settings) if field.compare):
            if getattr(app.settings, setting) != getattr(first.settings, setting):
                where = source if source == first_source else f"{first_source} and {source}"
                raise UsageError(f"The Apps in {where} disagree on {setting}. Give them the same, or run them apart.")
        merged.registry.include(app.registry)
        merged.decisions |= app.decisions
    for script in {Path(script).resolve(): script for script in scripts}.values():
        merged.load(script, prompts=prompts)
    merged.use(*_servers_in(configs, servers_in(merged.registry)))
    merged.registry.check()
    return merged


def _chosen_app() -> str | None:
    return check_app_name(name, "RIPSTOP_APP_NAME") if (name := read_variable("RIPSTOP_APP_NAME")) else None


def _servers_in(configs: Sequence[str], declared: Iterable[str]) -> Iterator[RemoteSource]:
    places = dict.fromkeys(declared, "an App")
    for config in {Path(config).resolve(): config for config in configs}.values():
        for server in load_servers(config):
            if (place := places.setdefault(server.id, config)) != config:
                raise UsageError(f"Both {place} and {config} have a server {server.name}. Keep one, or rename one.")
            yield server


def _apps_in(source: str) -> list[App]:
    is_file = source.lower().endswith(".py") or not all(part.isidentifier() for part in source.split("."))
    if (is_file or Path(source).is_file()) and not (source.lower().endswith(".py") and Path(source).is_file()):
        problem = "is not a .py file, a .loom file or a module's name" if Path(source).exists() else "does not exist"
        raise UsageError(f"{source} {problem}. Give a file such as shop.py, or a module such as shop.flows.")
    try:
        module = _import_file(Path(source).resolve()) if is_file else _import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == source:
            raise UsageError(
                f"There is no file or module {source}. Give a file such as shop.py, or a module such as shop.flows. "
                "The name of a workflow goes after an option, such as --workflow."
            ) from None
        raise UsageError(f"Cannot import {source}: {_explain(error)}") from None
    if not (apps := [value for value in vars(module).values() if isinstance(value, App)]):
        raise UsageError(f"{source} has no App. Write `app = ripstop.App()` at its top level.")
    return apps


def _import_module(name: str) -> ModuleType:
    _search_first(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    _search_first(path.parent)
    # Under its own name where that is free, so that a sibling that imports it gets the same App.
    name = path.stem
    while (taken := sys.modules.get(name)) is not None:
        if Path(getattr(taken, "__file__", None) or "").resolve() == path:
            return taken
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None  # it is None only without a loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _explain(error: BaseException) -> str:
    """The error, at the last line of the user's own code that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    return f"{where}{type(error).__name__}: {error}"
