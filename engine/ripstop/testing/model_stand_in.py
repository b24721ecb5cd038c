"""Puts a scripted model in the place of every agent's own."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from ripstop.agents.agent import Agent
from ripstop.kernel.records import Kind
from ripstop.kernel.workflows import Registry
from ripstop.runtime.dispatch import Hint
from ripstop.testing.scripted_model import Script, ScriptedModel

Scripts = Script | Mapping[str, Script]


class ModelStandIn:
    """`scripts` is one script, or one for each agent by name. Its server starts at the first need, in `cleanup`."""

    def __init__(self, scripts: Scripts, cleanup: ExitStack) -> None:
        self._scripts, self._cleanup = scripts, cleanup
        self._model = ScriptedModel([])
        self.requests: list[dict[str, Any]] = self._model.requests

    @contextmanager
    def during(self, hint: Hint, registry: Registry) -> Iterator[None]:
        """Nothing stays changed after the job, so a test can mix harnesses and real workers."""
        with ExitStack() as patches:
            if hint.kind in (Kind.AGENT, Kind.MODEL):
                patches.enter_context(patch.dict(os.environ, self._environment(), RIPSTOP_MODEL=ScriptedModel.model))
                for agent in registry.all_workflows():
                    if isinstance(agent, Agent):
                        patches.enter_context(patch.object(agent, "model", ScriptedModel.model))
                self._model.script = self._script_of((hint.handler or "").rpartition(":")[0])
            yield

    def _script_of(self, agent: str) -> Script:
        script = self._scripts.get(agent, ()) if isinstance(self._scripts, Mapping) else self._scripts
        return [script] if isinstance(script, str) else script

    def _environment(self) -> dict[str, str]:
        if not self._model.env:
            with patch.dict(os.environ):
                self._model.__enter__()
            self._cleanup.callback(self._stop)
        return self._model.env

    def _stop(self) -> None:
        with patch.dict(os.environ):
            self._model.__exit__()
