import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from ripstop.cli.authoring.contents import gather
from ripstop.errors import UsageError
from ripstop.kernel.workflows import Registry

PROJECT = {
    "flows/main.loom": 'import "../common/agents"\nworkflow Main(n) { run Double(n = n) -> r  return r.value }',
    "common/agents.loom": 'agent Idle { prompt: "idle" }',
    "flows/prompts/idle.md": "Do nothing.",
    "flows/prompts/unused.md": "Unused.",
    "tasks.py": """
from ripstop import App
app = App()
@app.step(effect="read")
def double(n: int) -> int:
    from maths.twice import twice
    return twice(n)
""",
    "maths/__init__.py": "",
    "maths/twice.py": "import yaml\nfrom . import two\ndef twice(n): return n * two.TWO",
    "maths/two.py": "TWO = 2",
    "unused.py": "",
    ".env": "TOKEN=1",
    ".ripstop/journal.db": "",
}


def test_the_two_wheels_run_without_the_project(ripstop, write, tmp_path):
    write({f"project/{name}": text for name, text in PROJECT.items()})
    os.chdir("project")
    done = ripstop("package", "flows/main.loom", "tasks.py", "--name", "My Desk", "--version", "v2", "--output", "..")
    assert done.returncode == 0, done.stderr
    os.chdir("..")
    shutil.rmtree("project")
    own, wheel = ZipFile(next(Path().glob("ripstop-*+h*.whl"))), ZipFile("my_desk-2-py3-none-any.whl")
    packed = {name.partition("/files/")[2] for name in wheel.namelist() if "/files/" in name}
    assert set(PROJECT) - packed == {"flows/prompts/unused.md", "unused.py", ".env", ".ripstop/journal.db"}
    metadata = wheel.read("my_desk-2.dist-info/METADATA").decode()
    assert "Requires-Dist: PyYAML>=" in metadata
    assert "ripstop" not in metadata
    assert "ripstop/cli/authoring/templates/common/dot.gitignore.tmpl" in own.namelist()

    wheel.extractall("site")
    alone = subprocess.run([sys.executable, "-ES", "-m", "my_desk_packed", "run"], cwd="site", capture_output=True)
    assert b"not on PyPI" in alone.stderr
    own.extractall("site")
    command = [sys.executable, "-m", "my_desk_packed", "run", "--input", "n=21"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    ran = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.stdout == "42\n", ran.stderr


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("workflow Main { run Absent() }", [], "Absent"),
        ("workflow Main {", [], "[syntax]"),
        ("workflow Main { return 1 }", ["--name", "Ripstop"], "--name"),
        ("workflow Main { return 1 }", ["--name", "../x"], "--name"),
        ("workflow Main { return 1 }", ["--version", "new"], "--version"),
        ("workflow Main { return 1 }", ["--include", ".env"], "never packed"),
        ("workflow Main { return 1 }", ["--include", "renamed.bin"], "never packed"),
        ("workflow Main { return 1 }", ["--include", "absent"], "no such file"),
        ("workflow Main { return 1 }", ["--output", "main.loom"], "Cannot use main.loom"),
        ("workflow Main { return 1 }\n// sk-" + "a1" * 12, [], "main.loom:2 seems to hold a credential"),
    ],
)
def test_what_is_refused_builds_nothing(ripstop, write, script, options, cause):
    write({"main.loom": script, ".env": "", "renamed.bin": "SQLite format 3\0"})
    done = ripstop("package", "main.loom", *options)
    assert (done.returncode, cause in done.stderr, list(Path().rglob("*.whl"))) == (2, True, []), done.stderr


def test_an_included_folder_loses_what_is_private(write):
    write({"a.py": "", "data/rates.csv": "", "data/.env": "", "data/prod.env": "", "data/secrets/bank": ""})
    contents = gather(["a.py"], Registry(), [Path("data")])
    assert (list(contents.files), len(contents.warnings)) == (["a.py", "data/rates.csv"], 3)


def test_the_value_of_a_secret_variable_is_refused(write, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "Zx81kQ77pLm2")
    write({"a.py": "token = 'Zx81kQ77pLm2'"})
    with pytest.raises(UsageError, match=r"a\.py:1"):
        gather(["a.py"], Registry(), [])


def test_a_module_brings_its_package_and_an_unknown_library_is_not_required(write):
    write(
        {
            "shop/flows.py": "from .parts import a\nimport in_house",
            "shop/parts/a.py": "from ..b import *",
            "shop/b.py": "",
        }
    )
    contents = gather(["shop.flows"], Registry(), [])
    assert (list(contents.files), contents.requirements) == (["shop/b.py", "shop/flows.py", "shop/parts/a.py"], [])
    assert [warning.split()[0] for warning in contents.warnings] == ["in_house"]


def test_a_script_that_python_loads_is_packed(ripstop, write):
    loads = "import pathlib, ripstop\napp = ripstop.App()\napp.load(pathlib.Path(__file__).with_name('b.loom'))"
    write({"a.py": loads, "b.loom": "workflow Main { return 1 }"})
    assert "Packed: a.py, b.loom\n" in ripstop("package", "a.py").stdout


def test_knowledge_beside_a_script_is_packed_and_other_knowledge_is_named(ripstop, write):
    agents = 'agent A { knowledge { path: "docs" } }  agent B { knowledge { path: "../wiki" } }'
    script = agents + ' workflow Main { delegate "x" to A -> a  delegate "x" to B -> b }'
    write({"flows/main.loom": script, "flows/docs/refunds.md": "Five days.", "wiki/home.md": "Welcome."})
    done = ripstop("package", "flows/main.loom")
    assert "Packed: docs/refunds.md, main.loom\n" in done.stdout
    assert [line.split()[4] for line in done.stderr.splitlines() if "not packed" in line] == ["wiki"]
    assert "not packed" not in ripstop("package", "flows/main.loom", "--include", "wiki").stderr
