"""Saves the journals of a new format: `python -m tests.release.save tests/release/format_N`.

A released format's journals are never saved again, since they stand for what users have stored.
"""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from ripstop.testing import ScriptedModel
from tests.release import journals
from tests.support.services import Postgres


def save(folder, database_url):
    journals.copy_users_files(folder)
    program = runpy.run_path(str(folder / "desk.py"))
    settings = journals.settings_for(database_url)
    with program["open_desk"](database_url, [], **settings) as app:
        with ScriptedModel(program["scripted_model"]), mock.patch("socket.gethostname", lambda: "worker"):
            runpy.run_path(str(folder / "history.py"))["make_history"](app)
        create = [sys.executable, "-m", "ripstop", "token", "create", "lead", "--decide-only"]
        environment = os.environ | {f"RIPSTOP_{name.upper()}": value for name, value in settings.items()}
        token = subprocess.check_output(create, env=environment | {"RIPSTOP_DATABASE_URL": database_url}, text=True)
        saved = {"token": token.strip(), "seen": journals.seen_by(app.client())}
    kind = journals.kind_of(database_url)
    (folder / f"{kind}.sql").write_text(journals.dump(database_url))
    (folder / f"{kind}.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    if any(folder.glob("*.sql")):
        sys.exit(f"{folder} has its journals. Make a new folder for a new format.")
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for url in ("sqlite:///journal.db", postgres.new_database()):
            save(folder, url)
