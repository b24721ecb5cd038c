"""Reads the URLs of web servers and of Redis as people write them."""

import re
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from ripstop.errors import UsageError
from ripstop.redaction import redact

_SOCKET = "redis+socket"
_OPTIONS = re.compile(r"ssl_\w+|credential_provider")


def web_address(url: str, *, spaces: bool = False) -> SplitResult | None:
    """The parts of an HTTP or HTTPS URL, or None if `url` is not one."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if usable and url.isprintable() and (spaces or " " not in url) else None


def parse_broker_url(url: str, what: str) -> str | None:
    """The URL as kombu takes it. An error never quotes a malformed one, in which any part may be the password."""
    scheme, _, rest = url.strip().partition("://")
    if not (scheme := scheme.lower()):
        return None
    if scheme not in ("redis", "rediss", _SOCKET) or not rest:
        raise UsageError(f"{what} is {redact(url)!r}. Write redis://host:6379/0, or leave it unset.")
    try:
        parts = urlsplit(f"//{rest}")
        parts.port  # noqa: B018
    except ValueError:
        parts = None
    # kombu reads a semicolon as the start of another URL.
    if parts is None or ";" in rest or (scheme != _SOCKET and "@" in rest and "@" not in parts.netloc):
        raise UsageError(
            f"{what} cannot be read. Write redis://:password@host:6379/0, with a number for the port, "
            "and percent-encode any of / ? # ; [ ] in the password."
        )
    options = dict(parse_qsl(parts.query))
    number = options.pop("virtual_host", options.pop("db", "")) or ("" if scheme == _SOCKET else parts.path.strip("/"))
    if not re.fullmatch("[0-9]*", number):
        raise UsageError(f"{what} must name its database by a number, as in redis://host:6379/0.")
    _check_options(options, what)
    if scheme == _SOCKET:
        path, options = parts.path, options | ({"virtual_host": number} if number else {})
    else:
        path = number and f"/{number}"
    return f"{scheme}://{parts.netloc}{path}?{urlencode(options, safe='/')}".removesuffix("?")


def _check_options(options: dict[str, str], what: str) -> None:
    if unknown := [name for name in options if not _OPTIONS.fullmatch(name)]:
        raise UsageError(f"{what} takes no option {unknown[0]!r:.80}. It takes db, ssl_* and credential_provider.")
    if demand := options.get("ssl_cert_reqs"):
        options["ssl_cert_reqs"] = demand.lower().removeprefix("cert_")
        if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
            raise UsageError(f"ssl_cert_reqs in {what} must be required, optional or none.")
