import os

import pytest

from ripstop import App, Client, UsageError
from ripstop.settings import Settings


def journal_from(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    return Settings.load().database_url.removeprefix("sqlite:///")


def test_a_command_in_a_subfolder_finds_the_journal_whose_creation_was_told(ripstop, write, paid, tmp_path):
    first = ripstop("run", shop := write("shop.py"), "--input", "order=81")
    assert first.stderr.count(f"Created a new journal at {tmp_path}/.ripstop/journal.db") == 1
    journal_from(tmp_path / "reports" / "march")
    second = ripstop("run", shop, "--input", "order=81")
    assert (second.returncode, "Created" in second.stderr, paid(), os.listdir()) == (0, False, ["shop 81"], [])


def test_processes_that_start_together_tell_of_one_creation(processes):
    started = [processes.python("-c", "import ripstop; ripstop.Client()") for _ in range(3)]
    assert [each.wait() for each in started] == [0, 0, 0]
    assert sum(each.output().count("Created a new journal") for each in started) == 1


def test_the_nearest_wins_and_the_search_ends_with_the_repository(tmp_path):
    for folder in (".ripstop", "inner/.ripstop", "clone/.git"):
        (tmp_path / folder).mkdir(parents=True)
    assert journal_from(tmp_path / "inner/deep") == f"{tmp_path}/inner/.ripstop/journal.db"
    assert journal_from(tmp_path / "clone") == f"{tmp_path}/clone/.ripstop/journal.db"
    assert journal_from(tmp_path / ".ripstop") == f"{tmp_path}/.ripstop/journal.db"


def test_a_new_project_does_not_take_the_journal_above(ripstop, tmp_path):
    Client()
    ripstop("init", "desk")
    assert journal_from(tmp_path / "desk/eval") == f"{tmp_path}/desk/.ripstop/journal.db"


def test_an_app_keeps_its_journal_when_the_working_folder_changes(tmp_path):
    (tmp_path / "elsewhere/.ripstop").mkdir(parents=True)
    (app := App()).client().start("ticket")
    os.chdir("elsewhere")
    assert len(app.client().runs()) == 1


def test_another_users_journal_above_is_neither_used_nor_passed_by(tmp_path, monkeypatch):
    (tmp_path / ".ripstop").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert journal_from(tmp_path) == f"{tmp_path}/.ripstop/journal.db"
    with pytest.raises(UsageError, match=r"belongs to another user\. To use it, set RIPSTOP_DATABASE_URL"):
        journal_from(tmp_path / "reports")
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", f"sqlite:///{tmp_path}/.ripstop/journal.db")
    assert Client().runs() == []


def test_a_working_folder_that_is_gone_is_named_as_the_cause(tmp_path):
    journal_from(gone := tmp_path / "gone")
    gone.rmdir()
    with pytest.raises(UsageError, match="working folder"):
        Client()
