"""A REST server as a source of tools: `GET /schema` lists them and `POST /tools/call` calls one."""

import json
import time
from collections.abc import Mapping
from functools import cached_property
from http.client import responses
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlsplit

from ripstop.base.credentials import Secret
from ripstop.base.durations import Duration, describe
from ripstop.errors import NotDone, OutcomeUnknown
from ripstop.kernel import codec
from ripstop.kernel.signatures import Arguments
from ripstop.tools.endpoint import DIAL_TIMEOUT, Endpoint
from ripstop.tools.failures import TURNED_AWAY, ToolError, is_client_error
from ripstop.tools.remote import LARGEST_REPLY, MOST_TOOLS, TOO_LARGE, Listed, RemoteSource
from ripstop.tools.rules import RuleOptions

if TYPE_CHECKING:
    import httpx2

_LIST_TIMEOUT = 15.0


class RestServer(RemoteSource):
    """`timeout` bounds one call. `description` is added to that of each tool."""

    is_server = True

    def __init__(
        self,
        name: str,
        url: str | Secret,
        *,
        headers: Mapping[str, str | Secret] | None = None,
        timeout: Duration = "60s",
        description: str = "",
        **rules: Unpack[RuleOptions],
    ) -> None:
        super().__init__("rest", name, timeout, **rules)
        self._endpoint, self._description = Endpoint(name, url, headers), description
        self._listed: list[Listed] | None = None

    def __repr__(self) -> str:
        return f"<REST server {self.name}>"

    def _list(self, *, fresh: bool) -> list[Listed]:
        if fresh or self._listed is None:
            try:
                status, body = self._request("GET", "/schema", None, _LIST_TIMEOUT)
                if status != 200:
                    raise ValueError(f"GET /schema answered {_status(status)}")
                self._listed = self._read_list(_parse(body))
            except (OutcomeUnknown, ValueError) as error:
                raise NotDone(f"REST server {self.name} did not list its tools: {error}") from None
        return self._listed

    def _read_list(self, schemas: Any) -> list[Listed]:
        entries = schemas if isinstance(schemas, list) else [schemas]
        if len(entries) > MOST_TOOLS:
            raise ValueError(f"it has more than {MOST_TOOLS:,}")
        listed = []
        for number, entry in enumerate(entries, 1):
            function: Any = entry.get("function", entry) if isinstance(entry, dict) else None
            function = function if isinstance(function, dict) else {}
            name, parameters = function.get("name"), function.get("parameters") or {}
            if not (name and isinstance(name, str) and isinstance(parameters, dict)):
                raise ValueError(f"entry {number} of GET /schema is not a JSON object with a name and parameters")
            description = f"{function.get('description') or ''} {self._description}".strip()
            listed.append(Listed(name, description, {"type": "object", "properties": {}} | parameters))
        return listed

    def _send(self, tool: str, arguments: Arguments) -> Any:
        request = codec.dumps({"name": tool, "arguments": arguments}).encode()
        try:
            return self._result(*self._request("POST", "/tools/call", request, self.timeout))
        except OutcomeUnknown as error:
            raise OutcomeUnknown(f"REST server {self.name} gave no result for {tool}: {error}") from None

    def _result(self, status: int, body: bytes) -> Any:
        reply = found if isinstance(found := _parse(body), dict) else {}
        told = reply.get("error") or reply.get("result")
        reason = (told if isinstance(told, str) else json.dumps(told, ensure_ascii=False)) if told else ""
        answered = f"{_status(status)}: {reason}".removesuffix(": ")
        if status in TURNED_AWAY and "is_error" not in reply:  # with it, a tool has run, and passes the status on
            raise NotDone(f"REST server {self.name} turned the call away with {answered}")
        if is_client_error(status):
            raise ToolError(reason or answered, status)
        if status >= 300:  # even with is_error: the tool may have broken off after its effect
            raise OutcomeUnknown(f"it answered {answered}")
        match reply.get("is_error"):
            case True:
                raise ToolError(reason or "The server gave no reason.")
            case None if reply.get("error") and reply.get("result") is None:
                raise ToolError(reason)
            case False:
                return reply.get("result")
            case None if "result" in reply and not reply.get("error"):
                return reply["result"]
        raise OutcomeUnknown('its reply is not JSON like {"result": ..., "is_error": false}')

    def _request(self, method: str, path: str, content: bytes | None, timeout: float) -> tuple[int, bytes]:
        import httpx2

        base, headers = urlsplit(self._endpoint.url()), httpx2.Headers(self._endpoint.headers())
        url = base._replace(path=base.path.rstrip("/") + path).geturl()
        if content:
            headers.setdefault("Content-Type", "application/json")
        deadline, body = time.monotonic() + timeout, bytearray()
        limits = httpx2.Timeout(timeout, connect=min(timeout, DIAL_TIMEOUT))
        try:
            with self._client.stream(method, url, content=content, headers=headers, timeout=limits) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > LARGEST_REPLY:
                        raise OutcomeUnknown(TOO_LARGE)
                    if time.monotonic() > deadline:
                        raise OutcomeUnknown(f"its reply did not end in {describe(timeout)}")
                return response.status_code, bytes(body)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.InvalidURL) as error:
            raise NotDone(f"REST server {self.name} cannot be reached: {error}") from None
        except httpx2.TimeoutException:
            raise OutcomeUnknown(f"no answer in {describe(timeout)}") from None
        except httpx2.HTTPError as error:
            raise OutcomeUnknown(str(error) or type(error).__name__) from None

    @cached_property
    def _client(self) -> "httpx2.Client":
        import httpx2

        # A kept connection may be closed just as a call is sent on it, which would put that call in doubt.
        return httpx2.Client(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0))


def _parse(body: bytes) -> Any:
    """JSON, whatever the Content-Type says, or None."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _status(status: int) -> str:
    return f"HTTP {status} {responses.get(status, '')}".strip()
