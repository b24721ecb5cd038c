"""Asks several sources for their tools at once, and gives those tools names that do not clash."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable
from concurrent.futures import Future, wait
from weakref import WeakKeyDictionary

from ripstop.errors import NotDone
from ripstop.tools.source import Tool, ToolSource, fingerprinted, wire_name

_SECOND_CHANCE = 2.0  # seconds that a server which was down gets to answer, before runs go on without it


class _Probe:
    """One attempt to list a server's tools. It goes on after its callers give up, so a slow server can recover."""

    def __init__(self, source: ToolSource, last_failure: NotDone | None) -> None:
        self.answer: Future[list[Tool] | NotDone] = Future()
        self._last_failure, self._began = last_failure, time.monotonic()
        self.thread = threading.Thread(target=self._ask, args=[source], name=f"list-{source.id}", daemon=True)
        self.thread.start()

    @property
    def failure(self) -> NotDone | None:
        answer = self.answer.result() if self.answer.done() and not self.answer.exception() else None
        return answer if isinstance(answer, NotDone) else None

    def result(self, *, patient: bool) -> list[Tool] | NotDone:
        left = max(0.0, self._began + _SECOND_CHANCE - time.monotonic())
        if self._last_failure and not patient and not wait([self.answer], left).done:
            return self._last_failure
        return self.answer.result()

    def _ask(self, source: ToolSource) -> None:
        try:
            self.answer.set_result(_discover(source))
        except BaseException as error:
            self.answer.set_exception(error)


_probes: WeakKeyDictionary[ToolSource, _Probe] = WeakKeyDictionary()
_lock = threading.Lock()


def discover_all(sources: Collection[ToolSource]) -> dict[str, list[Tool] | NotDone]:
    """By each source's id, its tools or why it is down. A required or only source is always waited for."""
    probes = {source.id: _probe(source) for source in sources if source.is_server}
    return {
        source.id: probes[source.id].result(patient=source.required or len(sources) == 1)
        if source.is_server
        else _discover(source)
        for source in sources
    }


def name_apart(tools: Iterable[Tool], owners: dict[str, str]) -> list[Tool]:
    """The tools, with `owner__` before each name that is used twice. `owners` names the sources that take a prefix."""
    tools = list(tools)
    uses = Counter(tool["name"] for tool in tools)
    names = [
        wire_name(f"{owners[tool['source']]}__{tool['name']}")
        if uses[tool["name"]] > 1 and tool["source"] in owners
        else tool["name"]
        for tool in tools
    ]
    uses = Counter(names)
    return [
        tool | {"name": name if uses[name] == 1 else fingerprinted(name, f"{tool['source']} {tool['origin']}")}
        for tool, name in zip(tools, names, strict=True)
    ]


def _probe(source: ToolSource) -> _Probe:
    with _lock:
        last = _probes.get(source)
        if last is None or last.answer.done() or not last.thread.is_alive():  # no thread outlives a fork
            last = _probes[source] = _Probe(source, last.failure if last else None)
        return last


def _discover(source: ToolSource) -> list[Tool] | NotDone:
    try:
        return source.discover()
    except NotDone as failure:
        return NotDone(str(failure))  # without the traceback, which would keep the source alive
