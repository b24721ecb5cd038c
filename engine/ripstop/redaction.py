"""Keeps this process's credentials out of the text that it stores or shows."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

__all__ = ["redact", "register"]

MASK = "***"
_SECRET_NAME = re.compile(
    r"(^|_)(KEYS?|APIKEY|TOKEN|SECRET|(PG)?PASSWORD|PASSWD|PASS|PASSPHRASE|AUTH|AUTHORIZATION|CREDENTIALS?|COOKIE)($|_)"
)
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|EMAIL|HOST|DOMAIN|ENDPOINT|HEADER|TYPE|MODE|METHOD|PREFIX|TTL|ENV)$"
    r"|(^|_)(SORT|PARTITION|PRIMARY|FOREIGN|CACHE|ROUTING|IDEMPOTENCY|OBJECT|PROJECT|PUBLIC|PUBLISHABLE|GPG)_KEYS?$"
)
_NAMES_A_PLACE = re.compile(r"_(ID|URL|URI)$")
_SURELY_SECRET_NAME = re.compile(r"API_?KEY|TOKEN|SECRET|PASS")
_WORD_OR_PATH = re.compile(r"[A-Za-z][a-z]{0,14}|[A-Z]{1,15}|[0-9.]{1,15}|[~.]?(/[a-z0-9_.-]+)+/?")
_IDENTIFIER = re.compile(r"(?!sk[-_])[A-Za-z]{1,15}([-_.:]([A-Za-z]{1,15}|v?[0-9]{1,4})){0,3}")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)([^/\s]{1,500})@")
_QUERY_PASSWORD = re.compile(r"((?:\b|_)(?:(?:ssl)?password|oauth_client_secret|scram_[a-z]{6}_key)=)([^&\s'\"]+)")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_SHORTEST_SECRET = 8  # shorter values would match ordinary words
_SHORTEST_REGISTERED = 6
_FIRST_KEPT = 200  # settings and servers register once, at the start, and their secrets stay in use
_LAST_KEPT = 1000  # tokens are renewed for as long as a worker lives


class _Secrets(NamedTuple):
    environment: dict[Any, Any]
    registration: object
    in_messages: tuple[str, ...]
    in_results: tuple[str, ...]  # fewer, since a needless mask is harmless in a message but corrupts a result
    in_json: tuple[str, ...]


# No lock, since the kernel imports this: each change is one operation on a dict, then a new `_registration`.
_registered: dict[str, None] = {}
_registration = object()
_known = _Secrets({}, None, (), (), ())


def register(value: str) -> None:
    """Mask `value` in this process's results, errors and logs from now on. Under six characters, it is ignored."""
    global _registration
    if not isinstance(value, str) or len(value := value.strip()) < _SHORTEST_REGISTERED or value in _registered:
        return
    _registered[value] = None
    for stale in list(_registered)[_FIRST_KEPT:-_LAST_KEPT]:
        _registered.pop(stale, None)
    _registration = object()


def register_environment(variables: Mapping[str, str]) -> None:
    """Register the secrets among the variables that another program is given."""
    for value, unmistakable in _secrets_in(variables, _SHORTEST_REGISTERED):
        if unmistakable:
            register(value)


def redact(text: str) -> str:
    """A message without passwords in URLs, the values of secret environment variables and registered values."""
    text = _masked(text, _secrets().in_messages)
    return _QUERY_PASSWORD.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}@", text))


def scrub(json_text: str) -> str:
    """A result's JSON without the secrets in its strings. With none, it is the same object."""
    secrets = _secrets()
    present = [secret for secret in secrets.in_json if secret in json_text]
    if not present:
        return json_text

    def scrub_string(found: re.Match[str]) -> str:
        if not any(secret in found[0] for secret in present):
            return found[0]
        # Decoded first, or a mask could take half of an escape.
        clean = _masked(json.loads(found[0]), secrets.in_results)
        return json.dumps(clean, ensure_ascii=False).encode(errors="backslashreplace").decode()

    return _JSON_STRING.sub(scrub_string, json_text)


def secret_may_start(text: str) -> int:
    """Where the end of `text` could be the start of a secret that goes on after it; otherwise its length."""
    earliest = len(text)
    for secret in _secrets().in_results:
        start = text.find(secret[0], max(0, len(text) - len(secret) + 1), earliest)
        while start >= 0 and not secret.startswith(text[start:]):
            start = text.find(secret[0], start + 1, earliest)
        earliest = earliest if start < 0 else start
    return earliest


def _masked(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _secrets() -> _Secrets:
    global _known
    # Comparing the dict behind os.environ takes a microsecond; reading it through os.environ takes fifty.
    known, registration, environment = _known, _registration, getattr(os.environ, "_data", os.environ)
    if known.registration is not registration or known.environment != environment:
        snapshot, registered = dict(environment), list(_registered)
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in snapshot.items()}
        found = list(_secrets_in(variables, _SHORTEST_SECRET))
        in_messages = _spellings([*registered, *(value for value, _ in found)])
        in_results = _spellings([*registered, *(value for value, unmistakable in found if unmistakable)])
        in_json = tuple(json.dumps(secret, ensure_ascii=False)[1:-1] for secret in in_results)
        known = _known = _Secrets(snapshot, registration, in_messages, in_results, in_json)
    return known


def _secrets_in(variables: Mapping[str, str], shortest: int) -> Iterator[tuple[str, bool]]:
    """Each secret, and whether ordinary data is unlikely to hold the same text."""
    for name, value in variables.items():
        name, value = name.upper().replace("-", "_"), value.strip()
        in_query = _QUERY_PASSWORD.finditer(value) if "://" in value else ()
        if logins := [found[2] for found in (_URL_PASSWORD.search(value), *in_query) if found]:
            for password in {*logins, *map(unquote, logins)}:
                if len(password) >= shortest and not _WORD_OR_PATH.fullmatch(password):
                    yield password, True
        elif _SECRET_NAME.search(name) and not _ABOUT_A_SECRET.search(name):
            for part in {value, value.removeprefix("Bearer "), *(value.split(",") if "KEYS" in name else ())}:
                if len(part := part.strip()) >= shortest:
                    ordinary = _WORD_OR_PATH.fullmatch(part) or _NAMES_A_PLACE.search(name)
                    yield (
                        part,
                        not ordinary and bool(_SURELY_SECRET_NAME.search(name) or not _IDENTIFIER.fullmatch(part)),
                    )


def _spellings(secrets: Iterable[str]) -> tuple[str, ...]:
    """Each secret as it is, and as JSON, repr and URLs write it. The longest is first, since it may contain another."""
    forms = {
        form
        for secret in secrets
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, "", errors="replace"))
    }
    return tuple(sorted(forms, key=lambda form: (-len(form), form)))
