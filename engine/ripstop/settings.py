"""Settings: given in code, else read from RIPSTOP_* variables, else the defaults."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ripstop.durations import Duration, age, seconds
from ripstop.errors import UsageError
from ripstop.redaction import redact

DEFAULT_DATABASE_URL = "sqlite:///.ripstop/journal.db"


@dataclass(frozen=True)
class Settings:
    """What a process needs to know to join a deployment. Lengths of time are in seconds."""

    database_url: str = field(repr=False)
    broker_url: str | None = field(default=None, repr=False)
    lease: float = 15.0
    drain: float = 25.0
    hand_over: bool = True
    max_payload: int = 4 * 1024 * 1024
    key_retention: float = 400 * 86400.0
    retention: float | None = None
    encryption_keys: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        """Settings from `given`, with the environment for whatever is None or left out."""
        values: dict[str, Any] = {}
        for name, parse in _PARSERS.items():
            variable = f"RIPSTOP_{name.upper()}"
            if (value := given.pop(name, None)) is not None:
                values[name] = parse(value, name)
            elif text := os.environ.get(variable, "").strip():
                values[name] = parse(text, variable)
        if given:
            raise UsageError(f"There is no setting {next(iter(given))!r}. The settings are {', '.join(_PARSERS)}.")
        values.setdefault("database_url", _database_url(DEFAULT_DATABASE_URL, "database_url"))
        return cls(**values)


def _database_url(url: str, what: str) -> str:
    scheme, _, rest = url.strip().partition("://")
    scheme = scheme.lower().partition("+")[0]
    if scheme in ("postgres", "postgresql") and "://" in url:
        return f"postgresql://{rest}"
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        # Absolute, so that a later chdir cannot switch journals.
        return f"sqlite:///{Path(rest[1:]).expanduser().absolute()}"
    raise UsageError(
        f"{what} is {redact(url)!r}, which names no database that lasts. "
        "Write sqlite:///path/to/journal.db or postgresql://user@host/database."
    )


def _broker_url(url: str, what: str) -> str | None:
    scheme, _, rest = url.strip().partition("://")
    if not scheme:
        return None
    if scheme.lower() not in ("redis", "rediss", "redis+socket") or not rest:
        raise UsageError(f"{what} is {redact(url)!r}. Write redis://host:6379/0, or leave it unset.")
    return f"{scheme.lower()}://{rest}"


def _positive_duration(duration: Duration, what: str) -> float:
    if (length := seconds(duration, what)) == 0:
        raise UsageError(f'{what} is zero. Write a length of time, such as "15s".')
    return length


def _switch(value: bool | str, what: str) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise UsageError(f"{what} is {value!r}. Write on or off.")
    return word in ("1", "true", "yes", "on")


def _size(value: int | str, what: str) -> int:
    if not (size := re.fullmatch(r"([1-9]\d*)\s*(?:([km])i?)?b?", str(value).strip().lower())):
        raise UsageError(f'{what} is {value!r}. Write a number of bytes, or a size such as "512KB" or "16MB".')
    return int(size[1]) * {None: 1, "k": 1024, "m": 1024 * 1024}[size[2]]


def _retention(duration: Duration, what: str) -> float | None:
    if str(duration).strip().lower() in ("off", "none", "never", "forever", "false"):
        return None
    if (length := age(duration, what)) == 0:
        raise UsageError(f'{what} is zero. Write a length of time, such as "30d", or "off" to keep every run.')
    return length


def _encryption_keys(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    keys = [key.strip("'\"") for key in (re.findall(r"[^\s,]+", given) if isinstance(given, str) else given)]
    for n, key in enumerate(keys, start=1):
        if not re.fullmatch(r"[A-Za-z0-9_+/-]{43}=?", key):  # the message must not quote it
            raise UsageError(f"Key {n} of {what} is not 32 bytes in base64. Make one with: ripstop db key")
    return tuple(f"{key:=<44}" for key in keys)


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "database_url": _database_url,
    "broker_url": _broker_url,
    "lease": _positive_duration,
    "drain": seconds,
    "hand_over": _switch,
    "max_payload": _size,
    "key_retention": _positive_duration,
    "retention": _retention,
    "encryption_keys": _encryption_keys,
}
