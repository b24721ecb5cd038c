"""The declarations of one file, each with its options, variables or rungs."""

from lsprotocol import types

from ripstop.loom.anatomy import statements, writes
from ripstop.loom.lsp.cursors import Named
from ripstop.loom.lsp.documents import Document, point_of
from ripstop.loom.syntax.tree import Declaration, Ladder, Workflow
from ripstop.loom.syntax.values import Name

_Kind = types.SymbolKind
_KINDS = {"agent": _Kind.Class, "workflow": _Kind.Function, "measure": _Kind.Function, "ladder": _Kind.Enum}


def outline(document: Document) -> list[types.DocumentSymbol]:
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
