"""Lists the tools of this process's MCP and REST servers, for the catalogue and for stored agents."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ripstop.errors import InvalidValue, RipstopError
from ripstop.factory import classifying
from ripstop.factory.records import Access, Entry, Offer, Terms
from ripstop.kernel import codec
from ripstop.kernel.records import Command, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.workflows import Registry
from ripstop.redaction import redact, scrub
from ripstop.tools.plain_approvals import from_plain, to_plain
from ripstop.tools.remote import Listed, RemoteSource, sources_in
from ripstop.tools.source import Tool

_AT_ONCE = 32
_LONGEST_PROBLEM = 2000


def servers_in(registry: Registry) -> dict[str, RemoteSource]:
    return {source.id: source for source in sources_in(registry) if source.is_server}


def list_all(servers: Sequence[RemoteSource]) -> dict[str, list[Entry] | str]:
    """Returns each server's tools, or why it has none, by its id. Secrets are masked in both."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return dict(zip((server.id for server in servers), threads.map(_entries, servers), strict=True))


def offer(server: RemoteSource, wanted: Sequence[str], permissions: Sequence[str]) -> Offer:
    """The `wanted` tools that the server still has, except those that now do more than is permitted."""
    tools = [tool for tool, access in _discover(server) if tool["origin"] in wanted and access in permissions]
    terms = {tool["origin"]: _terms(server, tool) for tool in tools}
    return Offer(server=server.id, timeout=server.timeout, tools=tools, terms=terms)


class Offered(RemoteSource):
    """A server as a run has recorded it, so that any worker can advance the run. Calls go to workers with it."""

    def __init__(self, offer: Offer, real: RemoteSource | None = None) -> None:
        protocol, _, name = offer["server"].partition(":")
        terms = offer["terms"].items()
        super().__init__(
            protocol,
            name,
            offer["timeout"],
            approve={tool: from_plain(each["approval"]) for tool, each in terms if each["approval"]},
            unattended=[tool for tool, each in terms if not each["approval"]],
            keys={tool: key for tool, each in terms if (key := each["key"])},
            idempotency_argument={tool: kept for tool, each in terms if (kept := each["idempotency_argument"])},
        )
        self._tools, self._real = offer["tools"], real
        for tool, each in terms:
            if reconcile := each.get("reconcile"):  # only its step's name matters here: the real one is asked
                self.reconcile(tool, in_flight=reconcile["in_flight"])(lambda: None)

    def discover(self) -> list[Tool]:
        return self._tools

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        """Only the real server has an approval's functions. Without it, every call of that tool is held."""
        return (self._real.command if self._real else super().command)(tool, arguments, start)

    def _list(self, *, fresh: bool) -> list[Listed]:
        raise InvalidValue(f"Only a worker that has {self.id} can list its tools.")

    def _send(self, tool: str, arguments: Arguments) -> Any:
        raise InvalidValue(f"Only a worker that has {self.id} can call {tool}.")


def _discover(server: RemoteSource) -> list[tuple[Tool, Access]]:
    tools = server.discover()
    claims = {each.name: each.read_only for each in server._list(fresh=False)}
    found = []
    for tool in tools:
        believed = tool["effect"] == "read" or tool["origin"] in server._rules.effects
        reads = tool["effect"] == "read" if believed else claims.get(tool["origin"])
        found.append((tool, classifying.access(tool["origin"], tool["description"], reads=reads, believed=believed)))
    return found


def _entries(server: RemoteSource) -> list[Entry] | str:
    try:
        entries = [
            Entry(
                id=f"{server.id}/{tool['origin']}",
                name=tool["origin"],
                server=server.id,
                category=classifying.category(server.name, tool["origin"], tool["description"]),
                description=redact(tool["description"]),
                parameters=tool["parameters"],
                access=access,
                effect=tool["effect"],
                needs_approval=server.needs_approval(tool),
                approval=_approval(server, tool),
            )
            for tool, access in _discover(server)
        ]
        return list(codec.loads(scrub(codec.dumps(entries))))
    except RipstopError as error:
        return redact(str(error))[:_LONGEST_PROBLEM]


def _approval(server: RemoteSource, tool: Tool) -> dict[str, Any] | None:
    return to_plain(rule) if (rule := server.approval_of(tool)) else None


def _terms(server: RemoteSource, tool: Tool) -> Terms:
    name, rules, approval = tool["origin"], server._rules, _approval(server, tool)
    terms = Terms(approval=approval, key=rules.keys.get(name), idempotency_argument=rules.idempotency_argument(name))
    if reconciler := server._reconcilers.get(name):
        terms["reconcile"] = {"in_flight": reconciler.step.code.in_flight}
    return terms
