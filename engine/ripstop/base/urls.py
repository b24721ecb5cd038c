"""Reads the URL of a web server as people write it."""

from urllib.parse import SplitResult, urlsplit


def web_address(url: str, *, spaces: bool = False) -> SplitResult | None:
    """The parts of an HTTP or HTTPS URL, or None if `url` is not one."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if usable and url.isprintable() and (spaces or " " not in url) else None
