"""The scripts that the editor's open files make, with unsaved text in place of what is on disk."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from pygls.uris import to_fs_path
from pygls.workspace import Workspace

from ripstop.loom.bundle import compile_bundle, read_bundle
from ripstop.loom.lsp.documents import Document


def path_of(uri: str) -> Path:
    """A buffer that was never saved is given a path in a folder that does not exist."""
    return Path(os.path.abspath(to_fs_path(uri) or f"/unsaved buffers/{quote(uri, safe='')}"))


class Project:
    """An entry script with its imports and prompts."""

    def __init__(self, entry: Path, workspace: Workspace, texts: dict[Path, str]) -> None:
        self.folder = entry.parent
        bundle = read_bundle(entry, texts=texts)
        self.script = compile_bundle(bundle)
        self.prompts_folder = self.path(bundle["prompts"])
        self.files = {self.path(file): file for file in (entry.name, *self.script.sources)}
        self._texts, self._codec = texts, workspace.position_codec
        self._uris = {path_of(each.uri): each.uri for each in workspace.text_documents.values()}
        self._documents: dict[str, Document] = {}

    def path(self, file: str) -> Path:
        return Path(os.path.abspath(self.folder / file))

    def uri(self, path: Path) -> str:
        return self._uris.get(path) or path.as_uri()

    def document(self, file: str) -> Document:
        if file not in self._documents:
            path = self.path(file)
            text = self._texts.get(path, self.script.sources.get(file, ""))
            self._documents[file] = Document(self.uri(path), file, text, self._codec)
        return self._documents[file]


def open_projects(workspace: Workspace, edited: dict[Path, str] | None = None) -> Iterator[Project]:
    """One for each open script that no other open script imports: an imported one may need its importer."""
    opened = {path_of(each.uri): each for each in workspace.text_documents.values()}
    texts = {path: each.source for path, each in opened.items()} | (edited or {})
    entries = [path for path, each in opened.items() if each.language_id == "loom" or path.suffix.lower() == ".loom"]
    projects = {entry: Project(entry, workspace, texts) for entry in entries}
    covered: set[Path] = set()
    for entry in sorted(entries, key=lambda entry: -len(projects[entry].files)):
        if entry not in covered:
            covered.update(projects[entry].files)
            yield projects[entry]


def find(workspace: Workspace, uri: str, text: str | None = None) -> tuple[Project, Document]:
    """A file and the project that it is in. `text` stands in for the file's own."""
    path = path_of(uri)
    edited = {} if text is None else {path: text}
    holding = (project for project in open_projects(workspace, edited) if path in project.files)
    project = next(holding, None) or Project(path, workspace, edited)
    return project, project.document(project.files[path])
