"""The manual's examples run, print what it says they print, and its links lead somewhere."""

import ast
import re
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from ripstop.cli.authoring.templating import GUIDE
from ripstop.testing import ScriptedModel
from tests.support import transitions

ROOT = Path(__file__).parent.parent
ARCHITECTURE = ROOT / "docs" / "architecture.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", GUIDE, *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass
class Example:
    place: str
    code: str
    is_fragment: bool
    prints: str | None = None


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    """The Python blocks, each with the text block that follows it after the words "It prints"."""
    found, last, prose = [], None, ""
    for token in tokens(page):
        if token.type == "inline":
            prose += token.content
        elif token.type == "fence":
            language, *flags = token.info.split() or [""]
            if last and language == "text" and "It prints" in prose:
                last.prints = token.content
            last, prose = None, ""
            if language == "python":
                found.append(last := Example(f"{page.name}:{token.map[0] + 1}", token.content, "fragment" in flags))
    return found


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    return [child.attrs.get("href") or child.attrs["src"] for child in inline if child.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them from headings."""
    parsed = tokens(page)
    headings = [parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


EXAMPLES = [example for page in PAGES for example in examples(page)]


def each(fragments):
    chosen = [example for example in EXAMPLES if example.is_fragment == fragments]
    return pytest.mark.parametrize("example", chosen, ids=lambda example: example.place)


@each(fragments=False)
def test_a_program_runs(example, tmp_path, monkeypatch, capsys):
    program = tmp_path / "example.py"
    program.write_text(example.code, encoding="utf-8")
    monkeypatch.setattr(sys, "argv", [str(program)])
    monkeypatch.setenv("RIPSTOP_MODEL", ScriptedModel.model)
    with ScriptedModel(lambda messages: "A scripted answer."):
        runpy.run_path(str(program), run_name="__main__")
    if example.prints is not None:
        assert capsys.readouterr().out == example.prints


@each(fragments=True)
def test_a_fragment_compiles(example):
    compile(example.code, example.place, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            assert target.exists(), f"{page.name} links to {link.path}, which does not exist."
            if link.fragment and target.suffix == ".md":
                assert unquote(link.fragment) in anchors(target)


def test_an_example_is_paired_with_what_it_prints(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\na\n```\n\nIt prints:\n\n```text\n1\n```\n\n```python fragment\nb\n```\n\n```text\n2\n```\n"
    )
    assert examples(page) == [Example("page.md:1", "a\n", False, "1\n"), Example("page.md:11", "b\n", True)]


@pytest.mark.parametrize("table", ["steps", "runs"])
def test_the_architecture_page_shows_the_state_machine(table):
    assert transitions.diagram(table) in ARCHITECTURE.read_text(), "Paste in: python -m tests.support.transitions"


def test_the_files_that_the_architecture_page_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", ARCHITECTURE.read_text())
    files = [
        f"/{file.relative_to(ROOT)}" for top in ("engine", "tests", "workers") for file in (ROOT / top).rglob("*.py")
    ]
    assert named and [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
