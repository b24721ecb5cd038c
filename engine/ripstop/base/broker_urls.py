"""Reads the URL of Redis, Valkey or their sentinels, as people and hosted services write it.

An error never quotes the URL, since any part of a malformed one may be the password.
"""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from ripstop.base.typed import scalars
from ripstop.errors import InvalidValue, UsageError

_SCHEME = re.compile(r"(?:redis|valkey)(?P<tls>s?)(?:\+(?P<kind>socket|sentinel))?|sentinel")
_OPTIONS = re.compile(r"ssl_\w+|credential_provider")
_SENTINEL_OPTIONS = ("master_name", "sentinel_username", "sentinel_password")
_SENTINEL_PORT = 26379


class BrokerUrl(NamedTuple):
    login: str  # percent-encoded and with its @, or empty
    hosts: tuple[str, ...]  # with their ports. Several are sentinels, and a socket has none
    socket: str
    database: str
    options: dict[str, str]  # with sentinels, it has master_name
    tls: bool

    def __repr__(self) -> str:
        return "<BrokerUrl>"

    def __str__(self) -> str:
        """One spelling for all. Unless it has sentinels, kombu takes it as it is."""
        scheme, path, options = "rediss" if self.tls else "redis", self.database and f"/{self.database}", self.options
        if self.socket:
            scheme, path = "redis+socket", self.socket
            options = options | ({"virtual_host": self.database} if self.database else {})
        elif "master_name" in options:
            scheme += "+sentinel"
        query = urlencode(options, safe="/", quote_via=quote)
        return f"{scheme}://{self.login}{','.join(self.hosts)}{path}?{query}".removesuffix("?")


def parse_broker_url(url: str, what: str) -> str | None:
    return str(read(url, what)) if url.strip() else None


def read(url: str, what: str = "The broker's URL") -> BrokerUrl:
    scheme, _, rest = url.strip().partition("://")
    if not (found := _SCHEME.fullmatch(scheme.lower())) or not rest:
        raise UsageError(
            f"{what} must begin with redis://, rediss://, valkey://, valkeys://, redis+socket://, sentinel:// or "
            "redis+sentinel://. Write redis://host:6379/0, or leave it unset."
        )
    kind = found["kind"] or found[0]
    members = re.split(r";\s*sentinel://", rest.rstrip(";"), flags=re.IGNORECASE) if kind == "sentinel" else [rest]
    hosts: list[str] = []
    options: dict[str, str] = {}
    for member in members:  # Celery's spelling has a whole URL for each sentinel
        its_hosts, settings = _split(member, kind, what)
        hosts += its_hosts
        for name, value in settings:
            if value and options.setdefault(name, value) != value:
                raise UsageError(f"{what} gives two values for its {name:.40}. Keep one.")
    login, socket, database = (options.pop(name, "") for name in ("login", "socket", "database"))
    if not re.fullmatch("[0-9]*", database):
        raise UsageError(f"{what} must name its database by a number, as in redis://host:6379/0.")
    tls = _wants_tls(options, bool(found["tls"]), what)
    if kind == "socket" and (tls or not socket):
        raise UsageError(f"{what} needs a socket's path, and no TLS. Write redis+socket:///run/redis.sock.")
    _check_options(options, kind == "sentinel", what)
    return BrokerUrl(login, tuple(hosts), socket, database, options, tls)


def _split(text: str, kind: str, what: str) -> tuple[list[str], list[tuple[str, str]]]:
    """The hosts of a URL that has lost its scheme, and all else that it sets, by name."""
    text, _, query = text.partition("?")
    authority, slash, path = text.partition("/")
    user, at, addresses = authority.rpartition("@")
    stray_at = kind != "socket" and not at and "@" in path + query
    try:
        # kombu reads a semicolon as the start of another URL.
        if stray_at or re.search("[;#]", text + query) or re.search(r"[\[\]]", user):
            raise ValueError
        if not all("=" in part for part in query.split("&") if part):  # the rest of a password, perhaps
            raise ValueError
        hosts = [_host(each, kind) for each in addresses.split(",")] if kind != "socket" else []
        if len(hosts) > 1 and kind != "sentinel":
            raise ValueError
    except ValueError:
        raise UsageError(
            f"{what} cannot be read. Write redis://:password@host:6379/0, with a number for the port, "
            "and percent-encode any of / ? # ; [ ] @ & in a password."
        ) from None
    settings = [("login", user + at)]
    if kind == "socket":
        settings.append(("socket", slash + path))
    elif kind == "sentinel" and not path.strip("/").isdecimal():
        master, _, database = path.strip("/").partition("/")
        settings += [("master_name", unquote(master)), ("database", database)]
    else:
        settings.append(("database", path.strip("/")))
    names = {"db": "database", "virtual_host": "database", "tls": "ssl"}
    given = parse_qsl(query.replace("+", "%2B"))  # a plus in a password is no space
    return hosts, settings + [(names.get(name, name), value) for name, value in given]


def _host(address: str, kind: str) -> str:
    parts = urlsplit(f"//{address}")
    if kind == "sentinel" and not parts.hostname:
        raise ValueError
    return f"{address.rstrip(':')}:{_SENTINEL_PORT}" if parts.port is None and kind == "sentinel" else address


def _wants_tls(options: dict[str, str], by_scheme: bool, what: str) -> bool:
    implied = by_scheme or any(name.startswith("ssl_") for name in options)
    if (word := options.pop("ssl", None)) is None:
        return implied
    try:
        asked = word.lower() in ("require", "required") or scalars.boolean(word, what)
    except InvalidValue:
        raise UsageError(f"ssl in {what} must be true or false.") from None
    if implied and not asked:
        raise UsageError(f"{what} both asks for TLS and has ssl=false. Keep one.")
    return asked


def _check_options(options: dict[str, str], has_sentinels: bool, what: str) -> None:
    more = _SENTINEL_OPTIONS if has_sentinels else ()
    if unknown := [name for name in options if not (_OPTIONS.fullmatch(name) or name in more)]:
        known = ", ".join(("db", "ssl", "ssl_*", *more))
        # After a password, it may be a piece of that.
        named = "has an unknown option" if "sentinel_password" in options else f"takes no option {unknown[0]!r:.80}"
        raise UsageError(f"{what} {named}. It takes {known} and credential_provider.")
    if has_sentinels and "master_name" not in options:
        raise UsageError(
            f"{what} must name the master, as in sentinel://one:26379;sentinel://two:26379/0?master_name=NAME."
        )
    if demand := options.get("ssl_cert_reqs"):
        options["ssl_cert_reqs"] = demand.lower().removeprefix("cert_")
        if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
            raise UsageError(f"ssl_cert_reqs in {what} must be required, optional or none.")
