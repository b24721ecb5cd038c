"""The tools of the deployment's servers. All tenants share them.

A client that needs a fresh list sets the server's `asked` to its `version`. A process that has the server then lists
its tools, and sets `answered` to that version.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ripstop.factory import WORKFLOW
from ripstop.factory.servers import list_all, servers_in
from ripstop.factory.tables import ExamplesRow
from ripstop.journal.db.transactions import Transaction, query, statement
from ripstop.kernel import codec

if TYPE_CHECKING:
    from ripstop.runtime.worker import Worker

_MARK_EVERY = 5.0
_LOOK_EVERY = 0.5
_SERVED = f"coalesce(served_at > {{now}} - {3 * _MARK_EVERY}, false) AS served"
_OUTDATE = """
    INSERT INTO ripstop_servers (id, version) VALUES (:id, 1)
    ON CONFLICT (id) DO UPDATE SET version = ripstop_servers.version + 1"""
_ANSWER = "UPDATE ripstop_servers SET answered = :version, {changes} WHERE id = :id AND answered <= :version"
_SET_EXAMPLES = """
    INSERT INTO ripstop_tool_examples (tool, requests) VALUES (:tool, :requests)
    ON CONFLICT (tool) DO UPDATE SET requests = excluded.requests"""


class ServerState(NamedTuple):
    id: str
    version: int
    asked: int
    answered: int
    served: bool  # a running worker has the server


class Listing(NamedTuple):
    id: str
    tools: str | None
    problem: str | None
    listed_at: float | None
    served: bool


def start_cataloguer(worker: "Worker") -> None:
    """Have the worker say which servers it has, and list their tools. It contacts none until somebody asks."""
    if WORKFLOW not in worker.registry.built_in:
        return
    journal, own = worker.journal, servers_in(worker.registry)

    def keep_marking() -> float:
        mark_served(journal, list(own))
        return _MARK_EVERY

    def list_when_asked() -> float:
        if asked := {row.id: row.version for row in states(journal) if row.id in own and row.asked > row.answered}:
            answer(journal, asked, list_all([own[id] for id in asked]))
        return _LOOK_EVERY

    mark_stale(journal, list(own))  # a worker that has just started may have other servers or rules than the last
    keep_marking()
    worker.repeat("server-heartbeat", keep_marking)
    worker.repeat("cataloguer", list_when_asked)


@statement
def mark_stale(tx: Transaction, ids: list[str]) -> None:
    """Add these servers, and mark their lists as out of date."""
    for id in ids:
        tx.run(_OUTDATE, id=id)


@statement
def mark_served(tx: Transaction, ids: list[str]) -> None:
    for id in ids:  # one at a time, since two workers could lock several in opposite orders
        tx.run("UPDATE ripstop_servers SET served_at = {now} WHERE id = :id", id=id)


@statement
def ask(tx: Transaction, ids: list[str]) -> None:
    for id in ids:
        tx.run("UPDATE ripstop_servers SET asked = version WHERE id = :id", id=id)


@statement
def answer(tx: Transaction, versions: Mapping[str, int], found: Mapping[str, list[Any] | str]) -> None:
    """Store each server's tools, or why it gave none. A server that is down keeps the tools that it had."""
    for id, tools in found.items():
        this = {"id": id, "version": versions[id]}
        if isinstance(tools, str):
            tx.run(_ANSWER.format(changes="problem = :problem"), **this, problem=codec.dumps(tools))
        else:
            changes = "tools = :tools, problem = NULL, listed_at = {now}"
            tx.run(_ANSWER.format(changes=changes), **this, tools=codec.dumps(tools))


@query
def states(tx: Transaction) -> list[ServerState]:
    return tx.all(ServerState, f"SELECT id, version, asked, answered, {_SERVED} FROM ripstop_servers ORDER BY id")


@query
def servers(tx: Transaction) -> list[Listing]:
    return tx.all(Listing, f"SELECT id, tools, problem, listed_at, {_SERVED} FROM ripstop_servers ORDER BY id")


@statement
def forget(tx: Transaction, id: str) -> None:
    tx.run("DELETE FROM ripstop_servers WHERE id = :id", id=id)


@query
def examples(tx: Transaction) -> dict[str, list[str]]:
    rows = tx.all(ExamplesRow, "SELECT tool, requests FROM ripstop_tool_examples")
    return {row.tool: codec.loads(row.requests) for row in rows}


@statement
def set_examples(tx: Transaction, tool: str, requests: list[str]) -> None:
    tx.run(_SET_EXAMPLES, tool=tool, requests=codec.dumps(requests))
