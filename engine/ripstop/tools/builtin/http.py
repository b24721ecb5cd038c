"""Requests to one HTTP API. The agent picks the path, and never the host."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import parse_qsl

from ripstop.base.credentials import Secret
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec
from ripstop.kernel.records import Command, Effect, Kind, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.tools.builtin.gateway import READS, Gateway, GatewayOptions, Request, below, result_of
from ripstop.tools.builtin.options import Names, choice, is_reference, names
from ripstop.tools.builtin.urls import clean_path, pairs
from ripstop.tools.remote import Listed
from ripstop.tools.source import Tool
from ripstop.tools.toolkit import Toolkit, tool

if TYPE_CHECKING:
    from httpx2 import URL

METHODS = ("get", "head", "post", "put", "patch", "delete")


class Http(Toolkit):
    """One tool, called `name`. The method of each call decides its effect."""

    def __init__(
        self,
        name: str,
        base_url: str | Secret,
        *,
        methods: Names = "GET",
        allow_paths: Names = (),
        **options: Unpack[GatewayOptions],
    ) -> None:
        self._gateway = Gateway(name, options)
        self._base_url, self._allow_paths = base_url, names(allow_paths)
        self._verbs = [choice(each, METHODS, f"methods= of {name}").upper() for each in names(methods) or ["GET"]]
        self._default = "GET" if "GET" in self._verbs else self._verbs[0]
        super().__init__(name, self._gateway.longest_call, **self._gateway.rules)
        if any("method" in approval.editable for approval in self._rules.approvals.values()):
            raise UsageError(f"The method of {name} decides its effect, so it cannot be editable.")
        if isinstance(base_url, str) and not is_reference(base_url) and "${" not in base_url:
            self._gateway.base(base_url, f"base_url= of {name}")

    @tool("{}", "once")
    def request(
        self, path: str, method: str | None = None, query: dict[str, Any] | None = None, body: Any = None
    ) -> dict[str, Any]:
        """Make an HTTP request. `path` is like /orders/81, with no host. A body that is not text is sent as JSON."""
        return result_of(self._gateway.send(self._request(path, method, query, body)))

    def meaning(self, tool: Tool, arguments: Arguments) -> Arguments | None:
        method, body = self._method(arguments.get("method")), arguments.get("body")
        if super().meaning(tool | {"effect": self._gateway.effect(method)}, arguments) is None:
            return None
        if isinstance(body, str):
            with suppress(ValueError, RecursionError):
                codec.digest(parsed := codec.loads(codec.dumps(json.loads(body))))  # or the journal cannot hold it
                body = parsed
        path = "/" + arguments["path"].strip(" ").removeprefix("/")
        return {"method": method, "path": path, "query": arguments.get("query") or None, "body": body}

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        effect = self._gateway.effect(self._method(arguments.get("method")))
        return super().command(tool | {"effect": effect}, arguments, start)

    def _step_for(self, tool: str, effect: Effect) -> Step[..., Any]:
        step = super()._step_for(tool, effect)
        if effect == "read":  # a business key names a change, and would make a later read return an old result
            step = step.variant(Kind.TOOL)
            step.templates = {}
        return step

    def _is_gated(self, tool: str, effect: Effect) -> bool:
        return effect != "read"

    def _list(self, *, fresh: bool) -> list[Listed]:
        effect = self._gateway.effect(next((each for each in self._verbs if each not in READS), "GET"))
        return [replace(each, effect=effect) for each in super()._list(fresh=fresh)]

    def _about(self) -> str:
        paths = f" Paths: {', '.join(self._allow_paths)}." if self._allow_paths else ""
        return f"Methods: {', '.join(self._verbs)} (default {self._default}).{paths}"

    def _refuse(self, method: str, arguments: Arguments) -> None:
        self._request(**arguments)

    def _method(self, method: Any) -> str:
        return str(method or self._default).strip().upper()

    def _request(self, path: str, method: str | None, query: dict[str, Any] | None, body: Any) -> Request:
        if (verb := self._method(method)) not in self._verbs:
            raise InvalidValue(f"The method {verb!r:.20} is not allowed. These are: {', '.join(self._verbs)}.")
        if verb in READS and body not in (None, "", {}):
            raise InvalidValue(f"A {verb} request has no body. Use query.")
        path, _, written = path.strip(" ").partition("?")
        self._gateway.check_query(every := parse_qsl(written, keep_blank_values=True) + pairs(query or {}))
        base = self._gateway.base(self._base_url, f"base_url= of {self.name}")
        url = below(base, clean_path(path, self._allow_paths)) if path or self._allow_paths else base

        def check_redirect(target: "URL") -> None:
            root, reached = base.raw_path.decode().rstrip("/"), target.raw_path.decode().partition("?")[0]
            if not f"{reached}/".startswith(f"{root}/"):
                raise InvalidValue("Its target is outside base_url=.")
            clean_path(reached.removeprefix(root), self._allow_paths)

        if verb in READS or body is None:
            return Request(verb, url, every, check_redirect=check_redirect)
        text = body if isinstance(body, str) else codec.dumps(body)
        kind = (
            "application/json" if text.lstrip()[:1] in ("{", "[") or text is not body else "text/plain; charset=utf-8"
        )
        return Request(verb, url, every, {"content-type": kind}, text.encode())
