import json
import os
import runpy
from functools import partial
from pathlib import Path

import pytest

from ripstop import testing
from ripstop.cli.authoring.templating import SOURCES

AFTER_PAYING = {"python": "just after support#1/refund#1 ran", "loom": "just after line17#1/refund#1 ran"}


@pytest.mark.parametrize("template", SOURCES)
def test_a_new_project_is_sound(ripstop, template):
    assert "cd 'my desk'" in ripstop("init", "my desk", "--template", template.upper()).stdout
    lacks = json.loads(ripstop("next", "my desk", "--json").stdout)["lacks"]
    assert [lack["code"] for lack in lacks] == ["model"]
    os.chdir("my desk")
    assert ".env" in Path(".gitignore").read_text().split()
    problems = json.loads(ripstop("check", *SOURCES[template], "--json").stdout)["problems"]
    assert [each for each in problems if "so it uses RIPSTOP_MODEL" not in each["message"]] == []
    assert json.loads(ripstop("audit", *SOURCES[template], "--json").stdout)["findings"] == []


@pytest.mark.parametrize("template", SOURCES)
def test_its_demo_and_its_tests_pass_with_no_key(ripstop, template, capsys, monkeypatch, tmp_path):
    ripstop("init", ".", "--template", template)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    # Every crash point would take half a minute. This is the one at which a payment could be repeated.
    monkeypatch.setattr(testing, "crash_everywhere", partial(testing.crash_everywhere, only=AFTER_PAYING[template]))
    try:
        runpy.run_path("demo.py", run_name="__main__")
        demo = capsys.readouterr().out
        assert pytest.main(["-q", "-p", "no:cacheprovider", "-p", "no:schemathesis", "-p", "no:timeout"]) == 0
        assert "4 passed" in capsys.readouterr().out
    finally:
        ripstop("--version")  # forgets the project's modules
    assert "scripted" in demo
    assert "paused. Payments: 0" in demo
    assert demo.endswith("Reply: We have refunded $349.00.\nPayments: 1\n")
    assert not Path("ledger.jsonl").exists()


@pytest.mark.parametrize("template", SOURCES)
def test_its_golden_cases_run(ripstop, template):
    ripstop("init", ".", "--template", template)
    done = ripstop("eval", *SOURCES[template], "--mock")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 unjudged" in done.stdout


def test_a_file_in_the_way_stops_it_before_it_writes(ripstop, write):
    write({"steps.py": "mine"})
    done = ripstop("init", ".")
    assert (done.returncode, os.listdir(), Path("steps.py").read_text()) == (2, ["steps.py"], "mine")
    assert "already has steps.py" in done.stderr
    assert "Cannot make" in ripstop("init", "steps.py").stderr


def test_a_readme_is_kept_and_a_second_init_is_harmless(ripstop, write):
    write({"README.md": "mine"})
    assert "Kept your own: README.md\n" in ripstop("init", ".").stdout
    assert ripstop("init", ".").returncode == 0
    assert Path("README.md").read_text() == "mine"
