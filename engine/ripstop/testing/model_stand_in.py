"""Puts a scripted model in the place of every other."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any
from urllib.parse import quote, unquote

from ripstop.models.override import overriding
from ripstop.models.prices import per_token
from ripstop.runtime.dispatch import Hint
from ripstop.testing.loopback import LoopbackServer, Request, Response
from ripstop.testing.scripted_model import Script, ScriptedModel

Scripts = Script | Mapping[str, Script] | ScriptedModel

_MEANT_FOR = "x-meant-for"


class ModelStandIn:
    """`scripts` is one script, or several by model or agent. Its server starts at the first need, in `cleanup`."""

    default_model = ScriptedModel.model

    def __init__(self, scripts: Scripts, cleanup: ExitStack) -> None:
        self._model = scripts if isinstance(scripts, ScriptedModel) else ScriptedModel([])
        self._scripts = scripts.script if isinstance(scripts, ScriptedModel) else scripts
        self._cleanup, self._handler, self._scope = cleanup, "", ""
        self._server: LoopbackServer | None = None
        self.requests: list[dict[str, Any]] = self._model.requests
        self.prices: tuple[str, str] | None = None
        if prices := self._model.usd_per_million:
            self.prices = str(per_token(prices[0])), str(per_token(prices[1]))

    def during(self, hint: Hint) -> AbstractContextManager[None]:
        """Nothing stays changed after the job, so a test can mix harnesses and real workers."""
        self._handler = hint.handler or ""
        # A script's agents share their handlers, so only the key tells them apart: line3#1/Writer#1/model#1.
        self._scope = (hint.step or "").rpartition("/")[0].rpartition("/")[2].partition("#")[0]
        return overriding(self)

    def destination(self, model: str) -> dict[str, Any]:
        if not self._server:
            self._server = LoopbackServer(self._answer)
            self._cleanup.callback(self._server.stop)
        # Under its real name, LiteLLM would shape the request for that model.
        return {
            "model": ScriptedModel.model,
            "api_base": f"{self._server.url}/v1",
            "api_key": "no-key-is-needed",
            "extra_headers": {_MEANT_FOR: quote(model)},
        }

    def _answer(self, request: Request) -> Response:
        model = unquote(request.headers[_MEANT_FOR])
        return self._model.respond(request.body | {"model": model}, self._script_of(model))

    def _script_of(self, model: str) -> Script:
        script = self._scripts
        if isinstance(script, Mapping):
            names = (model, model.partition("/")[2], self._handler, self._handler.rpartition(":")[0], self._scope)
            script = next((script[name] for name in names if name in script), ())
        return [script] if isinstance(script, str) else script
