import os
from contextlib import suppress

import psutil
import pytest

from ripstop import NotDone, UsageError
from ripstop.tools import Shell
from ripstop.tools.builtin import programs
from tests.support.toolkits import gated, use


def test_it_needs_approval_unless_unattended():
    for unattended in ([], False, "false"):
        assert gated(Shell(allow="ls", unattended=unattended)) == {"shell"}
    for unattended in (["shell"], True, "true"):
        assert gated(Shell(allow="ls", unattended=unattended)) == set()


@pytest.mark.parametrize("program", ["/bin/rm", "/bin/ls", "./ls", "sudo", "ls; rm", "ls -l", "LS", ""])
def test_only_a_listed_name_runs(program):
    with pytest.raises(NotDone, match="not an allowed program"):
        use(Shell(allow="ls, wc"), "shell", program=program)


@pytest.mark.parametrize("allow", ["sh", "ls, Python3.12", "/usr/bin/env", "sudo", "ls -l", "./ls", "*", ""])
def test_a_bad_list_is_refused(allow):
    with pytest.raises(UsageError, match="allow="):
        Shell(allow=allow)


def test_arguments_stay_text():
    args = ["a; ls", "$HOME", "*", "`id`"]
    assert use(Shell(allow="echo"), "shell", program="echo", args=args)["stdout"] == " ".join(args) + "\n"


def test_the_environment_is_minimal(monkeypatch):
    monkeypatch.setenv("WANTED", "1")
    shown = use(Shell(allow="printenv", env_pass="WANTED, UNSET"), "shell", program="printenv")["stdout"]
    assert {line.partition("=")[0] for line in shown.splitlines()} - {"LANG", "TZ"} == {"PATH", "WANTED"}


def test_a_file_in_the_working_folder_cannot_stand_in(tmp_path, monkeypatch):
    (tmp_path / "ls").write_text("#!/bin/sh\necho impostor\n")
    (tmp_path / "ls").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f".::{os.environ['PATH']}")
    assert use(Shell(allow="ls", cwd=tmp_path), "shell", program="ls")["stdout"] == "ls\n"


def test_failing_is_a_result_and_not_starting_is_not_done(tmp_path):
    failed = use(Shell(allow="ls", cwd=tmp_path), "shell", program="ls", args=["nothing"])
    assert failed["exit_code"] > 0 and "nothing" in failed["stderr"]
    with pytest.raises(NotDone, match="not installed"):
        use(Shell(allow="no-such-program"), "shell", program="no-such-program")
    with pytest.raises(NotDone, match="could not be started"):
        use(Shell(allow="ls", cwd=tmp_path / "gone"), "shell", program="ls")


@pytest.mark.parametrize(("then", "timeout"), [("yes >&2", "1s"), ("exit", "30s")])
def test_nothing_outlives_a_call(then, timeout):
    shell = Shell(allow="sh", allow_interpreters=True, timeout=timeout, max_output="1k")
    done = use(shell, "shell", program="sh", args=["-c", f"sleep 60 & echo $!; {then}"])
    assert done["timed_out"] == done["cut"] == (then != "exit") and len(done["stderr"]) < 1100
    with suppress(psutil.NoSuchProcess):  # its pipes have closed, so it is at least on its way out
        assert psutil.Process(int(done["stdout"])).cmdline() == []


def test_a_large_input_neither_blocks_nor_is_kept():
    options = {"cwd": None, "env": os.environ, "timeout": 30, "max_output": 4, "stdin": "ab" + "-" * 500_000 + "yz"}
    assert programs.run(["cat"], **options).stdout == "ab\n[500,000 bytes left out]\nyz"
    assert programs.run(["true"], **options).exit_code == 0
