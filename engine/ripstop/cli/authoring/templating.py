"""Writes the files that ripstop ships for authors: a new project from a template, and the guide for coding agents.

A template's files end in .tmpl, and begin with "dot" where they are hidden, so that no tool takes them for our own.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ripstop.base import default_journal
from ripstop.base.app_names import name_from
from ripstop.errors import UsageError

TEMPLATES = Path(__file__).with_name("templates")
SOURCES = {"python": ("desk.py",), "loom": ("desk.loom", "steps.py")}

_DISPENSABLE = ("README.md", ".gitignore", ".env.example")  # the project works with the user's own
GUIDE = Path(__file__).with_name("guide.md")

_SKILL = "ripstop"  # the format wants the skill's folder to have this name too
_SKILL_DESCRIPTION = (
    "Write, test and check durable workflows and agents with ripstop, in Python or Loom. Use when code imports "
    "ripstop, when editing a .loom script, or when adding steps, approvals, budgets or golden cases to such a project."
)


class Created(NamedTuple):
    written: list[str]
    kept: list[str]


def fill(template: Path, values: Mapping[str, str]) -> str:
    """Braces around any other name stay, since they belong to the template's own language."""
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), template.read_text("utf-8"))


def create(folder: Path, template: str) -> Created:
    """Overwrites nothing. If a file is in the way of one that the project needs, it writes nothing."""
    files = _files_of(template, name_from(Path(os.path.abspath(folder)).name) or "refund-desk")
    kept = [name for name in files if os.path.lexists(folder / name)]
    if clashes := [name for name in kept if name not in _DISPENSABLE and not holds(folder / name, files[name])]:
        raise UsageError(f"{folder} already has {', '.join(clashes)}, so nothing was written. Give a new folder.")
    written = [name for name in files if name not in kept]
    try:
        for name in written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in written:
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(files[name])
        if written:  # or the project would take the journal of a folder above
            default_journal.make_folder(folder / default_journal.FOLDER)
    except OSError as error:
        raise UsageError(f"Cannot make {error.filename}: {error.strerror}. Give another folder.") from None
    return Created(written, kept)


def holds(path: Path, text: str) -> bool:
    try:
        return path.is_file() and path.read_text("utf-8-sig") == text
    except (OSError, UnicodeError):
        return False


def _files_of(template: str, app: str) -> dict[str, str]:
    values = {"sources": " ".join(SOURCES[template]), "entry": SOURCES[template][0], "app": app}
    files = {
        re.sub(r"^dot(?=\.)|\.tmpl$", "", path.relative_to(part).as_posix()): fill(path, values)
        for part in (TEMPLATES / "common", TEMPLATES / template)
        for path in part.rglob("*.tmpl")
    }
    return dict(sorted(files.items()))


def install_skill(folder: Path, *, replace: bool) -> Path:
    """Write the guide as a skill in the Agent Skills format. `folder` holds skills, or is this skill's own."""
    path = (folder if folder.name == _SKILL else folder / _SKILL) / "SKILL.md"
    text = f"---\nname: {_SKILL}\ndescription: {_SKILL_DESCRIPTION}\n---\n\n{GUIDE.read_text('utf-8')}"
    if os.path.lexists(path) and not replace and not holds(path, text):
        raise UsageError(f"{path} exists, and differs from this guide. Add --force to replace it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give a folder such as .claude/skills.") from None
    return path
