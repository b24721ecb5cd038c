"""Where the journal is when no setting says: in the nearest `.ripstop` folder, as git finds its own."""

import os
from contextlib import suppress
from pathlib import Path

from ripstop.base import private_files
from ripstop.errors import UsageError

FOLDER, FILE = ".ripstop", "journal.db"


def find() -> Path:
    """The nearest journal, from the working folder up to the top of a repository. Failing that, a new one here."""
    try:
        start = Path.cwd()
    except OSError as error:
        raise UsageError(
            f"Cannot look for the journal from the working folder: {error.strerror}. "
            "Change to the project's folder, or set RIPSTOP_DATABASE_URL."
        ) from None
    for folder in (start, *start.parents):
        if os.path.lexists(found := folder / FOLDER):
            if folder != start:
                _check_owner(found, start)
            return found / FILE
        if os.path.lexists(folder / ".git"):  # what lies above belongs to another project
            break
    return start / FOLDER / FILE


def is_default(url: str) -> bool:
    return url.startswith("sqlite:") and Path(url).parts[-2:] == (FOLDER, FILE)


def make_folder(folder: Path) -> None:
    """The folder gets a .gitignore, so that `git add .` commits no journal."""
    private_files.make_folder(folder)
    with suppress(OSError), open(folder / ".gitignore", "x", encoding="utf-8") as file:  # it may be there, or read-only
        file.write("*\n")


def _check_owner(found: Path, start: Path) -> None:
    """Whoever writes a journal decides what a worker runs. Skipping it silently could repeat its effects."""
    if hasattr(os, "geteuid") and found.lstat().st_uid != os.geteuid():
        raise UsageError(
            f"The nearest journal, in {found}, belongs to another user. To use it, set "
            f"RIPSTOP_DATABASE_URL=sqlite:///{found / FILE}. To start a new one, make the folder {start / FOLDER}."
        )
