"""Prompt files: how `prompt: "id@v2"` finds one, and what of it the model is given."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

MAX_PROMPT_BYTES = 64 * 1024
REFERENCE = re.compile(r"([a-z0-9_-]{1,100})(?:@v?([0-9]{1,9}))?")
_FRONT_MATTER = re.compile(r"---[ \t]*\n.*?^---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Prompt:
    """`text` is the file without its front matter."""

    file: str
    text: str


def choose(reference: str, folder: str, paths: Iterable[str]) -> str | None:
    """The path that a well-formed reference means."""
    id, _, pinned = reference.partition("@")
    pattern = re.compile(re.escape(posixpath.normpath(posixpath.join(folder, id))) + r"(?:/v([0-9]{1,9}))?\.md")
    found = [(int(match[1] or 1), path) for path in paths if (match := pattern.fullmatch(path))]
    wanted = [each for each in found if not pinned or each[0] == int(pinned.lstrip("v"))]
    return max(wanted)[1] if wanted else None


def read(file: str, content: str) -> Prompt:
    head = _FRONT_MATTER.match(content)
    text = content[head.end() :] if head else content
    return Prompt(file, text.strip())
