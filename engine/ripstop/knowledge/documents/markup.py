"""Reads plain text and Markdown."""

import re
from collections.abc import Iterator

from ripstop.knowledge.documents.parts import Part, decode, sections

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
_HEADING = re.compile(r" {0,3}#{1,6}[ \t](.*)")
_UNDERLINE = re.compile(r" {0,3}(=+|--+)\s*")
_PLAIN_LINE = re.compile(r" {0,3}(?![-*+>|#=]|\d+[.)] )\S")
_CODE_OR_COMMENT = re.compile(r"(`[^`]*`)|<!--(?:(?!<!--).)*?-->")
_SETTING = re.compile(r"[\w\"' -]{1,80}:(\s|$)")


def read_text(data: bytes) -> Iterator[Part]:
    yield Part(decode(data))


def read_markdown(data: bytes) -> Iterator[Part]:
    return sections(_markdown_lines([line.rstrip() for line in decode(data).split("\n")]))


def _markdown_lines(lines: list[str]) -> Iterator[tuple[str, str]]:
    body = _front_matter_length(lines)
    yield from ((f"{line}\n", "") for line in lines[:body])
    last_comment_end = max((at for at, line in enumerate(lines) if "-->" in line), default=0)
    fence, in_comment, begins_block = "", False, True  # within a fence, `#` and `<!--` are code
    for at, line in enumerate(lines[body:], body):
        if in_comment:
            _, end, line = line.partition("-->")
            if in_comment := not end:
                continue
        if found := _FENCE.match(line):
            if not fence and "`" not in found[2]:
                fence = found[1]
            elif found[1].startswith(fence) and not found[2].strip():
                fence = ""
        title = ""
        if not fence and not found:
            line = _CODE_OR_COMMENT.sub(lambda each: each[1] or "", line)
            before, start, _ = line.partition("<!--")
            if start and "`" not in before and at < last_comment_end:
                line, in_comment = before, True
            title = _title(line, lines[at + 1] if begins_block and at + 1 < len(lines) else "")
        begins_block = not line.strip() or bool(title or found or _UNDERLINE.fullmatch(line))
        yield f"{line.rstrip()}\n", title


def _title(line: str, next_line: str) -> str:
    if heading := _HEADING.match(line):
        return heading[1].strip().removesuffix(" #").replace("##", "")
    return line if _UNDERLINE.fullmatch(next_line) and _PLAIN_LINE.match(line) else ""


def _front_matter_length(lines: list[str]) -> int:
    """Front matter is kept as text with no headings. `---` also draws a rule, so settings must follow it."""
    if lines[0] == "---":
        for at, line in enumerate(lines[1:], 1):
            if line in ("---", "..."):
                return at + 1 if any(map(_SETTING.match, lines[:at])) else 0
            if line and not line.startswith((" ", "- ", "#")) and not _SETTING.match(line):
                break
    return 0
