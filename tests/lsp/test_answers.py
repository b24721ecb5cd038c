"""Completion, hover, definitions and diagnostics, in this process. `|` marks the cursor."""

import random
import re
from pathlib import Path

import pytest
from lsprotocol import types
from pygls.workspace import Workspace

from ripstop.loom.lsp.completion import complete
from ripstop.loom.lsp.meanings import meaning_at, outline
from ripstop.loom.lsp.projects import find
from ripstop.loom.lsp.server import diagnose

SHARED = """agent Judge { model: "m"  output_schema: { ok: boolean, jobs: list<{ id: string }> } }
tool Sums { use: calculator }
persona Kind { role: "r" }
workflow Other(depot) { note depot }
"""
FLOW = 'workflow Main(topic) {\n  delegate "x" to Judge -> verdict\n  '


@pytest.fixture
def typed(tmp_path):
    (tmp_path / "shared.loom").write_text(SHARED)
    (tmp_path / "prompts/triage").mkdir(parents=True)
    (tmp_path / "prompts/triage/v2.md").write_text("Sort it. ``` ![x](y)")

    def opened(text):
        before, _, after = f'import "shared"\n{text}'.partition("|")
        workspace, uri = Workspace(None), (tmp_path / "main.loom").as_uri()
        workspace.put_text_document(types.TextDocumentItem(uri, "loom", 1, before + after))
        return workspace, uri, types.Position(before.count("\n"), len(before.rpartition("\n")[2]))

    return opened


@pytest.mark.parametrize(
    ("text", "offered", "left_out"),
    [
        ("ag|", "agent workflow import", "delegate"),
        (FLOW + "de|", "delegate alt retry expecting", "agent approve max topic"),
        (FLOW + "run Pay() |\n}", "approve on_declined note", "expecting"),
        (FLOW + "what is this\n  lo|\n}", "loop", "agent"),
        (FLOW + 'delegate "x" to |', "Judge", "Sums topic delegate"),
        (FLOW + "delegate topic -> J| -> y }", "Judge", "topic"),
        (FLOW + 'broadcast "x" to [Judge, |', "Judge", "topic"),
        (FLOW + "use |", "Sums web_search", "Judge"),
        (FLOW + "call |", "Other", "Judge"),
        (FLOW + "call Other(|", "depot", "topic"),
        (FLOW + "call Other(depot = |", "topic verdict", "depot"),
        (FLOW + 'note "Hi {|', "topic verdict _budget _approved_by", "depot note"),
        (FLOW + 'note "Hi {verdict.|\n  note "b"\n}', "ok jobs", "topic"),
        (FLOW + 'note "one\ntwo {verdict.o|}" }', "ok", "topic"),
        (FLOW + 'for each job in verdict.jobs { note "{job.|}" } }', "id", "ok"),
        (FLOW + 'for each job in verdict.jobs {\n    note "{job.|', "id", "ok"),
        (FLOW + "alt (verdict.|", "ok", "topic"),
        (FLOW + "expecting { a: |", "string enum", "topic"),
        (FLOW + 'note "Hi |" }', "", "topic note"),
        (FLOW + "// to |", "", "Judge note"),
        ("agent A {\n  mo|", "model tools guard knowledge", "delegate base_url"),
        ("agent A { budget { calls: 1 } | }", "model", "calls"),
        ("agent A { guard { | } }", "pii bias", "model"),
        ("agent A { guard { pii: | } }", "mask block", "bias"),
        ("agent A { tools: [calculator, |", "Sums", "Judge model"),
        ("agent A { persona: | }", "Kind", "Sums"),
        ("agent A { output_schema: { a: | } }", "string", "model"),
        ('agent A { prompt: "|" }', "triage", "Judge"),
        ("tool T { | }", "use", "base_url"),
        ("approval |", "Sums", "Judge"),
        ("approval Sums { | }", "when role approvers summary remind escalate expires", "use"),
        ("approval Sums { when: (a > 1) approvers { | } }", "two three", "role"),
        ("approval Sums { escalate { | } }", "after role", "remind"),
        ("tool T { use: | }", "http shell", "Sums"),
        ("tool T {\n  ba|\n  use: http\n}", "base_url methods", "allow_interpreters"),
        ("tool T {\n  unattended: |\n  use: shell\n}", "true false", "allow"),
        ("schedule S { | }", "cron run", "model"),
        ("schedule S { run: | }", "Other", "Judge"),
        ("decision D { proposed by: |", "Judge", "Other"),
        ("ladder L { rung low { mode: blind } rung high { slip to |", "low", "Judge"),
        ('import "|', "shared.loom", "main.loom"),
    ],
)
def test_completion(typed, text, offered, left_out):
    labels = {item.label for item in complete(*typed(text))}
    assert set(offered.split()) <= labels
    assert not set(left_out.split()) & labels


@pytest.mark.parametrize(
    ("text", "shown", "place"),
    [
        (FLOW + 'handoff "x" to Ju|dge }', "output_schema", ("shared.loom", 0, 6)),
        (FLOW + "use Su|ms(", "use: calculator", ("shared.loom", 1, 5)),
        (FLOW + "call Other|() }", "workflow Other(depot)", ("shared.loom", 3, 9)),
        (FLOW + 'note "a {to|pic}" }', "workflow Main(topic)", ("main.loom", 1, 14)),
        (FLOW + "alt (verdict.o|k) { } }", "verdict.ok: boolean", ("main.loom", 2, 27)),
        (FLOW + "set Judge = 1\n  note Ju|dge }", "set Judge = 1", ("main.loom", 3, 6)),
        (FLOW + "sl|eep 1s }", "durable timer", None),
        ("agent A { tools: [Su|ms] }", "tool Sums", ("shared.loom", 1, 5)),
        ("agent A { temp|erature: 1 }", "from 0 to 2", None),
        ('agent A { prompt: "tri|age" }', "````text\nprompts/triage/v2.md\n\nSort it.", ("v2.md", 0, 0)),
        ('import "sha|red.loom"', "agent Judge", ("shared.loom", 0, 0)),
    ],
)
def test_hover_and_definition(typed, text, shown, place):
    workspace, uri, position = typed(text)
    meaning = meaning_at(*find(workspace, uri), position)
    assert shown in meaning.markdown
    at = meaning.location
    assert (at and (Path(at.uri).name, at.range.start.line, at.range.start.character)) == place


def test_an_imported_file_is_checked_with_its_importer(typed, tmp_path):
    workspace, _, _ = typed('agent Own { model: "m" }')
    uri = (tmp_path / "shared.loom").as_uri()
    workspace.put_text_document(types.TextDocumentItem(uri, "loom", 1, 'workflow W { handoff "x" to Own }'))
    assert not any(diagnose(workspace).values())


def test_any_text_is_answered(typed):
    manual = (Path(__file__).parents[2] / "docs/loom.md").read_text()
    scripts, chance = re.findall(r"```loom\n(.*?)```", manual, re.DOTALL), random.Random(1)
    noise = ["", "", '"', "{", "}", "[", "(", ")", ":", ".", "\r", "\0", "\ud83d", "\U0001f600", "\u201c", " -> "]
    texts = ["|", "workflow W " + "{" * 100 + "|", '"\n' * 300 + "|", 'import "\0/|', "} " * 300 + "a|"]
    for _ in range(150):
        script = chance.choice(scripts)
        cut = chance.randrange(len(script))
        texts.append(f"{script[:cut]}{chance.choice(noise)}|{script[cut + chance.choice([0, 3, 40, 9999]) :]}")
    for text in texts:
        workspace, uri, position = typed(text)
        project, document = find(workspace, uri)
        for point in (position, types.Position(9999, 9999)):
            meaning_at(project, document, point)
        assert all(item.text_edit.range.end.line <= len(document.lines) for item in complete(workspace, uri, position))
        assert all(each.range.start <= each.range.end for each in diagnose(workspace)[uri])
        for symbol in outline(document):  # VS Code refuses the whole outline otherwise
            for inner in (symbol.selection_range, *(child.range for child in symbol.children)):
                assert symbol.range.start <= inner.start <= inner.end <= symbol.range.end, text
