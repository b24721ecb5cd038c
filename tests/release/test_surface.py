"""A program that uses a name, argument, flag or route from the manual keeps working."""

import re

import pytest

from ripstop import Context, Run
from tests.release import surface


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("surface"))
        return surface.offered()


def test_nothing_released_is_gone_or_changed(offered):
    assert sorted(surface.released() - offered.keys()) == []


def test_all_that_the_manual_shows_is_listed(offered):
    new = sorted({line for line, shown in offered.items() if shown} - surface.released())
    assert new == [], "Promise these with `python -m tests.release.surface`, or add chance matches to NOT_MEANT."


def test_nothing_else_is_listed(offered):
    assert sorted(line for line in surface.released() if offered.get(line) is False) == []


def test_every_import_in_the_manual_is_listed():
    statements = re.findall(r"\bfrom (ripstop[\w.]*) import (\w+(?:, \w+)*)", "\n".join(surface.pages()))
    imported = {f"import {module}.{name}" for module, names in statements for name in names.split(", ")}
    assert imported and imported <= surface.released()


def test_a_documented_method_cannot_go_or_change_unnoticed(monkeypatch):
    monkeypatch.delattr(Context, "sleep")
    monkeypatch.setattr(Run, "result", lambda self, seconds=None: None)
    gone = surface.released() - {line for line, _ in surface.python()}
    assert {"python ripstop.Context.sleep(duration)", "python ripstop.Run.result: timeout= at 1"} <= gone
