"""A script with its imports and prompts as plain data, which a run pins, and the `Script` made from that data."""

import json
import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict

from ripstop.errors import suggestion
from ripstop.loom import prompts as prompt_files
from ripstop.loom.problems import Place, Problem
from ripstop.loom.script import FORMAT, Script
from ripstop.loom.syntax.parser import MAX_CHARACTERS, parse, tidy
from ripstop.loom.syntax.tree import Declaration, Import, TopLevel, Unsupported
from ripstop.loom.syntax.values import Name, Option, Text

MAX_FILES = 100
MAX_IMPORT_DEPTH = 20
MAX_TOTAL_CHARACTERS = 2_000_000

_BUILT_IN = "loom/autonomy"
_NAMESPACES = {"mcp": "mcp_servers", "knowledge": "knowledge"}  # the others are the kind and an "s"
_SINGLE = ("budget", "audit", "rate_limits", "substitution")


class Bundle(TypedDict):
    """Every path is relative to the folder of the entry script, with forward slashes."""

    entry: str
    files: dict[str, str]
    prompts: str  # the folder of prompt files
    unreadable: dict[str, str]  # why, for each path or prompt reference that is not in `files`
    format: NotRequired[int]  # format 1 did not store it


def read_bundle(
    path: str | Path, prompts: str | Path | None = None, *, texts: Mapping[Path, str] | None = None
) -> Bundle:
    """Reads a script and all it needs. `texts` stand in for files, as an editor's unsaved ones do.

    It raises nothing for a file that is missing or wrong: `compile_bundle` reports that where the file is named.
    """
    reader = _Reader(Path(os.path.abspath(path)), texts or {})
    bundle = reader.bundle
    merger = _Merger(bundle, lambda file: reader.read(file, MAX_CHARACTERS), reader.beside)
    if prompts is not None:
        bundle["prompts"] = Path(os.path.relpath(prompts, reader.folder)).as_posix()
    elif merger.prompts_folder is not None:
        bundle["prompts"] = merger.prompts_folder
    for reference in dict.fromkeys(text.value for text in _prompt_references(merger.script)):
        if prompt_files.REFERENCE.fullmatch(reference):
            reader.read_prompt(reference)
    return bundle


def compile_bundle(bundle: Bundle) -> Script:
    """Pure and cached, as it runs in workflow code. What is wrong is in `Script.problems`."""
    return _compile(json.dumps(bundle, sort_keys=True))


@lru_cache(maxsize=64)
def _compile(encoded: str) -> Script:
    bundle: Bundle = json.loads(encoded)
    merger = _Merger(bundle, bundle["files"].get, lambda file: [*bundle["files"], *bundle["unreadable"]])
    script = merger.script
    for text in _prompt_references(script):
        reference = text.value
        if not prompt_files.REFERENCE.fullmatch(reference):
            advice = "The words of a prompt go in `system:`."
            merger.report(text, "prompt", f'`prompt` names a file, as in "triage" or "triage@v2". {advice}')
        elif reference in bundle["unreadable"] or not (
            found := prompt_files.choose(reference, bundle["prompts"], bundle["files"])
        ):
            why = bundle["unreadable"].get(reference, "there is no such file.")
            merger.report(text, "prompt", f"Cannot read the prompt {reference}: {why}")
        else:
            script.prompts[reference] = prompt_files.read(found, bundle["files"][found], script.format)
    script.problems.sort()
    return script


def _prompt_references(script: Script) -> Iterator[Text]:
    for agent in script.agents.values():
        if isinstance(reference := agent.options.get("prompt"), Text):
            yield reference


def _beside(file: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path.replace("\\", "/")))


def as_saved(file: str, paths: Collection[str]) -> str:
    """The path of a script, whose suffix may be in another case than the import has it."""
    alike = (path for path in paths if path[:-5] == file[:-5] and path.lower() == file.lower())
    return file if file in paths else max(alike, default=file)


class _Merger:
    """Follows the imports, each where it is written and each file once. The definition met last wins."""

    def __init__(
        self, bundle: Bundle, read: Callable[[str], str | None], near: Callable[[str], Collection[str]]
    ) -> None:
        self.script = Script(entry := bundle["entry"], bundle.get("format", 1))
        self.prompts_folder: str | None = None
        self._read, self._near, self._unreadable = read, near, bundle["unreadable"]
        self._include(Name(entry, file=entry, line=1, column=1), entry, ())

    def report(self, place: Place, code: str, message: str) -> None:
        self.script.problems.append(Problem.at(place, code, message))

    def _include(self, place: Place, file: str, importers: tuple[str, ...]) -> None:
        sources = self.script.sources
        if file in importers:
            cycle = " -> ".join((*importers[importers.index(file) :], file))
            self.report(place, "import", f"These files import each other: {cycle}.")
        elif file in sources:
            return
        elif len(importers) > MAX_IMPORT_DEPTH:
            self.report(place, "limit", f"Imports go more than {MAX_IMPORT_DEPTH} deep here.")
        elif len(sources) >= MAX_FILES:
            self.report(place, "limit", f"A script has at most {MAX_FILES} files, and this is one more.")
        elif (text := self._read(file)) is None:
            why = self._unreadable.get(file, "there is no such file.")
            self.report(place, "import" if importers else "file", f"Cannot read {file}: {why}")
        else:
            sources[file] = text
            self._merge(file, (*importers, file))

    def _merge(self, file: str, importers: tuple[str, ...]) -> None:
        parsed = parse(self.script.sources[file], file)
        self.script.problems += parsed.problems
        lines: dict[str, int] = {}
        for node in parsed.declarations:
            if isinstance(node, Import):
                self._import(node.path, importers)
            elif isinstance(node, Unsupported):
                self.script.unsupported.append(node)
            else:
                kind, name = _kind(node), node.name.text
                label = kind if kind == name else f"{kind} {name}"
                if label in lines:
                    self.report(node.name, "duplicate", f"`{label}` is already declared on line {lines[label]}.")
                lines.setdefault(label, node.line)
                if isinstance(node, Option) and kind == "prompts":
                    self._set_prompts_folder(node)
                elif kind in _SINGLE:
                    setattr(self.script, kind, node)
                else:
                    getattr(self.script, _NAMESPACES.get(kind, f"{kind}s"))[name] = node

    def _import(self, path: Text, importers: tuple[str, ...]) -> None:
        has_suffix = path.value.lower().endswith(".loom")
        name = path.value[:-5] if has_suffix else path.value
        if "://" in name:
            self.report(
                path, "unsupported", "ripstop does not support `import` from a URL. Save the file, and import it."
            )
        elif not name or not name.isprintable() or posixpath.isabs(name):
            self.report(path, "import", 'An import is a path from this file, such as "shared/agents.loom".')
        elif name != _BUILT_IN:
            file = _beside(path.file, path.value if has_suffix else f"{name}.loom")
            self._include(path, as_saved(file, self._near(file)), importers)

    def _set_prompts_folder(self, option: Option) -> None:
        if isinstance(option.value, Text) and option.value.value.isprintable():
            self.prompts_folder = _beside(option.file, option.value.value)
        else:
            self.report(option.value, "prompt", '`prompts` takes a folder in quotes, such as "prompts".')


def _kind(node: TopLevel) -> str:
    if isinstance(node, Declaration):
        return node.kind
    return node.name.text if isinstance(node, Option) else type(node).__name__.removesuffix("Node").lower()


class _Reader:
    """Fills a bundle from the disk."""

    def __init__(self, entry: Path, texts: Mapping[Path, str]) -> None:
        self.folder = entry.parent
        self.bundle = Bundle(entry=entry.name, files={}, prompts="prompts", unreadable={}, format=FORMAT)
        self._texts = {os.path.abspath(path): text for path, text in texts.items()}
        self._room = MAX_TOTAL_CHARACTERS

    def read(self, file: str, limit: int) -> str | None:
        if file in self.bundle["files"] or file in self.bundle["unreadable"]:
            return self.bundle["files"].get(file)
        try:
            text = tidy(self._text(os.path.abspath(self.folder / file), limit))
        except UnicodeError:
            why = "it is not UTF-8 text. Save it as UTF-8."
        except OSError as error:
            why = f"{error.strerror.lower() if error.strerror else error}."
        else:
            if len(text) <= self._room:
                self._room -= len(text)
                self.bundle["files"][file] = text
                return text
            why = f"with it, the script and its prompts are over {MAX_TOTAL_CHARACTERS:,} characters."
        self.bundle["unreadable"][file] = why
        return None

    def _text(self, path: str, limit: int) -> str:
        if path in self._texts:
            return self._texts[path]
        if (size := os.stat(path).st_size) > limit:
            raise OSError(f"it has {size:,} bytes, and the limit is {limit:,}")
        if not os.path.isfile(path):
            raise OSError("it is not a file")
        if "\0" in (text := Path(path).read_text("utf-8")):
            raise OSError("it has a null character in it. Remove that, and save it as UTF-8")
        return text

    def read_prompt(self, reference: str) -> None:
        id, folder = reference.partition("@")[0], self.bundle["prompts"]
        beside, versions = self._list(folder), self._list(f"{folder}/{id}")
        names = [*beside, *(f"{id}/{name}" for name in versions)]
        found = prompt_files.choose(reference, folder, (posixpath.normpath(f"{folder}/{name}") for name in names))
        if found is None:
            others = set(map(prompt_files.id_of, beside)) - {id}
            pinned = reference.partition("@")[2].lstrip("v")
            wanted = f"{id}/v{pinned}.md" if pinned else f"{id}.md or {id}/v1.md"
            advice = f" {suggestion(id, others)}" if others and not pinned else ""
            self.bundle["unreadable"][reference] = f"{folder}/ has no {wanted}.{advice}"
        elif self.read(found, prompt_files.MAX_PROMPT_BYTES) is None:
            self.bundle["unreadable"][reference] = f"{found}: {self.bundle['unreadable'][found]}"

    def beside(self, file: str) -> list[str]:
        """The paths in the file's folder."""
        folder = posixpath.dirname(file)
        return [posixpath.join(folder, name) for name in self._list(folder)]

    def _list(self, folder: str) -> list[str]:
        path = os.path.abspath(self.folder / folder)
        unsaved = [os.path.basename(each) for each in self._texts if os.path.dirname(each) == path]
        try:
            return os.listdir(path) + unsaved
        except OSError:
            return unsaved
