import sys
import weakref
from pathlib import Path

import pytest

from tests.support import forked

PROGRAM = """
from pathlib import Path
from ripstop import App

app = App({arguments})

@app.step(key="refund:{{order}}")
def refund(order: str) -> str:
    with Path(__file__).with_name("ledger").open("a") as ledger:
        print("{bank}", order, file=ledger)
    return "{bank}"

@app.workflow
async def ticket(ctx, order: str, wait: bool = False) -> str:
    return await ctx.step(refund.options(approval=True) if wait else refund, order)
"""


@pytest.fixture(autouse=True)
def no_apps_of_earlier_tests(monkeypatch):
    monkeypatch.setattr("ripstop.base.app_names._declared", weakref.WeakKeyDictionary())


@pytest.fixture
def write(tmp_path):
    """Writes a program whose one step pays from a bank of the file's name. Only its App's name differs."""

    def write(file, name=None):
        path = tmp_path / file
        path.write_text(PROGRAM.format(arguments=f"name={name!r}" if name else "", bank=path.stem))
        return path

    return write


@pytest.fixture
def paid(tmp_path):
    return lambda: sorted(ledger.read_text().splitlines()) if (ledger := Path(tmp_path, "ledger")).exists() else []


@pytest.fixture
def ripstop(monkeypatch):
    """The real command."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # a program is rewritten within a second
    return lambda *arguments: forked.run([sys.executable, "-m", "ripstop", *map(str, arguments)])
