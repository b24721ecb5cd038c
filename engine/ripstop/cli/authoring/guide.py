"""The guide for coding agents, as text and as a skill in the Agent Skills format."""

import os
from pathlib import Path

from ripstop.cli.authoring.templating import holds
from ripstop.errors import UsageError

GUIDE = Path(__file__).with_name("guide.md")

_NAME = "ripstop"  # the format wants the skill's folder to have this name too
_DESCRIPTION = (
    "Write, test and check durable workflows and agents with ripstop, in Python or Loom. Use when code imports "
    "ripstop, when editing a .loom script, or when adding steps, approvals, budgets or golden cases to such a project."
)


def install_skill(folder: Path, *, replace: bool) -> Path:
    """`folder` holds skills, or is this skill's own."""
    path = (folder if folder.name == _NAME else folder / _NAME) / "SKILL.md"
    text = f"---\nname: {_NAME}\ndescription: {_DESCRIPTION}\n---\n\n{GUIDE.read_text('utf-8')}"
    if os.path.lexists(path) and not replace and not holds(path, text):
        raise UsageError(f"{path} exists, and differs from this guide. Add --force to replace it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give a folder such as .claude/skills.") from None
    return path
