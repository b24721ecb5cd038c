"""Reads JSON. Each value is written with its label, so that a chunk makes sense alone."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from ripstop.knowledge.documents.parts import MAX_CHARACTERS, TOO_MUCH_TEXT, Part, Record, Unreadable, decode

MAX_DEPTH = 100
_TOO_DEEP = f"It nests more than {MAX_DEPTH} levels deep. Flatten it."


def read_json(data: bytes) -> Iterator[Part]:
    value = _parse(decode(data), first_line=1)
    if isinstance(value, list):
        yield from (Record(_flat(item), f"item {number}") for number, item in enumerate(value, start=1))
    else:
        yield Part(_flat(value))


def read_json_lines(data: bytes) -> Iterator[Part]:
    for number, line in enumerate(decode(data).split("\n"), start=1):
        yield Record(_flat(_parse(line, first_line=number)), f"line {number}")


def _parse(text: str, first_line: int) -> Any:
    """Objects come as tuples of pairs and numbers as text, so that a repeated key and 12.50 stay as written."""
    try:
        return json.loads(
            text.rstrip() or "null", object_pairs_hook=tuple, parse_int=str, parse_float=str, strict=False
        )
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        fix = "JSON allows no comments, code fences or trailing commas, and .jsonl needs each value on one line."
        if error.msg == "Extra data":
            fix = "If it has one value a line, name it .jsonl."
        line = first_line + error.lineno - 1
        raise Unreadable(f"It is not valid JSON at line {line}, column {error.colno}: {error.msg}. {fix}") from None


def _flat(value: Any) -> str:
    """A line of `path: value` for each value, and a blank line after each object."""
    text = io.StringIO()

    def write(value: Any, path: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP)
        if text.tell() > MAX_CHARACTERS:  # repeated paths can make far more text than the file has
            raise Unreadable(TOO_MUCH_TEXT)
        if isinstance(value, tuple) and value:
            for key, each in value:
                write(each, f"{path}.{key}"[-1000:] if path else key, depth + 1)
            text.write("\n")
        elif isinstance(value, list) and value:
            for number, each in enumerate(value, start=1):  # the number says which values belong together
                write(each, f"{path}[{number}]"[-1000:] if isinstance(each, list | tuple) else path, depth + 1)
        elif path or depth or value is not None:
            shown = value if isinstance(value, str) and value else "{}" if value == () else json.dumps(value)
            text.write(f"{path}: {shown}\n" if path else f"{shown}\n")

    write(value, "", 0)
    return re.sub(r"\n{3,}", "\n\n", text.getvalue())
