"""What the HTTP tools share: credentials, redirects, retries, and what a reply says of the outcome."""

import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.message import Message
from typing import TYPE_CHECKING, Any, TypedDict, cast
from urllib.parse import parse_qsl, quote, urlencode

from ripstop.base.credentials import Secret
from ripstop.base.durations import Duration, seconds
from ripstop.base.typed import limits
from ripstop.errors import InvalidValue, NotDone, OutcomeUnknown, UsageError
from ripstop.kernel import codec
from ripstop.kernel.current import current_step
from ripstop.kernel.records import Effect
from ripstop.redaction import redact, register
from ripstop.tools.builtin.addresses import AddressGuard
from ripstop.tools.builtin.options import Names, flag, is_reference, look_up, names, number, size
from ripstop.tools.builtin.urls import Pairs, check_header
from ripstop.tools.failures import TURNED_AWAY, ToolError, ToolRefused, is_client_error
from ripstop.tools.toolkit import ToolkitOptions

if TYPE_CHECKING:
    from httpx2 import URL

    from ripstop.tools.builtin.exchange import Reply

READS = ("GET", "HEAD")
_MOST_REDIRECTS = 5
_LONGEST_PAUSE = 10.0
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|(^|-)(auth|token|secret|password|apikey|key)($|-)")


class _OwnOptions(TypedDict, total=False):
    headers: Mapping[str, str | Secret]
    auth_header: str | None
    auth_query: str | None
    auth_value: str | Secret | None
    auth_prefix: str
    hosts: Names
    retries: int | str
    idempotency: bool | str
    allow_http: bool | str
    allow_private: bool | Names
    follow_redirects: bool | str
    max_bytes: int | str
    timeout: Duration


class GatewayOptions(_OwnOptions, ToolkitOptions, total=False):
    """Options that every HTTP tool takes."""


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    method: str
    url: "URL"
    query: Pairs = field(default_factory=list)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    check_redirect: Callable[["URL"], None] | None = None  # raises InvalidValue for a path that is not allowed


class Gateway:
    """`rules` is what is left of the options, for the tool's source."""

    def __init__(self, name: str, options: GatewayOptions) -> None:
        self._name = name
        self.rules = cast(
            ToolkitOptions, {key: each for key, each in options.items() if key not in _OwnOptions.__annotations__}
        )
        self._timeout = seconds(options.get("timeout", "15s"), f"timeout= of {name}")
        self._max_bytes = size(options.get("max_bytes", "64k"), f"max_bytes= of {name}")
        self.idempotency = flag(options.get("idempotency", False), f"idempotency= of {name}")
        self._retries = number(options.get("retries", 2 if self.idempotency else 0), f"retries= of {name}", 0, 5)
        self._allow_http = flag(options.get("allow_http", False), f"allow_http= of {name}")
        self._follows = flag(options.get("follow_redirects", False), f"follow_redirects= of {name}")
        self._hosts = [host.lower() for host in names(options.get("hosts", ()))]
        private = options.get("allow_private", False)
        if isinstance(private, str) and private.strip().lower() in ("true", "false"):
            private = private.strip().lower() == "true"
        self._guard = AddressGuard(
            private if isinstance(private, bool) else names(private), f"allow_private= of {name}"
        )
        self.headers = {key.strip().lower(): value for key, value in options.get("headers", {}).items()}
        for header, value in self.headers.items():
            if is_reference(value) or _CREDENTIAL_HEADER.search(header):
                value = self.headers[header] = Secret.parse(value, f"The header {header!r:.60} of {name}")
            check_header(header, "" if isinstance(value, Secret) else str(value))
        self.auth_header = (options.get("auth_header") or "").strip().lower()
        self.auth_query = options.get("auth_query")
        auth, self._prefix = options.get("auth_value"), options.get("auth_prefix", "").strip()
        self._auth = None if auth is None else Secret.parse(auth, f"auth_value= of {name}")
        if bool(self.auth_header) + bool(self.auth_query) != bool(self._auth):
            raise UsageError(f"{name} needs auth_value= together with one of auth_header= and auth_query=.")
        if self.auth_header:
            check_header(self.auth_header, self._prefix)

    @property
    def longest_call(self) -> float:
        return self._timeout and self._timeout + self._retries * (self._timeout + _LONGEST_PAUSE)

    def effect(self, method: str) -> Effect:
        return "read" if method in READS else "idempotent" if self.idempotency else "once"

    def parse(self, text: str, what: str) -> "URL":
        """A URL that the options allow. Errors never show it, since it may be a credential."""
        from httpx2 import URL, InvalidURL

        try:
            url = URL(text.strip())
        except (InvalidURL, ValueError):
            url = URL()
        if url.scheme not in ("https", "http") or not url.host or not 0 < (url.port or 1) < 65536:
            raise InvalidValue(f"{what} is not a URL that starts with https://.")
        if url.scheme == "http" and not self._allow_http:
            raise InvalidValue(f"{what} is not encrypted. Use https://, or set allow_http=True.")
        if url.userinfo:
            raise InvalidValue(f"{what} has a user name or password in it. Give credentials in auth_value=.")
        if self._hosts and not any(_is_host(pattern, url.host) for pattern in self._hosts):
            raise InvalidValue(f"{what} is at {url.host}, which is not in hosts=.")
        return url

    def base(self, value: str | Secret, what: str) -> "URL":
        """The URL that paths are added to."""
        if (url := self.parse(look_up(value), what)).query:
            raise InvalidValue(f"{what} has a query. Leave it out, and give a key in auth_query= and auth_value=.")
        return url

    def check_query(self, query: Pairs) -> None:
        for name, _ in query:
            if name.lower() in ("_method", (self.auth_query or "_method").lower()):
                raise InvalidValue(f"The query cannot set {name}.")

    def send(self, request: Request) -> "Reply":
        """A reply that means success. Raises NotDone, ToolError or OutcomeUnknown."""
        effect, doubt = self.effect(request.method), None
        if effect == "idempotent":
            request = replace(request, headers={**request.headers, "idempotency-key": current_step().idempotency_key})
        for attempt in range(self._retries + 1):
            pause = 0.25 * 2**attempt
            try:
                reply = self._follow(request)
                with suppress(KeyError, ValueError):
                    pause = min(max(0, int(reply.headers["retry-after"])), _LONGEST_PAUSE)
                return self._judge(reply, effect)
            except OutcomeUnknown as error:
                failure: Exception = ToolError(str(error)) if effect == "read" else error
                doubt = None if effect == "read" else error
                if effect == "once":
                    break
            except (ToolError, ToolRefused) as error:
                if doubt:
                    raise OutcomeUnknown(f"{doubt} On a later try: {error}") from None
                raise
            except NotDone as error:
                failure = doubt or error  # this try was not made, but an earlier one may have been
            if attempt < self._retries:
                time.sleep(pause)
        raise failure

    def _follow(self, request: Request) -> "Reply":
        from ripstop.tools.builtin.exchange import exchange

        deadline, url = time.monotonic() + self._timeout, _with_query(request.url, request.query)
        headers, key = self._credentials(request)
        for _ in range(_MOST_REDIRECTS + 1):
            reply = exchange(
                request.method,
                _with_query(url, key),
                headers,
                request.body,
                guard=self._guard,
                deadline=deadline,
                max_bytes=self._max_bytes,
            )
            redirected = reply.status in (301, 302, 303, 307, 308) and "location" in reply.headers
            if not (redirected and self._follows and request.method in READS):
                return reply
            url = self._redirect(request, url, reply.headers["location"])
            if origin(url) != origin(request.url):  # for good, even if a later redirect leads back
                headers, key = {}, []
        raise ToolError(f"The request was redirected more than {_MOST_REDIRECTS} times.")

    def _credentials(self, request: Request) -> tuple[dict[str, str], Pairs]:
        headers = dict(request.headers)
        for name, each in self.headers.items():
            headers[name] = each.reveal() if isinstance(each, Secret) else str(each)
        key = self._auth.reveal().strip() if self._auth else ""
        register(key.rpartition(" ")[2])  # a server may echo the token without its "Bearer"
        if self.auth_header:
            headers[self.auth_header] = f"{self._prefix} {key}"
        try:
            for name, value in headers.items():
                check_header(name, value)
        except InvalidValue as error:
            raise NotDone(str(error)) from None
        query = [(self.auth_query, key)] if self.auth_query else []
        return {name: value.strip() for name, value in headers.items()}, query

    def _redirect(self, request: Request, url: "URL", location: str) -> "URL":
        from httpx2 import InvalidURL

        try:
            target = self.parse(str(url.join(location)), "Its target")
            if not self._hosts and origin(target) != origin(request.url):
                raise InvalidValue(f"Its target is at {target.netloc.decode()}, which is not in hosts=.")
            if request.check_redirect and target.host == request.url.host:
                request.check_redirect(target)
        except (InvalidURL, ValueError) as error:
            raise ToolError(f"A redirect was refused. {error}") from None
        if self.auth_query in dict(query := parse_qsl(target.query.decode(), keep_blank_values=True)):
            return _with_query(target.copy_with(query=None), [pair for pair in query if pair[0] != self.auth_query])
        return target

    def _judge(self, reply: "Reply", effect: Effect) -> "Reply":
        status, writes = reply.status, effect != "read"
        if 200 <= status < 300 or (writes and status == 303):
            if reply.flaw and not writes:
                raise ToolError(f"The reply is refused: {reply.flaw}.")
            return reply
        said = f"{self._name} answered HTTP {status}"
        if 300 <= status < 400:
            said += ", a redirect, which is followed only for a read with follow_redirects=True"
        said += f": {text[:2000]}" if (text := redact(text_of(reply)).strip()) else "."
        raise failure_of(status, said, effect)


def failure_of(status: int, said: str, effect: Effect) -> Exception:
    """What a status other than success says of a request."""
    if status == 429:
        return NotDone(said)
    if status in TURNED_AWAY:
        return ToolError(said, status) if effect == "read" else ToolRefused(said)
    if effect == "idempotent" and status == 409:  # a call with the same key is still running
        return OutcomeUnknown(said)
    # Servers redirect both after a change and instead of one.
    if is_client_error(status) or (effect == "read" and status < 400):
        return ToolError(said, status)
    return OutcomeUnknown(said)


def origin(url: "URL") -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def below(base: "URL", path: str) -> "URL":
    """`base` with a clean path added."""
    return base.copy_with(raw_path=base.raw_path.rstrip(b"/") + path.encode(), fragment=None)


def text_of(reply: "Reply") -> str:
    (header := Message())["content-type"] = reply.headers.get("content-type", "")
    try:
        text = reply.body.decode(header.get_content_charset("utf-8"), "replace")
    except (LookupError, ValueError):
        return f"[{len(reply.body):,} bytes in an unknown encoding]"
    return f"[{len(reply.body):,} bytes that are not text]" if "\0" in text else text.removeprefix("\ufeff")


def result_of(reply: "Reply") -> dict[str, Any]:
    """What an agent is told of a request that succeeded."""
    if reply.flaw:
        return {"status": reply.status, "body": None, "note": f"It succeeded, but its reply is left out: {reply.flaw}."}
    body: Any = text_of(reply)
    if "json" in reply.headers.get("content-type", "").lower():
        with suppress(ValueError):
            limits.check_json(body, limits.DEEPEST_SENT)
            codec.dumps(parsed := json.loads(body))  # what the journal cannot hold stays text
            body = parsed
    shown = {name: reply.headers[name] for name in ("location", "link") if name in reply.headers}
    return {"status": reply.status, "body": body, **shown}


def _with_query(url: "URL", query: Pairs) -> "URL":
    if not query:
        return url
    added = urlencode(query, quote_via=quote, errors="replace").encode()
    return url.copy_with(query=b"&".join(filter(None, (url.query, added))))


def _is_host(pattern: str, host: str) -> bool:
    return host == pattern or (pattern.startswith("*.") and host.endswith(pattern[1:]))
