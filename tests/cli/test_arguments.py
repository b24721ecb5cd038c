"""Sources, the choice of a workflow, and typed values."""

import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest

from ripstop import App, UsageError
from ripstop.cli import run_arguments, sources, values
from ripstop.cli.authoring.project import survey
from ripstop.kernel.signatures import Signature

HEADER = "from ripstop import App\n"
FLOW = "@app.workflow\nasync def {}(ctx): ...\n"


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_and_load(**files):
        Path("code").mkdir()
        for name, text in files.items():
            Path(f"code/{name}.py").write_text(text, encoding="utf-8")
        return sources.load([f"code/{name}.py" for name in files])

    yield write_and_load
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_sources_are_merged_and_may_import_each_other(load):
    app = load(
        second="from first import app\n" + FLOW.format("b"),
        first="\ufeff" + (HEADER + "app = App()\n" + FLOW.format("a")).replace("\n", "\r\n"),
        json=HEADER + "app = App()\n" + FLOW.format("c"),
    )
    assert sorted(app.registry.workflows) == ["a", "b", "c"]
    assert hasattr(sys.modules["json"], "dumps")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"one": "x = 1\nx = (\n"}, r"one\.py, line 2: SyntaxError"),
        ({"one": "import json\n\njson.loads('')\n"}, r"one\.py, line 3: JSONDecodeError"),
        ({"one": "x = 1\n"}, "has no App"),
        ({"one": HEADER + "app = App()", "two": HEADER + "app = App(lease=3)"}, "disagree on lease"),
    ],
)
def test_a_bad_source_names_the_cause(load, files, cause):
    with pytest.raises(UsageError, match=cause):
        load(**files)


@pytest.mark.parametrize(
    ("workflows", "agents", "chosen"),
    [([], ["a"], "a"), (["w"], ["a", "b"], "w"), (["w", "Main"], [], "Main"), (["w"], ["main"], "main")],
)
def test_the_default_workflow(workflows, agents, chosen):
    async def flow(ctx): ...

    app = App()
    for name in workflows:
        app.workflow(name=name)(flow)
    for name in agents:
        app.agent(name)
    assert run_arguments.choose(app.registry, None).name == chosen


@pytest.mark.parametrize(
    ("annotation", "text", "stored"),
    [
        (str, "007", "007"),
        (str, "true", "true"),
        (str | None, "null", "null"),
        (Literal["1", "2"], "1", "1"),
        (int, "007", 7),
        (bool, "Yes", True),
        (float, "1.50", 1.5),
        (date, "2030-01-02", "2030-01-02"),
        (Decimal, "0.12345678901234567890", "0.12345678901234567890"),
        (Decimal | None, "null", None),
        (dict[str, list[Decimal]], '{"a": [1.10]}', {"a": ["1.10"]}),
        (tuple[float, Decimal], "[1.10, 1.10]", [1.1, "1.10"]),
        (dict, '{"a": 1.10}', {"a": 1.1}),
    ],
)
def test_an_input_is_typed_by_its_parameter(annotation, text, stored):
    def flow(value: annotation): ...

    assert values.read_inputs({"value": text}, Signature(flow, "flow")) == {"value": stored}


def test_a_suffix_may_be_in_any_case(load):
    Path("DESK.PY").write_text(HEADER + "app = App()\n" + FLOW.format("a"))
    Path("SERVERS.JSON").write_text('{"mcpServers": {}}')
    assert "a" in sources.load(["DESK.PY", "SERVERS.JSON"]).registry.workflows
    assert "DESK.PY" in survey().python
