"""Files with users' data are readable by their owner alone."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from ripstop import App
from ripstop.base import private_files
from ripstop.cli import main
from ripstop.journal.db.database import Database


@pytest.fixture(autouse=True)
def open_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RIPSTOP_DATABASE_URL", raising=False)
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(*paths):
    return [Path(path).stat().st_mode & 0o777 for path in paths]


def files_of(journal):
    return [f"{journal}{suffix}" for suffix in ("", "-wal", "-shm")]


def start(url=None):
    app = App(url)

    @app.workflow
    async def idle(ctx) -> None: ...

    return app.client().start("idle")


def test_the_default_journal_is_private_and_git_ignores_it():
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert start().status() == "queued"
    assert modes(".ripstop", *files_of(".ripstop/journal.db")) == [0o700, 0o600, 0o600, 0o600]
    assert subprocess.run(["git", "status", "--porcelain"], capture_output=True, check=True).stdout == b""


def test_a_journal_is_private_before_sqlite_opens_it(tmp_path, monkeypatch):
    seen, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **more: seen.extend(modes(path)) or connect(path, **more))
    tmp_path.chmod(0o755)
    Database(f"sqlite:///{tmp_path}/var/lib/shop.db").connect().close()
    assert (seen, modes(".", "var", "var/lib")) == ([0o600], [0o755, 0o700, 0o700])
    assert not list(tmp_path.rglob(".gitignore"))


def test_a_journal_behind_a_link_is_private(tmp_path):
    Path("link.db").symlink_to("real.db")
    with closing(Database(f"sqlite:///{tmp_path}/link.db").connect()) as connection:
        connection.execute("CREATE TABLE kept (n)")
        assert modes(*files_of("real.db")) == [0o600] * 3


@pytest.mark.parametrize(
    ("before", "after", "folder"),
    [(0o644, 0o600, 0o700), (0o640, 0o640, 0o755), (0o664, 0o660, 0o755), (0o666, 0o666, 0o755)],
)
def test_a_journal_that_is_there_becomes_private_unless_it_was_shared_on_purpose(before, after, folder):
    Path(".ripstop").mkdir()
    Path(".ripstop/.gitignore").write_text("mine\n")
    Path(journal := ".ripstop/journal.db").touch()
    Path(journal).chmod(before)
    with closing(sqlite3.connect(journal)) as other:
        other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE kept (n)")
        start()
        assert modes(".ripstop", *files_of(journal)) == [folder, after, after, after]
    assert Path(".ripstop/.gitignore").read_text() == "mine\n"


@pytest.mark.parametrize("name", ["new.csv", "old.jsonl"])
def test_an_export_is_private(name):
    run = start()
    Path("old.jsonl").write_text("stale\n" * 1000)
    with pytest.raises(SystemExit):
        main(["export", "--output", name])
    assert modes(name) == [0o600]
    assert run.id in Path(name).read_text()
    assert "stale" not in Path(name).read_text()


def test_a_pipe_that_is_written_to_keeps_its_mode():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        private_files.write(Path("pipe"), b"report")
        assert (reader.read(), modes("pipe")) == (b"report", [0o644])
