"""How values are put on a page. These are the templates' filters."""

import json
import re
from collections.abc import Collection
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from typing import Any

from markupsafe import Markup, escape

from ripstop.base.escaping import visible
from ripstop.client import DoubtInfo, StepInfo, waits
from ripstop.client.info import describe_doubt

_TIME = "{time}"
_FOREMOST = 5
# The engine's own names for errors, and its advice to someone at a terminal.
_FOR_PROGRAMMERS = re.compile(
    r"(?:^|(?<= after ))(?:Invalid(?:Answer|Edit|Result|Value)|RuleFailed|OutcomeUnknown): | See: ripstop show .*$"
)
_UNUSUAL = re.compile(r"[^ -~\n\t]+")


def text(value: Any, most: int | None = None) -> Markup:
    """Text from anyone, with each hidden character as a marked escape. Past `most` characters it is cut, saying so."""
    whole = str(value)
    shown = _UNUSUAL.sub(_marked, str(escape(whole[:most])))
    if most is not None and len(whole) > most:
        shown += f'<span class="quiet"> … {len(whole) - most:,} more characters</span>'
    return Markup(shown)


def _marked(unusual: re.Match[str]) -> str:
    """Mark hidden characters. None of them is printable ASCII, so HTML would read none as markup."""
    if visible(unusual[0]) == unusual[0]:
        return unusual[0]
    runs = groupby(unusual[0], lambda character: visible(character) != character)
    return "".join(f"<mark>{visible(''.join(run))}</mark>" if hidden else "".join(run) for hidden, run in runs)


def plain(message: Any) -> str:
    return _FOR_PROGRAMMERS.sub("", str(message))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _is_bare(value: Any) -> bool:
    """Text needs no quotes, unless it would then pass for another value or hide the space around it."""
    plain = isinstance(value, str) and value == value.strip() and value not in ("", "true", "false", "null")
    return plain and value[0] not in '"[{'


def data(value: Any, most: int | None = None) -> Markup:
    """A JSON value."""
    return text(value if _is_bare(value) else as_json(value), most)


def inline(value: Any, most: int | None = None) -> Markup:
    """A JSON value with no line break, so that it cannot begin a line of its own."""
    bare = _is_bare(value) and "\n" not in value and "\t" not in value
    return text(value if bare else json.dumps(value, ensure_ascii=False), most)


def foremost(arguments: dict[str, Any], amounts: Collection[str]) -> dict[str, Any]:
    """The arguments that a row has room for: the first few, and every amount."""
    return {name: value for n, (name, value) in enumerate(arguments.items()) if n < _FOREMOST or name in amounts}


def brief(value: Any, most: int = 400) -> Markup:
    """A JSON value in few lines."""
    return text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), most)


def hides(value: Any) -> bool:
    """Whether a JSON value holds a character that `text` marks."""
    if isinstance(value, dict):
        return any(hides(name) or hides(item) for name, item in value.items())
    if isinstance(value, list):
        return any(map(hides, value))
    return isinstance(value, str) and visible(value, keep="\n\t") != value


def span(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    pairs = [(days, "d"), (hour, "h"), (minute, "min"), (second, "s")][0 if days else 1 if hour else 2 :][:2]
    return " ".join(f"{count} {unit}" for count, unit in pairs if count)


def when(moment: float | str | datetime) -> Markup:
    """In UTC. The script rewrites it as the reader's time."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    elif not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment, UTC)
    return Markup('<time datetime="%s">%s</time>') % (moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S} UTC")


def explained(doubt: DoubtInfo) -> Markup:
    """What a step with an unknown outcome waits for, with its time in the reader's zone."""
    words = text(" ".join(describe_doubt(doubt, lambda _: _TIME)))
    return words.replace(_TIME, when(doubt.until)) if doubt.until else words


def awaited(step: StepInfo) -> Markup:
    """What a waiting step waits for. Its time, if it has one, comes last."""
    return text(waits.awaited(step, lambda _: ""), 1000) + (when(step.waits_until) if step.waits_until else "")


def dollars(usd: Decimal) -> str:
    return f"${usd:,.{2 if usd >= 1 or not usd else 4 if usd >= Decimal('0.001') else 6}f}"


def counted(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


def words(name: str) -> str:
    return name.replace("_", " ")


FILTERS = {
    each.__name__: each
    for each in (text, visible, data, inline, foremost, brief, hides, span, when, explained, dollars, words, counted)
} | {"plain": plain, "awaited": awaited}
