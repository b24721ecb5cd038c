"""Prompt files: how `prompt: "id@v2"` finds one, and what of it the model is given."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

import yaml

MAX_PROMPT_BYTES = 64 * 1024
REFERENCE = re.compile(r"([a-z0-9_-]{1,100})(?:@v?([0-9]{1,9}))?")
_BETWEEN_RULES = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"[a-z_][\w.-]*|(?i:description|variables)")  # "Important: never pay twice" is a sentence


@dataclass(frozen=True)
class Prompt:
    """`text` is the file without its front matter."""

    file: str
    text: str


def choose(reference: str, folder: str, paths: Iterable[str]) -> str | None:
    """The path that a well-formed reference means."""
    id, _, pinned = reference.partition("@")
    pattern = re.compile(re.escape(posixpath.normpath(posixpath.join(folder, id))) + r"(?i:(?:/v([0-9]{1,9}))?\.md)")
    found = [(int(match[1] or 1), path) for path in paths if (match := pattern.fullmatch(path))]
    wanted = [each for each in found if not pinned or each[0] == int(pinned.lstrip("v"))]
    return max(wanted)[1] if wanted else None


def id_of(name: str) -> str:
    """The prompt id that a file or a folder has."""
    return name[:-3] if name.lower().endswith(".md") else name


def read(file: str, content: str, format: int) -> Prompt:
    head = _BETWEEN_RULES.match(content)
    text = content[head.end() :] if head and (format == 1 or _is_front_matter(head[1])) else content
    return Prompt(file, text.strip())


def _is_front_matter(text: str) -> bool:
    """In Markdown `---` is also a rule, and what stands between two of them is then part of the prompt."""
    try:
        fields = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return False
    return all(map(_KEY.fullmatch, fields)) if isinstance(fields, dict) else not text.strip()
