"""Settings: given in code, else read from RIPSTOP_* variables or the files that they name, else the defaults."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ripstop.base import default_journal
from ripstop.base.app_names import check_app_name
from ripstop.base.broker_urls import parse_broker_url
from ripstop.base.database_urls import parse_postgres_url
from ripstop.base.durations import Duration, age, with_unit
from ripstop.base.typed import scalars
from ripstop.base.urls import web_address
from ripstop.errors import UsageError, suggestion
from ripstop.redaction import MASK, redact, register, register_environment

EVENTS = (
    *("needs_approval", "needs_answer", "needs_top_up", "reminder", "escalated", "in_doubt", "stuck", "duplicate"),
    *("succeeded", "failed", "halted", "cancelled"),
)
_LARGEST_FILE = 64 * 1024
_SMALL_RUN = 14 * 1024  # bytes in the cache
_NOTIFY_URL = r"(?:([^\s,=/]+)=)?([A-Za-z][A-Za-z0-9]*)://"


class NotifyUrl(NamedTuple):
    """Where apprise sends messages. With `roles`, only those about decisions that need one of them."""

    url: str
    roles: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    """What a process needs to know to join a deployment. Lengths of time are in seconds."""

    database_url: str = field(repr=False)
    broker_url: str | None = field(default=None, repr=False)
    lease: float = 15.0
    in_flight: float = 300.0
    drain: float = 25.0
    advance_timeout: float = 60.0
    hand_over: bool = True
    max_payload: int = 4 * 1024 * 1024
    cache_size: int = 128 * 1024 * 1024
    key_retention: float | None = None
    retention: float | None = None
    encryption_keys: tuple[str, ...] = field(default=(), repr=False)
    public_url: str | None = None
    signing_key: str | None = field(default=None, repr=False)
    ledger_key: str | None = field(default=None, repr=False)
    webhook_url: str | None = field(default=None, repr=False)
    webhook_secret: str | None = field(default=None, repr=False)
    notify_urls: tuple[NotifyUrl, ...] = field(default=(), repr=False)
    notify_on: tuple[str, ...] = EVENTS
    app_name: str | None = None  # None for whichever app the journal has
    app_source: str | None = field(default=None, repr=False, compare=False)  # the file of the App that these are from

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        """Settings from `given`, with the environment for whatever is None or left out."""
        values: dict[str, Any] = {}
        for name, parse in _PARSERS.items():
            variable = f"RIPSTOP_{name.upper()}"
            if (value := given.pop(name, None)) is not None:
                values[name] = parse(value, name)
            elif text := read_variable(variable):
                values[name] = parse(text, variable)
        if given:
            raise UsageError(f"There is no setting {next(iter(given))!r}. The settings are {', '.join(_PARSERS)}.")
        if "database_url" not in values:
            values["database_url"] = f"sqlite:///{default_journal.find()}"
        settings = cls(**values)
        settings._check_notices()
        return settings

    def sealing_key(self) -> str:
        """The key that seals the ledgers of decisions. With none set it is public, and anybody can forge a seal."""
        return self.ledger_key or self.signing_key or "no key is set, so this one is no secret"

    def _check_notices(self) -> None:
        if self.webhook_url and not self.webhook_secret:
            raise UsageError(
                "RIPSTOP_WEBHOOK_URL is set, and notices are always signed. Set RIPSTOP_WEBHOOK_SECRET, here and "
                "at the receiver. Make one with: openssl rand -base64 32"
            )
        if self.webhook_secret and not self.webhook_url:
            raise UsageError(
                "RIPSTOP_WEBHOOK_SECRET is set, but no notice would be sent. Set RIPSTOP_WEBHOOK_URL to the "
                "receiver's address, or unset the secret."
            )
        if self.signing_key and (self.webhook_url or self.notify_urls) and not self.public_url:
            raise UsageError(
                "RIPSTOP_SIGNING_KEY is set, but the links in notices have nowhere to point. Set RIPSTOP_PUBLIC_URL "
                "to the address at which people reach `ripstop serve`."
            )


def read_variable(variable: str) -> str:
    """Its value, or the text of the file that the same name with _FILE names. Empty if neither is set."""
    value = os.environ.get(variable, "").strip()
    if not (path := os.environ.get(f"{variable}_FILE", "").strip()):
        return value
    if value:
        raise UsageError(f"Both {variable} and {variable}_FILE are set. Unset one.")
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:  # the message must not quote the path, which may be the secret itself by mistake
        raise UsageError(f"Cannot read the file that {variable}_FILE names: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"The file that {variable}_FILE names is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _LARGEST_FILE or not (text := text.strip()):
        raise UsageError(f"The file that {variable}_FILE names is empty or over 64 KB. Put just the value in it.")
    register_environment({variable: text})
    return text


def _database_url(url: str, what: str) -> str:
    scheme, _, rest = (_unquoted(url) if url.lstrip().startswith(("'", '"')) else url.strip()).partition("://")
    scheme = scheme.lower().partition("+")[0]
    if scheme in ("postgres", "postgresql", "jdbc:postgresql") and "://" in url:
        return parse_postgres_url(rest, what, is_jdbc=scheme.startswith("jdbc"))
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        # Absolute, so that a later chdir cannot switch journals.
        return f"sqlite:///{Path(rest[1:]).expanduser().absolute()}"
    if scheme != "sqlite" and re.search("[@=]", url):  # any part of it may be a password
        url = f"{scheme}://{MASK}" if rest and scheme.isalnum() else MASK
    raise UsageError(
        f"{what} is {redact(url)!r}, which names no database that lasts. "
        "Write sqlite:///path/to/journal.db or postgresql://user@host/database."
    )


def _duration(duration: Duration, what: str) -> float:
    return with_unit(_unquoted(duration) if isinstance(duration, str) else duration, what)


def _positive_duration(duration: Duration, what: str) -> float:
    if (length := _duration(duration, what)) == 0:
        raise UsageError(f'{what} is zero. Write a length of time, such as "15s".')
    return length


def _switch(value: bool | str, what: str) -> bool:
    return scalars.boolean(_unquoted(str(value)), what)


def _size(value: int | str, what: str) -> int:
    return scalars.size(_unquoted(str(value)), what)


def _cache_size(value: int | str, what: str) -> int:
    if (size := _size(value, what)) < _SMALL_RUN and _unquoted(str(value))[-1].isdigit():
        raise UsageError(f'{what} is {size} bytes, too small to hold a run. Add a unit, as in "{size}MB".')
    return size


def _retention(duration: Duration, what: str) -> float | None:
    if (text := _unquoted(str(duration))).lower() in ("off", "no", "none", "never", "forever", "false"):
        return None
    if (length := age(text if isinstance(duration, str) else duration, what)) == 0:
        raise UsageError(f'{what} is zero. Write a length of time, such as "30d", or "off" for no limit.')
    return length


def _encryption_keys(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    keys = [key.strip("'\"") for key in (re.findall(r"[^\s,]+", given) if isinstance(given, str) else given)]
    for n, key in enumerate(keys, start=1):
        if not re.fullmatch(r"[A-Za-z0-9_+/-]{43}=?", key):  # the message must not quote it
            raise UsageError(f"Key {n} of {what} is not 32 bytes in base64. Make one with: ripstop db key")
    return tuple(f"{key:=<44}".replace("+", "-").replace("/", "_") for key in keys)


def _public_url(url: str, what: str) -> str:
    parts = web_address(_unquoted(url))
    if parts is None or parts.query or parts.fragment or "@" in parts.netloc:
        raise UsageError(
            f"{what} is {redact(url)!r:.200}. Write the address at which people reach `ripstop serve`, such as "
            "https://ripstop.example.com, with no login or query."
        )
    return parts.geturl().rstrip("/")


# The next four are secret, or may hold a secret, so no message quotes them.


def _signing_key(key: str, what: str) -> str:
    if len(key := _unquoted(key)) < 32:
        raise UsageError(f"{what} is shorter than 32 characters. Make one with: openssl rand -base64 32")
    register(key)
    return key


def _webhook_url(url: str, what: str) -> str:
    if web_address(url := _unquoted(url)) is None:
        raise UsageError(f"{what} is not a web address. Write one such as https://shop.example.com/ripstop.")
    return url


def _webhook_secret(secret: str, what: str) -> str:
    key = _unquoted(secret).removeprefix("whsec_")
    if not re.fullmatch(r"[A-Za-z0-9+/]{32,}={0,2}", key) or len(key.rstrip("=")) % 4 == 1:
        raise UsageError(f"{what} is not 24 bytes or more in base64. Make one with: openssl rand -base64 32")
    register(key)
    return f"whsec_{key}"


def _notify_urls(given: str | Sequence[str], what: str) -> tuple[NotifyUrl, ...]:
    # A URL may hold commas of its own, as in a list of recipients.
    entries = re.split(r"\s+|,(?=[^\s,/]+://)", _unquoted(given)) if isinstance(given, str) else given
    urls = []
    for n, entry in enumerate(filter(None, (_unquoted(entry.strip(",")) for entry in entries)), start=1):
        if not (start := re.match(_NOTIFY_URL, entry)):
            raise UsageError(
                f"Entry {n} of {what} is not an apprise URL. Write slack://TOKEN/#channel, or finance=slack://... "
                "for one role's decisions. A space in a URL is %20."
            )
        roles = sorted(set(filter(None, (start[1] or "").split("+"))))
        urls.append(NotifyUrl(entry[start.start(2) :], tuple(roles)))
        register(urls[-1].url)
    return tuple(urls)


def _events(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    words = re.findall(r"[^\s,]+", _unquoted(given)) if isinstance(given, str) else given
    events = tuple(word.lower().removeprefix("run.").replace("-", "_") for word in words)
    if wrong := [event for event in events if event not in EVENTS]:
        raise UsageError(f"{what} has {wrong[0]!r:.80}, which is no event. {suggestion(wrong[0], EVENTS)}")
    return events


def _unquoted(text: str) -> str:
    """Docker's --env-file keeps the quotes around a value."""
    return text.strip().strip("'\"")


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "database_url": _database_url,
    "broker_url": parse_broker_url,
    "lease": _positive_duration,
    "in_flight": _duration,
    "drain": _duration,
    "advance_timeout": _positive_duration,
    "hand_over": _switch,
    "max_payload": _size,
    "cache_size": _cache_size,
    "key_retention": _retention,
    "retention": _retention,
    "encryption_keys": _encryption_keys,
    "public_url": _public_url,
    "signing_key": _signing_key,
    "ledger_key": _signing_key,
    "webhook_url": _webhook_url,
    "webhook_secret": _webhook_secret,
    "notify_urls": _notify_urls,
    "notify_on": _events,
    "app_name": check_app_name,
}
