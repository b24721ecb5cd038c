"""What may be typed at a point."""

import os
import re
from pathlib import Path

from lsprotocol import types
from pygls.workspace import Workspace

from ripstop.loom.declarations import BUILT_INS
from ripstop.loom.lsp.cursors import Cursor, cursor_at, namespaces
from ripstop.loom.lsp.glossary import BUILT_IN_VARIABLES, KEYWORDS, choices, options_at
from ripstop.loom.lsp.projects import Project, find
from ripstop.loom.lsp.variables import Scope, describe
from ripstop.loom.prompts import REFERENCE, id_of
from ripstop.loom.script import Script

_Kind = types.CompletionItemKind
_Offers = dict[str, tuple[_Kind, str]]  # the kind and the detail of each word

_PATH = re.compile(r"[\w.'-]*", re.ASCII)
_WITH_STATEMENTS = ("", "workflow", "ladder", "decision")  # the others hold options


def complete(workspace: Workspace, uri: str, position: types.Position) -> list[types.CompletionItem]:
    _, written = find(workspace, uri)
    point = written.point(position)
    offset = written.offset(point)
    # With one more letter there is always a word at the cursor, and `alt (claim.)` or `to -> x` parses.
    project, document = find(workspace, uri, f"{written.text[:offset]}x{written.text[offset:]}")
    if (cursor := cursor_at(document, point)) is None:
        return []
    offers, begun = _in_quotes(project, cursor) if cursor.quoted else _bare(project.script, cursor)
    replaced = written.span((point[0], max(point[1] - len(begun), 1)), point)
    return [
        types.CompletionItem(word, kind=kind, detail=detail or None, text_edit=types.TextEdit(replaced, word))
        for word, (kind, detail) in offers.items()
    ]


def _bare(script: Script, cursor: Cursor) -> tuple[_Offers, str]:
    """The offers, and the part of a word that they replace."""
    wanted, (owner, _, begun) = cursor.wanted, cursor.typed.rpartition(".")
    if owner:
        return (_variables(script, cursor, owner) if wanted == "variable" else {}), begun
    offers = _variables(script, cursor, "") if wanted == "variable" else _names(script, wanted)
    if callee := script.workflows.get(cursor.callee or ""):
        offers |= {name.text: (_Kind.Variable, "parameter") for name in callee.parameters}
    if cursor.within in _WITH_STATEMENTS or "boolean" in cursor.expected:
        keywords = sorted(word for word in cursor.expected if word.islower())
        return offers | {word: (_Kind.Keyword, KEYWORDS.get(word, "")) for word in keywords}, begun
    rules = options_at(cursor)
    if cursor.option is None:
        return offers | {name: (_Kind.Property, rule) for name, rule in rules.items()}, begun
    return offers | dict.fromkeys(choices(rules.get(cursor.option, "")), (_Kind.EnumMember, "")), begun


def _in_quotes(project: Project, cursor: Cursor) -> tuple[_Offers, str]:
    typed, wanted = cursor.typed[1:], cursor.wanted
    if wanted == "variable":
        _, brace, path = typed.rpartition("{")
        owner, _, begun = path.rpartition(".")
        return (_variables(project.script, cursor, owner) if brace and _PATH.fullmatch(path) else {}), begun
    if wanted == "import":
        folder, _, begun = typed.rpartition("/")
        own = project.path(cursor.document.file)
        paths = [path for path in _listed(own.parent / folder) if path != own]
        files = {path.name: (_Kind.File, "") for path in paths if path.suffix.lower() == ".loom"}
        return files | {path.name: (_Kind.Folder, "") for path in paths if os.path.isdir(path)}, begun
    if wanted == "prompt":
        ids = (id_of(path.name) for path in _listed(project.prompts_folder))
        return {id: (_Kind.File, "prompt") for id in ids if REFERENCE.fullmatch(id)}, typed
    return _names(project.script, wanted), typed


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except (OSError, ValueError):
        return []


def _names(script: Script, kind: str | None) -> _Offers:
    names = list(namespaces(script).get(kind or "", ()))
    if kind == "rung":
        names = [rung.name.text for ladder in script.ladders.values() for rung in ladder.rungs]
    elif kind == "tool":
        names += BUILT_INS
    return dict.fromkeys(names, (_Kind.Reference, kind or ""))


def _variables(script: Script, cursor: Cursor, owner: str) -> _Offers:
    """The fields of `owner`, or with none the variables."""
    scope = Scope(script, cursor)
    if owner:
        fields = (field for shape in scope.shapes(owner) for field in (shape.fields or {}).items())
        return {name: (_Kind.Field, describe(frozenset([shape]))) for name, shape in fields}
    offers = {name: (_Kind.Variable, describe(each.shapes)) for name, each in scope.variables.items()}
    offers.pop(cursor.token.text, None)  # the word being typed, where it sets a variable
    return offers | {name: (_Kind.Variable, meaning) for name, meaning in BUILT_IN_VARIABLES.items()}
