"""The steps that only a worker with a certain server or knowledge takes. A workflow asks for them by name alone."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, proxy

from ripstop.errors import DetailedError, NotDone
from ripstop.factory.servers import offer, servers_in
from ripstop.kernel.records import Kind
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.knowledge.knowledge import Knowledge, registered
from ripstop.tools.remote import CONNECT_TIMEOUT, RemoteSource
from ripstop.tools.source import ToolSource

_LIST_TIMEOUT = 2 * CONNECT_TIMEOUT + 5
_made: WeakKeyDictionary[ToolSource, Step[..., Any]] = WeakKeyDictionary()  # two apps may share a source


def handlers_of(registry: Registry) -> list[Step[..., Any]]:
    return [*map(_offering, servers_in(registry).values()), *map(_searching, registered(registry).values())]


def _elsewhere(**arguments: Any) -> Any:
    """Stands in for a source's own function while the workflow asks for its step. It is never registered."""


def offer_step(server: str, function: Callable[..., Any] = _elsewhere) -> Step[..., Any]:
    name = f"{server.partition(':')[2][:150]}.offer"
    return Step(function, f"{server}:offer").variant(Kind.STEP, name, effect="read", timeout=_LIST_TIMEOUT)


def passages_step(knowledge: str, function: Callable[..., Any] = _elsewhere) -> Step[..., Any]:
    """It has no timeout, since a process's first search indexes."""
    return Step(function, f"knowledge:{knowledge}:passages").variant(Kind.STEP, f"{knowledge}.passages", effect="read")


def _offering(source: RemoteSource) -> Step[..., Any]:
    server = proxy(source)

    def function(tools: list[str], permissions: list[str]) -> Any:
        try:
            return offer(server, tools, permissions)
        except NotDone as failure:
            raise DetailedError(str(failure), transient=True, required=server.required) from None

    return _made.setdefault(source, offer_step(source.id, function))


def _searching(source: Knowledge) -> Step[..., Any]:
    knowledge = source.replace()

    def function(query: str, top_k: int, mode: Any) -> str:
        return knowledge.replace(top_k=top_k, retrieval=mode).brief([query])

    return _made.setdefault(source, passages_step(source.name, function))
