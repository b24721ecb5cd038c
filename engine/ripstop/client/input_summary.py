"""A run's inputs in one line, for a row of a list."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from ripstop.journal.search.text import fold, has_all, phrases, rarest_first
from ripstop.kernel.workflows import OVERRIDES

_WIDTH, _LONGEST_VALUE, _LEAD = 120, 60, 20
_MOST_VALUES = 200  # that are looked through for a match


def summary(inputs: Mapping[str, Any], search: str | None = None) -> str:
    """Its values by their paths, as `order.id=17`. Those that hold what was searched for come first."""
    shown = {name: value for name, value in inputs.items() if name != OVERRIDES}
    values = list(islice(_leaves("", shown), _MOST_VALUES))
    sought = next(iter(rarest_first(phrases([search or ""]))), "")
    if sought:
        values.sort(key=lambda pair: not has_all([f"{pair[0]}={pair[1]}"], [sought]))
    line = ", ".join(f"{path}={_excerpt(value, sought)}" for path, value in values[: _WIDTH // 4])
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 1]}…"


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and (value or not path):
        for name, item in value.items():
            yield from _leaves(f"{path}.{name}" if path else name, item)
    elif isinstance(value, list) and value:
        for n, item in enumerate(value):
            yield from _leaves(f"{path}[{n}]", item)
    else:
        yield path, value


def _excerpt(value: Any, sought: str) -> str:
    if isinstance(value, str) and len(value) > _LONGEST_VALUE:
        start = max(fold(value).find(sought.partition(" ")[0]) - _LEAD, 0)
        end = start + _LONGEST_VALUE
        value = f"{'…' * (start > 0)}{value[start:end]}{'…' * (end < len(value))}"
    return json.dumps(value, ensure_ascii=False)
