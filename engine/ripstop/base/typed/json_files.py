"""JSON files that people write, with the comments and trailing commas that their editors allow."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ripstop.base.typed import limits
from ripstop.base.typed.scalars import refuse_two_amounts
from ripstop.errors import UsageError

_LARGEST = 1024 * 1024
_LARGEST_WITH_COMMENTS = 128 * 1024  # that parser is slow
_COMMENT_OR_STRING = re.compile(r"""//[^\r\n]*|/\*.*?(?:\*/|\Z)|(["'])(?:\\.|(?!\1)[^\\])*+\1?""", re.DOTALL)


def read(path: Path, fold: Callable[[str], str] = str) -> Any:
    """Two names in one object that `fold` makes equal are refused. An error leaves the path for the caller to add."""

    def without_repeats(pairs: Any) -> dict[str, Any]:
        seen = set()
        for name, _ in pairs:
            if fold(name) in seen:
                raise UsageError(f"It has {name!r:.80} twice in one object. Keep one.")
            seen.add(fold(name))
        return dict(pairs)

    text = _text_of(path)
    try:
        limits.check_json(_COMMENT_OR_STRING.sub("", text), limits.DEEPEST_SENT)
        try:
            return json.loads(
                text, object_pairs_hook=without_repeats, parse_float=_fraction, parse_int=limits.checked_int
            )
        except json.JSONDecodeError as error:
            problem = f"{error.msg} at line {error.lineno}, column {error.colno}"
            if len(text) > _LARGEST_WITH_COMMENTS:
                problem += ". A file of over 128 KiB may have no comments"
            elif text.strip():
                import json5

                _refuse_unknown_escapes(text)
                return json5.loads(text, object_pairs_hook=without_repeats, parse_float=_fraction)
    except limits.PastLimit as error:
        raise UsageError(f"It is refused: {error}.") from None
    except ValueError as error:
        problem = str(error).replace("<string>:", "line ", 1)
    except RecursionError:  # the parser for comments takes many frames for each level
        problem = "it is nested too deeply for a file with comments"
    raise UsageError(f"It is not valid JSON: {problem}.")


def _refuse_unknown_escapes(text: str) -> None:
    """JSON5 drops a backslash that it has no use for, such as those of a Windows path."""
    for found in _COMMENT_OR_STRING.finditer(text):
        for escape in re.finditer(r"\\(u[0-9a-fA-F]{4}|.)", found[0] if found[1] else "", re.DOTALL):
            if len(escape[1]) == 1 and escape[1] not in "\"'\\/bfnrt\r\n":
                line = text.count("\n", 0, found.start() + escape.start()) + 1
                raise ValueError(f"line {line} has the unknown escape {escape[0]}. Write each backslash twice")


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise UsageError("It is larger than 1 MiB. Move what ripstop does not read to another file.")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UsageError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError("It is not UTF-8 text. Save it as UTF-8.") from None


def _fraction(digits: str) -> float:
    if digits.endswith(".000"):  # 128.000 tokens would pass for the whole number 128
        refuse_two_amounts(digits, "A number in it")
    return float(limits.checked_digits(digits))
