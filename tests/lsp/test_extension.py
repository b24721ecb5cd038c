"""The VS Code extension: its snippets against the real checker, and its own tests under Node."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ripstop.loom.bundle import compile_bundle
from ripstop.loom.checking import check
from ripstop.loom.syntax.lexer import DECLARATIONS
from tests.support.scripts import bundle_of

EXTENSION = Path(__file__).parents[2] / "workflows" / "vscode"
SNIPPETS = json.loads((EXTENSION / "snippets.json").read_text())


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_is_sound_as_inserted(name):
    text = re.sub(r"\$\{\d+:([^}]*)\}|\$\d+", lambda stop: stop[1] or "", "\n".join(SNIPPETS[name]["body"]))
    if text.split()[0] not in DECLARATIONS:
        text = f"workflow Main {{\n{text}\n}}"
    problems = check(compile_bundle(bundle_of(text)))
    assert [each for each in problems if each.severity == "error" and not each.code.startswith("unknown-")] == []


@pytest.fixture
def installed(tmp_path):
    """A copy of the extension, beside its modules."""
    if not (modules := os.environ.get("RIPSTOP_TEST_VSCODE_MODULES")):
        pytest.skip("Set RIPSTOP_TEST_VSCODE_MODULES to the node_modules installed from workflows/vscode/package.json")
    copy = shutil.copytree(EXTENSION, tmp_path / "vscode", ignore=shutil.ignore_patterns("node_modules"))
    (copy / "node_modules").symlink_to(Path(modules).resolve())
    return copy


def test_the_grammar_and_the_commands_under_node(installed):
    done = subprocess.run(["npm", "test"], cwd=installed, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"pass [1-9]", done.stdout)
