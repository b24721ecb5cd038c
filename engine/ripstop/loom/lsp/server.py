"""Binds the protocol's requests to the modules that answer them, and publishes the checker's problems."""

import asyncio
from importlib.metadata import version
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import Workspace

from ripstop.loom.checking import all_problems
from ripstop.loom.graphing import as_data, draw
from ripstop.loom.lsp.completion import complete
from ripstop.loom.lsp.meanings import meaning_at, outline
from ripstop.loom.lsp.projects import find, open_projects
from ripstop.loom.problems import Problem

_PAUSE = 0.15  # seconds without a keystroke before a check
_Kind = types.CompletionItemKind
# What each mark offers unasked. After a block's brace or a closing quote, Enter must not accept a keyword.
_TRIGGERS = {"{": [_Kind.Variable], ".": [_Kind.Field], **{mark: [_Kind.File, _Kind.Folder] for mark in '"/'}}
_CHANGES = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_SAVE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
)
_MOST_IN_A_FILE = 500


class _Publisher:
    """Checks every open script once typing pauses, as a change to one file may mend or break another."""

    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._marked: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def schedule(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_PAUSE, self._publish)

    def _publish(self) -> None:
        found = diagnose(self._server.workspace)
        # Clearing comes first: a file that was just opened or closed may be here under two spellings of its URI.
        for uri in (*(uri for uri in self._marked if uri not in found), *found):
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found.get(uri, [])))
        self._marked = [uri for uri, diagnostics in found.items() if diagnostics]


def build() -> LanguageServer:
    # Whole texts, since pygls misplaces a partial change that follows a form feed or U+2028.
    server = LanguageServer("ripstop", version("ripstop"), text_document_sync_kind=types.TextDocumentSyncKind.Full)
    publisher = _Publisher(server)
    for change in _CHANGES:
        server.feature(change)(lambda params: publisher.schedule())

    @server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=list(_TRIGGERS)))
    def completion(params: types.CompletionParams) -> list[types.CompletionItem]:
        items = complete(server.workspace, params.text_document.uri, params.position)
        kinds = _TRIGGERS.get(params.context.trigger_character or "") if params.context else None
        return [item for item in items if kinds is None or item.kind in kinds]

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def hover(params: types.HoverParams) -> types.Hover | None:
        meaning = meaning_at(*find(server.workspace, params.text_document.uri), params.position)
        return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, meaning.markdown)) if meaning else None

    @server.feature(types.TEXT_DOCUMENT_DEFINITION)
    def definition(params: types.DefinitionParams) -> types.Location | None:
        meaning = meaning_at(*find(server.workspace, params.text_document.uri), params.position)
        return meaning.location if meaning else None

    @server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    def symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
        return outline(find(server.workspace, params.text_document.uri)[1])

    @server.feature("ripstop/workflows")
    def workflows(params: Any) -> dict[str, Any]:
        """For the extension's preview and its run command."""
        project, _ = find(server.workspace, params.uri)
        script = project.script
        return {
            "entry": str(project.path(script.entry)),
            "complete": script.complete,
            "parameters": {name: [each.text for each in flow.parameters] for name, flow in script.workflows.items()},
            **as_data(draw(script.workflows.values())),
        }

    return server


def diagnose(workspace: Workspace) -> dict[str, list[types.Diagnostic]]:
    """The checker's problems, by URI. Every file of every open script has an entry, if only an empty one."""
    found: dict[str, list[types.Diagnostic]] = {}
    for project in open_projects(workspace):
        for path in project.files:
            found.setdefault(project.uri(path), [])
        for problem in sorted(all_problems(project.script), key=lambda problem: problem.severity):
            document = project.document(problem.file)
            if len(listed := found.setdefault(document.uri, [])) < _MOST_IN_A_FILE:
                diagnostic = types.Diagnostic(
                    document.word_span(problem), problem.message, _severity(problem), problem.code, source="ripstop"
                )
                if diagnostic not in listed:  # two scripts may import one file
                    listed.append(diagnostic)
    return found


def _severity(problem: Problem) -> types.DiagnosticSeverity:
    if problem.severity == "error":
        return types.DiagnosticSeverity.Error
    # Python files are never loaded here, so every task is unknown.
    return types.DiagnosticSeverity.Hint if problem.code == "unknown-task" else types.DiagnosticSeverity.Warning
