"""What a script's words mean and where they are defined: hover, go to definition and the outline."""

import re
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types

from ripstop.loom.anatomy import statements, writes
from ripstop.loom.bundle import as_saved
from ripstop.loom.lsp.cursors import Cursor, Named, cursor_at, namespaces
from ripstop.loom.lsp.documents import Document, point_of
from ripstop.loom.lsp.glossary import BUILT_IN_VARIABLES, KEYWORDS, options_at
from ripstop.loom.lsp.projects import Project
from ripstop.loom.lsp.variables import Scope, describe
from ripstop.loom.problems import Place
from ripstop.loom.syntax.tree import Declaration, Ladder, Workflow
from ripstop.loom.syntax.values import PLACEHOLDER, Name

_MOST_SHOWN = 1500
_TOP = types.Range(types.Position(0, 0), types.Position(0, 0))
_Kind = types.SymbolKind
_KINDS = {"agent": _Kind.Class, "workflow": _Kind.Function, "measure": _Kind.Function, "ladder": _Kind.Enum}


@dataclass(frozen=True)
class Meaning:
    markdown: str
    location: types.Location | None = None


def meaning_at(project: Project, document: Document, position: types.Position) -> Meaning | None:
    if (cursor := cursor_at(document, document.point(position))) is None:
        return None
    word, wanted = cursor.token.text.strip('"'), cursor.wanted
    if wanted == "import":
        return _imported(project, document, word)
    if wanted == "prompt" and (prompt := project.script.prompts.get(word)):
        location = types.Location(project.uri(project.path(prompt.file)), _TOP)
        return Meaning(_fenced(f"{prompt.file}\n\n{prompt.text}", "text"), location)
    if not cursor.quoted:
        if cursor.option is None and (rule := options_at(cursor).get(word)):
            return Meaning(f"`{word}` {rule}")
        if word in cursor.expected and cursor.trail[-1:] != ("return",):
            return Meaning(KEYWORDS[word]) if word in KEYWORDS else None
    if wanted == "variable":
        return _variable(project, cursor)
    return _declared(project, cursor, word) if wanted or not cursor.quoted else None


def _fenced(text: str, language: str = "loom") -> str:
    """A script's text stays text: none of it can close the fence and become a link or an image."""
    text = text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]} ..."
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text}\n{fence}"


def _location(project: Project, place: Place) -> types.Location:
    document = project.document(place.file)
    return types.Location(document.uri, document.word_span(place))


def _imported(project: Project, document: Document, written: str) -> Meaning | None:
    folder = document.file.rpartition("/")[0] or "."
    for ending in ("", ".loom"):
        named = project.path(f"{folder}/{written}{ending}".replace("\\", "/"))
        path = Path(as_saved(str(named), [*map(str, project.files)]))
        if file := project.files.get(path):
            return Meaning(_fenced(project.document(file).text), types.Location(project.uri(path), _TOP))
    return None


def _variable(project: Project, cursor: Cursor) -> Meaning | None:
    path, reached = cursor.token.text, len(cursor.typed)
    if cursor.quoted:
        match = next((each for each in PLACEHOLDER.finditer(path) if each.start() <= reached < each.end()), None)
        if match is None:
            return None
        path, reached = match[1], max(reached - match.start(1), 0)
    path = path[:reached] + path[reached:].partition(".")[0]
    name, scope = path.partition(".")[0], Scope(project.script, cursor)
    if (variable := scope.variables.get(name)) is None:
        return Meaning(BUILT_IN_VARIABLES[name]) if name in BUILT_IN_VARIABLES else None
    shape, line = describe(scope.shapes(path)), variable.name.line
    setting = f"// line {line}\n{cursor.document.lines[line - 1].strip()}"
    shown = f"{path}: {shape}\n{setting}" if shape else setting
    return Meaning(_fenced(shown), _location(project, variable.name))


def _declared(project: Project, cursor: Cursor, word: str) -> Meaning | None:
    script, wanted = project.script, cursor.wanted
    if wanted == "rung":
        ladders = sorted(script.ladders.values(), key=lambda ladder: ladder != cursor.declaration)
        rungs = ((ladder, rung) for ladder in ladders for rung in ladder.rungs if rung.name.text == word)
        return next((_shown(project, ladder, rung.name) for ladder, rung in rungs), None)
    # Where broken text leaves the kind unknown, any declaration of that name will do.
    for kind, declared in namespaces(script).items():
        if wanted in (kind, None) and (found := declared.get(word.partition(".")[0])):
            return _shown(project, found, found.name)
    return None


def _shown(project: Project, declaration: Named, name: Place) -> Meaning:
    document = project.document(declaration.file)
    text = document.text[document.offset(point_of(declaration)) : document.offset(document.end(declaration))]
    return Meaning(_fenced(text), _location(project, name))


def outline(document: Document) -> list[types.DocumentSymbol]:
    """The declarations of one file, each with its options, variables or rungs."""
    return [_symbol(document, node) for node in document.declarations if isinstance(node, Named)]


def _symbol(document: Document, node: Named) -> types.DocumentSymbol:
    keyword = node.kind if isinstance(node, Declaration) else type(node).__name__.removesuffix("Node").lower()
    kind, names = _parts(node)
    first = {name.text: name for name in reversed(names) if name.text.strip()}  # editors refuse a blank name
    spans = {name.text: document.word_span(name) for name in sorted(first.values(), key=point_of)}
    return types.DocumentSymbol(
        node.name.text,
        _KINDS.get(keyword, _Kind.Object),
        document.span(point_of(node), document.end(node)),
        document.span(point_of(node.name), (node.name.line, node.name.column + len(node.name.text))),
        detail=keyword,
        children=[types.DocumentSymbol(name, kind, span, span) for name, span in spans.items()],
    )


def _parts(node: Named) -> tuple[types.SymbolKind, list[Name]]:
    if isinstance(node, Declaration):
        return _Kind.Property, [option.name for option in node.options.entries]
    if isinstance(node, Workflow):
        return _Kind.Variable, [*node.parameters, *(name for each in statements(node.body) for name in writes(each))]
    return _Kind.EnumMember, [rung.name for rung in node.rungs] if isinstance(node, Ladder) else []
