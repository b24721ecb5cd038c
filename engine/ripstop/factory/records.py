"""The JSON records of the catalogue and of stored agents. Fields are only ever added."""

from typing import Any, Literal, NewType, NotRequired, TypedDict

from ripstop.kernel.records import Effect
from ripstop.tools.source import Tool

Access = Literal["read", "write", "delete"]
Examples = NewType("Examples", dict[str, list[str]])  # by tool id, the requests that the tool is known to serve


class Entry(TypedDict):
    """A tool in the catalogue."""

    id: str  # its server's id, a slash and its name
    name: str
    server: str
    category: str
    description: str
    parameters: dict[str, Any]
    access: Access  # what it seems to do. This narrows the choice of tools, and never waives an approval
    effect: Effect
    needs_approval: bool
    approval: NotRequired[dict[str, Any] | None]  # the terms of its rule


class Choice(TypedDict):
    """A tool of a stored agent."""

    id: str
    server: str
    name: str
    access: Access
    reason: str


class Retrieval(TypedDict):
    """How an agent's knowledge is searched."""

    top_k: int
    mode: str


class Definition(TypedDict):
    """A stored agent. It never changes, and each run has a copy among its inputs."""

    id: str
    name: str
    description: str
    kind: str
    selection: str  # the method that was used, which may not be the one that was asked for
    model: str | None
    goal: str
    instructions: str
    permissions: list[Access]
    reasoning: str
    temperature: float
    retrieval: Retrieval
    max_turns: int
    memory: bool
    knowledge: list[str]
    tools: list[Choice]
    notes: list[str]


class Terms(TypedDict):
    """The rules for calls to one tool, for a worker that advances a run and lacks the server."""

    approval: dict[str, Any] | None
    key: str | None
    idempotency_argument: str | None
    reconcile: NotRequired[dict[str, Any]]  # the options of its reconcile function, if it has one


class Offer(TypedDict):
    """The result of the step that asks a server for an agent's tools."""

    server: str
    timeout: float
    tools: list[Tool]
    terms: dict[str, Terms]  # by each tool's origin
