"""The Python tool, in real bubblewrap."""

import os
import shutil
import socket
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from ripstop import App, NotDone, UsageError
from ripstop.testing import Harness, approve, call
from ripstop.tools.builtin.python import Python
from ripstop.tools.builtin.sandbox.folder import RunFolder

sandboxed = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

REPORT = """
import docx, matplotlib.pyplot as plt
plt.bar(["May", "June"], [float(line) for line in open("/input/refunds.csv")])
plt.savefig("chart.png")
document = docx.Document()
document.add_heading("Refunds")
document.add_picture("chart.png")
document.save("report.docx")
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(*codes, id=None, **options):
    """What each of an agent's calls gave, in one run."""
    app = App()
    agent = app.agent("analyst", model="openai/gpt-5", tools=[Python(**options)])
    script = [*(call("python", {"code": code}) for code in codes), "Done."]
    with Harness(app, model=script, decisions={"python": approve()}) as harness:
        run = harness.start(agent, {"prompt": "Go."}, id=id)
        run.result()
        steps = [step for step in run.steps() if step.kind == "tool"]
    assert [(step.error, step.approval is not None) for step in steps] == [(None, True)] * len(codes)
    return [step.result for step in steps]


def kept():
    return sorted(path.name for path in Path("output").rglob("*") if not path.is_dir())


@sandboxed
def test_it_writes_a_chart_and_a_word_file():
    pytest.importorskip("docx")
    Path("refunds.csv").write_text("3\n5\n")
    (result,) = results(REPORT, inputs=["refunds.csv"], timeout="150s")
    assert (result["exit_code"], result["stderr"]) == (0, "")
    chart, report = map(Path, result["files"])
    assert chart.read_bytes().startswith(b"\x89PNG") and chart.parent.parent == Path("output").absolute()
    assert zipfile.ZipFile(report).read("word/media/image1.png") == chart.read_bytes()


@sandboxed
def test_it_has_nothing_of_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("BANK_KEY", "sk-for-the-worker")
    Path("private.txt").write_text("private")
    Path("data").mkdir(mode=0o777)
    Path("data/link").symlink_to(tmp_path / "private.txt")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        read, link, write, connect, variables = results(
            f"open({str(tmp_path / 'private.txt')!r})",
            "open('/input/data/link')",
            "open('/input/data/new', 'w')",
            f"import socket; socket.create_connection({ours.getsockname()})",
            "import os; print(os.environ)",
            inputs="data",
        )
    assert "FileNotFoundError" in read["stderr"] and "FileNotFoundError" in link["stderr"]
    assert "Read-only file system" in write["stderr"]
    assert "ConnectionRefusedError" in connect["stderr"]
    assert "MPLBACKEND" in variables["stdout"] and "BANK_KEY" not in variables["stdout"]


@sandboxed
def test_a_run_keeps_its_files_and_sees_no_other_runs():
    write = "import os; os.mkdir('a'); open('a/b', 'w').write('mine'); open('gone', 'w')"
    first, second = results(write, "import os; os.remove('gone'); print(open('a/b').read())", id="../same")
    assert (len(first["files"]), second["files"], second["stdout"]) == (2, [], "mine\n")
    (other,) = results("import os; print(os.listdir())", id="../same")  # in a new journal
    assert (other["stdout"], kept()) == ("[]\n", ["b"])


@sandboxed
def test_only_plain_files_come_out(tmp_path):
    code = f"import os; os.symlink({str(tmp_path)!r}, 'link'); os.mkfifo('pipe'); open('a\\n', 'w'); open('ok', 'w')"
    (result,) = results(code + "; os.chmod('ok', 0o4755); os.link('ok', 'twin')")
    assert (kept(), len(result["problems"])) == (["ok", "twin"], 3)
    assert not os.stat(result["files"][0]).st_mode & 0o7111


@sandboxed
def test_limits():
    memory, processes, disk, output, sparse, many = results(
        "bytearray(300 * 2**20)",
        "import os, time\nfor _ in range(8):\n    os.fork() or (time.sleep(5), os._exit(0))",
        "open('/tmp/big', 'wb').write(bytes(2 * 2**20))",
        "print('x' * 100_000)",
        "open('holes', 'wb').truncate(2 * 2**20)",
        "for n in range(1001): open(str(n), 'w')",
        max_memory="200m",
        max_processes=4,
        max_disk="1m",
        max_output="1k",
    )
    assert "MemoryError" in memory["stderr"]
    assert "BlockingIOError" in processes["stderr"]
    assert "No space left" in disk["stderr"]
    assert len(output["stdout"]) < 1100 and "left out" in output["stdout"]
    assert "No file" in sparse["problems"][0] and "No file" in many["problems"][0] and kept() == []


@sandboxed
def test_a_program_that_is_stopped_keeps_its_words_and_files():
    (result,) = results("import time; print('so far'); open('part', 'w'); time.sleep(60)", timeout=2)
    assert (result["exit_code"], result["stdout"], kept()) == (137, "so far\n", ["part"])
    assert "more than 2 seconds" in result["stderr"]


@sandboxed
def test_a_chosen_environment_brings_only_its_libraries(tmp_path):
    venv.create("project", symlinks=True)
    Path("project/.env").write_text("KEY=1")
    (next(Path("project/lib").glob("*/site-packages")) / "ours.py").write_text("x = 7")
    code = "import os, ours, sys; print(ours.x, os.path.exists(sys.prefix + '/.env')); import pydantic"
    (result,) = results(code, environment="project")
    assert result["stdout"] == "7 False\n" and "No module named 'pydantic'" in result["stderr"]


def test_an_archive_cannot_write_outside_the_folder(tmp_path):
    with tarfile.open("after.tar", "w") as tar:
        for name in ("../../up", str(tmp_path / "absolute"), "."):
            tar.addfile(tarfile.TarInfo(name))
    files, problems = RunFolder(tmp_path / "output", "run", "0", 100).update(Path("after.tar"))
    assert (files, len(problems), os.listdir()) == ([], 2, ["after.tar"])


def test_with_no_sandbox_it_refuses(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).with_name("nothing")))
    with pytest.raises(NotDone, match="apt install bubblewrap"):
        Python().discover()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"environment": "nowhere"}, "no Python 3 runs"),
        ({"inputs": ["missing.csv"]}, "no file or folder"),
        ({"inputs": ["."]}, "each other's files"),
        ({"inputs": ["a/x", "b/x"]}, "two called x"),
        ({"max_processes": 0}, "1 or more"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((NotDone, UsageError), match=message):
        Python(**options).discover()
