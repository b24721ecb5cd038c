"""What moving or packing the modules must not break."""

import ast
import importlib
import inspect
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import ripstop
from ripstop import Budget
from ripstop.autonomy.decision import Verdict
from ripstop.client.session_info import SessionInfo
from ripstop.guards.pii import Span
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.states import RunStatus
from ripstop.kernel.values.classes import Classes
from ripstop.knowledge.passages import Passage


@pytest.mark.parametrize("name", ["ripstop", "ripstop.tools", "ripstop.testing"])
def test_python_and_type_checkers_see_the_same_public_names(name):
    package = importlib.import_module(name)
    block = next(node for node in ast.parse(inspect.getsource(package)).body if isinstance(node, ast.If))
    checked = {
        each.name: getattr(importlib.import_module(node.module), each.name)
        for node in block.body
        for each in node.names
    }
    assert {each: getattr(package, each) for each in package.__all__} == checked


def test_the_package_is_imported_from_a_zip(tmp_path):
    archive = shutil.make_archive(tmp_path / "lib", "zip", Path(ripstop.__file__).parent.parent, "ripstop")
    code = f"import sys; sys.path.insert(0, {archive!r}); import ripstop; print(ripstop.NotDone, ripstop)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).count(archive) == 1


@pytest.mark.parametrize(
    ("stored", "cls"),
    [
        ("ripstop.autonomy.deciding:Verdict", Verdict),
        ("ripstop.guards.spans:Span", Span),
        ("ripstop.kernel.budgets:Budget", Budget),
        ("ripstop.kernel.budgets:Spend", Spend),
        ("ripstop.kernel.records:RunStatus", RunStatus),
        ("ripstop.client.sessions:SessionInfo", SessionInfo),
        ("ripstop.knowledge.passages:Passage", Passage),
        ("ripstop.agents.records:Budget", None),
    ],
)
def test_a_class_that_users_store_is_found_wherever_it_is_in_its_package(stored, cls):
    assert Classes(SimpleNamespace(classes=()), may_have_moved=False).find(stored) is cls
