"""JSON values as CSV cells that a spreadsheet shows and does not run."""

import re
from typing import Any

from ripstop.base.escaping import visible, without_formulas
from ripstop.cli.text import literal

_LONGEST_CELL = 32_767  # Excel's limit, in UTF-16 code units
_KEPT = 32_000
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def cell(value: Any) -> str:
    if value is None:
        return ""
    whole = value if isinstance(value, str) else literal(value)
    text = visible(whole[: _LONGEST_CELL + 1], keep="\n")
    if len(text) > _KEPT or not _NUMBER.fullmatch(text):
        text = without_formulas(text)
    if len(units := text.encode("utf-16-le")) <= 2 * _LONGEST_CELL:
        return text
    kept = units[: 2 * _KEPT].decode("utf-16-le", errors="ignore")
    return f"{kept}... [cut from {len(whole):,} characters, whole in --format jsonl]"
