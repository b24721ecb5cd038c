"""Where a tool server listens, and the headers that it is sent."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import pairwise
from urllib.parse import parse_qsl, unquote

from ripstop import redaction
from ripstop.base.credentials import Secret, expand
from ripstop.base.urls import web_address
from ripstop.errors import NotDone, UsageError

DIAL_TIMEOUT = 10.0
_NAMED_VALUE = re.compile(r"-*([\w-]+)[=:](.+)")  # --token=x, TOKEN=x or Authorization: x
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Endpoint:
    """No message shows the URL or a header's value, since either may hold a credential."""

    def __init__(self, server: str, url: str | Secret, headers: Mapping[str, str | Secret] | None) -> None:
        self._server, self._url, self._headers = server, url, checked_values(headers, f"headers= of {server}")
        is_usable = isinstance(url, str) and ("${" in url or web_address(url.strip(), spaces=True))
        if not (is_usable or isinstance(url, Secret)):
            raise UsageError(f'url= of {server} is not an HTTP address. Write one like "https://tools.example.com".')
        if wrong := [name for name in self._headers if not _HEADER_NAME.fullmatch(name)]:
            raise UsageError(f"headers= of {server} has the name {wrong[0][:20]!r}. Use letters, digits and dashes.")

    def url(self) -> str:
        if not (parts := web_address(url := expand(self._url).strip(), spaces=True)):
            raise NotDone(f"url= of {self._server} is not an HTTP address once it is filled in. Check its variables.")
        _register_url(url)
        if parts.password:  # it is sent as Basic credentials
            redaction.register(b64encode(unquote(f"{parts.username}:{parts.password}").encode()).decode())
        return url

    def headers(self) -> dict[str, str]:
        headers = {name: value.strip() for name, value in filled(self._headers).items()}
        if wrong := [name for name, value in headers.items() if not (value.isascii() and value.isprintable())]:
            raise NotDone(f"The header {wrong[0]} of {self._server} must be one line of ASCII text.")
        return headers


def checked_values(values: Mapping[str, str | Secret] | None, what: str) -> dict[str, str | Secret]:
    if wrong := [name for name, value in (values or {}).items() if not isinstance(value, str | Secret)]:
        raise UsageError(f"{what} gives {wrong[0]} a value that is not text or a Secret. Is that variable set?")
    return dict(values or {})


def filled(values: Mapping[str, str | Secret]) -> dict[str, str]:
    """Headers or variables as they are sent. The secrets among them are masked from now on."""
    plain = {name: expand(value) for name, value in values.items()}
    redaction.register_environment(plain)
    return plain


def filled_command(words: Sequence[str]) -> list[str]:
    """A command as it is run. The secrets among its arguments are masked from now on."""
    plain = [expand(word) for word in words]
    for before, word in pairwise(plain):
        if "://" in word:
            _register_url(word)
        if named := _NAMED_VALUE.fullmatch(word):
            redaction.register_environment({named[1]: named[2]})
        if before.startswith("--") and not before.startswith("--no-") and "=" not in before and word[:1] != "-":
            redaction.register_environment({before[2:]: word})
    return plain


def _register_url(url: str) -> None:
    redaction.register_environment({**dict(parse_qsl(url.partition("?")[2].partition("#")[0])), "URL": url})
