"""`ripstop run` with no terminal, as a real process."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ripstop import Client
from tests.support.services import free_port


def pasted(output, start):
    """The arguments of the command in `output` that begins with `start`, as a shell would read them."""
    line = next(line for line in output.splitlines() if f"ripstop {start}" in line)
    return shlex.split(line[line.index(f"ripstop {start}") :], comments=True)[1:]


def test_help_imports_nothing_heavy():
    program = (
        "import atexit, sys; from ripstop.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main(['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "approvals" in done.stdout and "typer" in done.stderr.split()
    assert not {"pydantic", "sqlalchemy", "celery", "fastapi", "litellm"} & set(done.stderr.split())


def test_a_pause_says_how_to_decide_and_go_on(ripstop, inline):
    paused = ripstop("run", "shop.py", "--id", "it's #1", "--input", "order=007", "--input", "amount=500.10")
    assert (paused.returncode, paused.stdout) == (4, "")
    assert 'order = "007"' in paused.stderr and 'amount = "500.10"' in paused.stderr

    approve = pasted(paused.stderr, "approve")
    assert "cannot be edited" in inline(*approve, "--edit", "order=9").stderr
    assert inline(*approve, "--edit", "amount=0.1234567890123456780", "--by", "manager").returncode == 0
    late = inline("reject", approve[1], "--by", "clerk")
    assert late.returncode == 1 and "manager chose to approve" in late.stderr

    done = ripstop(*pasted(paused.stderr, "run"))
    assert (done.returncode, done.stdout) == (0, "paid 0.1234567890123456780\n")
    assert 'approved by manager, with amount="0.1234567890123456780"' in inline("show", "it's #1").stdout


def test_json_is_alone_on_stdout(ripstop, inline, shop):
    shop.write_text(shop.read_text() + "\nprint('from the import')\n")
    done = ripstop("run", "shop", "--workflow", "noisy", "--json")
    run = json.loads(done.stdout)
    assert done.stdout.isascii() and run["result"] == "caf\u00e9"
    assert run["usage"] == {"tokens": 0, "calls": 0, "usd": "0"}
    assert [(step["name"], step["status"], step["attempts"]) for step in run["steps"]] == [("chatter", "succeeded", 1)]
    assert all(f"from {source}" in done.stderr for source in ("the import", "the step", "its child"))
    assert json.loads(inline("show", run["id"], "--json").stdout) == run
    del run["steps"]
    assert json.loads(inline("runs", "--status", "Succeeded", "--json").stdout) == [run]


def test_a_doubt_is_resolved_with_the_printed_command(ripstop, inline):
    doubted = ripstop("run", "shop.py", "--workflow", "doubt", "--id", "d")
    assert doubted.returncode == 4 and "the bank hung up" in doubted.stderr
    resolve = pasted(inline("show", "d").stdout, "resolve")[:-1]
    assert inline(*resolve, "--retry").returncode == inline(*resolve, "{oops").returncode == 2
    assert inline(*resolve, '{"price": 1.10, "weight": 2.50}', "--by", "operator").returncode == 0
    assert json.loads(ripstop("run", "shop.py", "--id", "d").stdout) == {"price": "1.10", "weight": 2.5}
    assert "resolved by operator (it happened)" in inline("show", "d").stdout


def test_a_runs_text_is_shown_and_not_obeyed(ripstop, inline):
    paused = ripstop("run", "shop.py", "--workflow", "hostile", "--id", "h")
    escaped = r"[bold]x[/bold] :smile: \u001b[2J \u202e \u200b \ufe0f \ud800 \r"
    for output in (paused.stderr, inline("show", "h").stdout, inline("approvals").stdout):
        assert f"{escaped}{'x' * 300}end" in output
        assert output.isascii() and "\x1b" not in output


def test_ctrl_c_leaves_the_run_resumable(ripstop, processes):
    process = processes.start("run", "shop.py", "--workflow", "slow", "--id", "s", ready=False)
    process.wait_for("running")
    process.send(signal.SIGINT)
    process.wait_for("Stopping")
    Path("go").touch()
    assert process.wait() == 130
    assert ripstop(*pasted(process.output(), "run")).stdout == "went\n"
    assert Client().get("s").steps()[0].attempts == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--workflow", "mian"], "Did you mean 'main'?"),
        (["helper"], "The name of a workflow goes after an option, such as --workflow."),
        (["--input", "amount=lots"], "amount is 'lots', which is not a number"),
        (["--input", "amount=1", "--input", "oder=1"], "oder: there is no"),
        (["--workflow", "helper", "--input", "prompt=hello"], "Set OPENAI_API_KEY"),
    ],
)
def test_bad_usage_is_one_line_and_starts_nothing(ripstop, arguments, cause):
    client = Client()  # makes the journal, which is told in a line of its own
    refused = ripstop("run", "shop.py", *arguments)
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 2 and cause in line
    assert client.runs() == []


def test_an_unreachable_database_is_one_line(ripstop, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", f"postgresql://user:hunter2@127.0.0.1:{free_port()}/journal")
    refused = ripstop("run", "shop.py")
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 1 and "Cannot use the database" in line and "hunter2" not in line


def test_a_value_that_cannot_be_stored_is_one_line(ripstop):
    failed = ripstop("run", "shop.py", "--workflow", "lossy")
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    lines = failed.stderr.splitlines()
    assert [line for line in lines if "cannot be stored" in line] == lines[-2:-1]
    assert lines[-1].startswith("Raised at shop.py:")


def test_a_worker_serves_a_run_that_came_first(inline, processes):
    run = Client().start("survey", id="q")
    assert "No worker has served this run" in inline("show", "q").stdout
    worker = processes.worker("shop.py", "--concurrency", "2")
    assert run.wait(30) == "paused"
    (question,) = json.loads(inline("approvals", "--json").stdout)
    assert inline("answer", question["id"], "several").returncode == 2
    assert inline("answer", question["id"], "-5").returncode == 0
    assert run.result(30) == -5
    assert inline("resume", "q").returncode == 1
    assert worker.terminate() == 0


def test_db_upgrade_can_be_repeated(inline, empty_database_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", empty_database_url)
    assert "Created" in inline("db", "upgrade").stdout
    assert "up to date" in inline("db", "upgrade").stdout
