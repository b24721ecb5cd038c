"""pygls's client talks to `ripstop lsp --stdio` in a process of its own."""

import asyncio
import sys

from lsprotocol import types
from pygls.lsp.client import LanguageClient

MAIN = (
    'import "shared/agents"\r\n'
    "workflow Main(topic) {\r\n"
    '  delegate "\U0001f600\u2028 {topic}" to Writr -> draft\r\n'
    '  return "{draft.title}"\r\n'
    "}\r\n"
)
AGENTS = 'agent Writer { model: "m"  output_schema: { title: string }  temprature: 1 }\n'


class Editor(LanguageClient):
    def __init__(self):
        super().__init__("test", "1")
        self.shown, self.news = {}, asyncio.Event()

        @self.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.shown[params.uri] = [
                (each.code, each.range.start.line, each.range.start.character, each.range.end.character)
                for each in params.diagnostics
            ]
            self.news.set()

    async def shows(self, expected):
        try:
            async with asyncio.timeout(60):
                while {uri: found for uri, found in self.shown.items() if found} != expected:
                    await self.news.wait()
                    self.news.clear()
        except TimeoutError:
            raise AssertionError(f"The editor shows {self.shown}") from None

    def open(self, uri, text):
        self.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "loom", 1, text)))

    def edit(self, uri, text):
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.text_document_did_change(
            types.DidChangeTextDocumentParams(types.VersionedTextDocumentIdentifier(2, uri), [change])
        )

    def close(self, uri):
        self.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))


async def session(editor, folder):
    (folder / "shared").mkdir(parents=True)
    (folder / "shared/agents.loom").write_text(AGENTS)
    main, agents = (folder / "main.loom").as_uri(), (folder / "shared/agents.loom").as_uri()
    document = types.TextDocumentIdentifier(main)
    started = await editor.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    assert started.capabilities.position_encoding == "utf-16"
    editor.initialized(types.InitializedParams())

    editor.open(main, MAIN)  # it is not on disk
    misspelt = {agents: [("option", 0, 61, 71)]}
    await editor.shows({main: [("unknown-agent", 2, 28, 33)], **misspelt})
    offered = await editor.text_document_completion_async(types.CompletionParams(document, types.Position(2, 30)))
    assert [(each.label, each.text_edit.range.start.character) for each in offered] == [("Writer", 28)]
    brace = types.CompletionContext(types.CompletionTriggerKind.TriggerCharacter, "{")
    assert not await editor.text_document_completion_async(
        types.CompletionParams(document, types.Position(1, 22), brace)
    )

    editor.edit(main, MAIN.replace("Writr", "Writer"))
    await editor.shows(misspelt)
    found = await editor.text_document_definition_async(types.DefinitionParams(document, types.Position(2, 30)))
    assert (found.uri, found.range.start) == (agents, types.Position(0, 6))
    hover = await editor.text_document_hover_async(types.HoverParams(document, types.Position(3, 19)))
    assert "draft.title: string" in hover.contents.value
    (symbol,) = await editor.text_document_document_symbol_async(types.DocumentSymbolParams(document))
    assert (symbol.name, symbol.range.end) == ("Main", types.Position(4, 1))
    assert [each.name for each in symbol.children] == ["topic", "draft"]
    script = await editor.protocol.send_request_async("ripstop/workflows", {"uri": main})
    assert (script.entry, script.parameters.Main) == (str(folder / "main.loom"), ["topic"])
    assert "delegate" in [node.kind for node in script.nodes]

    editor.open(agents, AGENTS.replace("temprature", "temperature"))
    await editor.shows({})
    editor.close(agents)  # without saving
    await editor.shows(misspelt)
    editor.close(main)
    editor.open("untitled:Untitled-1", "\ufeffagnt")
    await editor.shows({"untitled:Untitled-1": [("syntax", 0, 1, 5)]})


def test_a_session_over_stdio(tmp_path):
    async def run():
        editor = Editor()
        await editor.start_io(sys.executable, "-m", "ripstop", "lsp", "--stdio")
        try:
            await session(editor, tmp_path / "my café #1")
        finally:
            await editor.shutdown_async(None)
            editor.exit(None)
            await editor.stop()
        assert editor._server.returncode == 0

    asyncio.run(run())
