"""A tool for each operation of an OpenAPI document."""

import os
import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast
from urllib.parse import quote, urlencode

from ripstop.base.credentials import Secret
from ripstop.errors import InvalidValue, NotDone, UsageError
from ripstop.kernel import codec
from ripstop.kernel.signatures import Arguments
from ripstop.tools import schemas
from ripstop.tools.builtin import openapi_spec
from ripstop.tools.builtin.gateway import Gateway, GatewayOptions, Request, below, origin, result_of
from ripstop.tools.builtin.http import METHODS
from ripstop.tools.builtin.openapi_spec import FORM, Operation, Parameter
from ripstop.tools.builtin.options import Names, choice, names
from ripstop.tools.builtin.urls import Pairs, as_text, check_header, clean_path, pairs
from ripstop.tools.failures import ToolError, ToolRefused
from ripstop.tools.remote import Listed, RemoteSource
from ripstop.tools.source import Tool
from ripstop.tools.toolkit import as_rules

if TYPE_CHECKING:
    from httpx2 import URL

_LARGEST_SPEC = 20 * 2**20
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


class _Api(NamedTuple):
    base: "URL"
    operations: dict[str, Operation]


class OpenApi(RemoteSource):
    """`spec` is a file or a URL. Each process reads it once, when a tool is first needed."""

    def __init__(
        self,
        name: str,
        spec: str | os.PathLike[str],
        *,
        base_url: str | Secret | None = None,
        methods: Names = METHODS,
        **options: Unpack[GatewayOptions],
    ) -> None:
        self._purpose = options.pop("description", None) or ""
        self._gateway, self._options, self._base_url = Gateway(name, options), options, base_url
        self._is_remote = isinstance(spec, str) and "://" in spec
        self._spec = str(spec) if self._is_remote else os.path.abspath(os.path.expanduser(spec))
        self._verbs = [choice(each, METHODS, f"methods= of {name}") for each in names(methods)]
        super().__init__("builtin", name, self._gateway.longest_call, **as_rules(self._gateway.rules))

    def __repr__(self) -> str:
        return f"<OpenApi {self.name}>"

    def check(self, tool: Tool, arguments: Arguments) -> None:
        super().check(tool, arguments)
        self._request(tool["origin"], arguments)

    def _list(self, *, fresh: bool) -> list[Listed]:
        return [
            Listed(name, f"{each.description} {self._purpose}".strip(), each.schema, self._gateway.effect(each.method))
            for name, each in self._api.operations.items()
        ]

    def _send(self, tool: str, arguments: Arguments) -> Any:
        try:
            schemas.validate(arguments, self._api.operations[tool].schema)  # an approver may have edited them
            request = self._request(tool, arguments)
        except InvalidValue as refusal:
            raise ToolRefused(str(refusal)) from None
        return result_of(self._gateway.send(request))

    @cached_property
    def _api(self) -> _Api:
        gateway = self._gateway
        hidden = {("header", name) for name in (*gateway.headers, gateway.auth_header)}
        hidden |= {("query", gateway.auth_query or ""), ("header", "idempotency-key" if gateway.idempotency else "")}
        try:
            document = openapi_spec.parse(self._read())
            found = openapi_spec.operations(document, self._verbs, self._rules.offers, hidden)
            api = _Api(self._base(document), {each.name: each for each in found})
            self._rules.check_tools(api.operations)
            if not api.operations:
                raise InvalidValue("it has no operation that can be offered")
            return api
        except InvalidValue as error:
            cause = str(error).rstrip(".")
        except (LookupError, AttributeError, TypeError, RecursionError) as error:
            cause = f"a part is missing or has the wrong shape ({error!r:.200}). Run it through an OpenAPI validator"
        raise UsageError(f"The spec of {self.name} cannot be used: {cause}.")

    def _read(self) -> bytes:
        try:
            if self._is_remote:  # without the API's credentials
                reach = {key: each for key, each in self._options.items() if key.startswith(("allow_", "timeout"))}
                fetcher = Gateway(self.name, cast(GatewayOptions, reach | {"max_bytes": _LARGEST_SPEC}))
                return fetcher.send(Request("GET", fetcher.parse(self._spec, "spec="))).body
            with open(self._spec, "rb") as file:
                content = file.read(_LARGEST_SPEC + 1)
        except ToolError as error:
            raise NotDone(f"The spec of {self.name} cannot be fetched. {error}") from None
        except OSError as error:
            raise InvalidValue(f"{self._spec}: {error.strerror}") from None
        if len(content) > _LARGEST_SPEC:
            raise InvalidValue(f"it has more than {_LARGEST_SPEC:,} bytes")
        return content

    def _base(self, document: dict[str, Any]) -> "URL":
        if self._base_url is not None:
            return self._gateway.base(self._base_url, "base_url=")
        server = openapi_spec.server(document)
        if not self._is_remote:
            return self._gateway.parse(server, "its first server, which base_url= can replace,")
        source = self._gateway.parse(self._spec, "spec=")
        base = self._gateway.parse(str(source.join(server)), "its first server")
        if origin(base) != origin(source):  # or whoever serves the document would choose where the credentials go
            raise InvalidValue(f"its server is at {base.host}, elsewhere than itself. Confirm that with base_url=")
        return base

    def _request(self, tool: str, arguments: Arguments) -> Request:
        if (operation := self._api.operations.get(tool)) is None:
            raise InvalidValue(f"{tool} is no longer available.")
        segments, headers, query = {}, {}, Pairs()
        for argument, parameter in operation.parameters.items():
            value = arguments.get(argument)
            if parameter.place == "path":
                # Many servers decode %2F before they route, which would reach another operation.
                if value is None or not (text := _joined(value, parameter)) or re.search(r"/|%(25)*2f", text, re.I):
                    raise InvalidValue(f"{argument} is one segment of a path, so it cannot be empty or have a slash.")
                segments[parameter.name] = quote(text, safe=",", errors="replace")
            elif value is not None and parameter.place == "header":
                headers[parameter.name.lower()] = _joined(value, parameter)
                check_header(parameter.name, headers[parameter.name.lower()])
            elif value is not None and parameter.place == "query":
                query += _query(value, parameter)
        self._gateway.check_query(query)
        path = clean_path(re.sub(r"\{(.*?)\}", lambda found: segments[found[1]], operation.path.partition("#")[0]))
        request = Request(operation.method, below(self._api.base, path), query, headers)
        if operation.media_type is None or "body" not in arguments:
            return request
        if "json" in operation.media_type:
            body = codec.dumps(arguments["body"])
        elif FORM in operation.media_type and isinstance(arguments["body"], dict):
            body = urlencode(pairs(arguments["body"]))
        else:
            body = as_text(arguments["body"])
        return replace(request, headers=headers | {"content-type": operation.media_type}, body=body.encode())


def _joined(value: Any, parameter: Parameter) -> str:
    if parameter.style == "json":
        return codec.dumps(value)
    if isinstance(value, dict):
        between = "=" if parameter.explode else ","
        value = [f"{key}{between}{as_text(item)}" for key, item in value.items()]
    return _SEPARATORS.get(parameter.style, ",").join(map(as_text, value if isinstance(value, list) else [value]))


def _query(value: Any, parameter: Parameter) -> Pairs:
    if parameter.style == "json" or not (parameter.explode or parameter.style == "deepObject"):
        return [(parameter.name, _joined(value, parameter))]
    return pairs(value if isinstance(value, dict) and parameter.style == "form" else {parameter.name: value})
