import json
import sys
from textwrap import dedent
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from ripstop.cli import evaluate as evaluating
from ripstop.errors import UsageError


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Writes files, with those that end in .yaml under eval/golden, and runs the command on the others."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(evaluating, "reserve_stdout", lambda: sys.stdout)
    monkeypatch.setattr(evaluating, "log_to_stderr", lambda **_: None)
    (golden := tmp_path / "eval" / "golden").mkdir(parents=True)

    def run(files, *options):
        for name, text in files.items():
            data = text if isinstance(text, bytes) else dedent(text).encode()
            ((golden if name.endswith(".yaml") else tmp_path) / name).write_bytes(data)
        sources = [name for name in files if not name.endswith(".yaml")]
        ran = CliRunner().invoke(evaluating.commands, [*sources, "--json", *options])
        if isinstance(ran.exception, UsageError):
            return SimpleNamespace(code=2, text=str(ran.exception))
        if not isinstance(ran.exception, SystemExit | None):
            raise ran.exception
        report = json.loads(ran.stdout)
        cases = {case["id"]: case for case in report["cases"]}
        return SimpleNamespace(code=ran.exit_code, text=ran.stderr, report=report, cases=cases)

    yield run
    for source in tmp_path.glob("*.py"):  # other tests have modules of the same names
        sys.modules.pop(source.stem, None)
