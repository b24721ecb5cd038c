"""Values from runs, models and tools as text for a terminal, with control characters escaped."""

import json
import re
import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ripstop.base.escaping import visible


def shorten(text: str, width: int) -> str:
    """Visible text of at most `width` characters."""
    shown = visible(text[: width + 1])
    return shown if len(shown) <= width else f"{shown[: width - 3]}..."


def one_line(text: str, width: int) -> str:
    return shorten(" ".join(text.split()), width)


def literal(value: Any) -> str:
    """A JSON value, whole, on one line."""
    return json.dumps(value, ensure_ascii=False)


def name(text: str, also: str = "") -> str:
    """A name that anyone may have chosen. It is in quotes unless it is one word, which may `also` hold those marks."""
    return text if re.fullmatch(rf"[\w@.+:/#{re.escape(also)}-]+", text) else literal(text)


def named(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name(each)}={literal(value)}" for each, value in arguments.items())


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def length_of_time(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f}s"
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{days}d{hour:02}h" if days else f"{hour}h{minute:02}m" if hour else f"{minute}m{second:02}s"


def command(name: str, *arguments: str, options: str = "") -> str:
    """A ripstop command that can be pasted into a shell. `options` are written as they are."""
    quoted = shlex.join(arguments)
    dashed = any(argument.startswith("-") for argument in arguments)
    return " ".join(filter(None, ["ripstop", name, *([options, "--", quoted] if dashed else [quoted, options])]))
