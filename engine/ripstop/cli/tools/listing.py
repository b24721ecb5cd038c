"""Lists tools: by asking the sources of agents and config files, or from the stored catalogue."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ripstop.agents.agent import Agent
from ripstop.agents.toolbox import Toolbox
from ripstop.cli.chat.partner import plain_assistant
from ripstop.cli.sources import load
from ripstop.errors import RipstopError
from ripstop.kernel.approvals import Approval
from ripstop.redaction import redact
from ripstop.tools.config_files import load_servers
from ripstop.tools.discovery import name_apart
from ripstop.tools.plain_approvals import to_plain
from ripstop.tools.remote import RemoteSource, sources_in
from ripstop.tools.source import Tool, ToolSource

Listing = dict[str, list[dict[str, Any]]]

_AT_ONCE = 32


@dataclass(frozen=True)
class Owner:
    """An agent, a config file or, with neither, the workflows that call the sources of `app.use`."""

    toolbox: Toolbox
    agent: str | None = None
    config: str | None = None


def find_owners(sources: Sequence[str], configs: Sequence[str]) -> list[Owner]:
    owners = []
    if sources or not configs:
        registry = (load(sources) if sources else plain_assistant()).registry
        agents = [each for each in map(registry.workflow, registry.workflows) if isinstance(each, Agent)]
        owners = [Owner(agent._code.toolbox, agent=agent.name) for agent in agents]
        of_agents = {id for owner in owners for id in owner.toolbox.sources}
        owners.append(Owner(Toolbox("app.use", [each for each in sources_in(registry) if each.id not in of_agents])))
    return owners + [Owner(Toolbox(path, load_servers(path)), config=path) for path in dict.fromkeys(configs)]


def ask(owners: Sequence[Owner]) -> Listing:
    """Each source is asked once, and all at the same time."""
    sources = list(dict.fromkeys(source for owner in owners for source in owner.toolbox.sources.values()))
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        answers = dict(zip(sources, threads.map(_discover, sources), strict=True))
    listing: Listing = {"tools": [], "down": []}
    for owner in owners:
        own, whose = owner.toolbox.sources, {"agent": owner.agent, "config": owner.config}
        tools: list[Tool] = []
        for source in own.values():
            if isinstance(answer := answers[source], str):
                listing["down"].append(whose | {"source": source.id, "error": answer})
            else:
                tools += answer
        tools += [delegate.describe() for delegate in owner.toolbox.delegates.values()]
        servers = {id: source.name for id, source in own.items() if isinstance(source, RemoteSource)}
        listing["tools"] += [whose | _describe(tool, own.get(tool["source"])) for tool in name_apart(tools, servers)]
    return listing


def read_catalogue(sources: Sequence[str], refresh: bool, category: str | None) -> Listing:
    catalogue = load(sources).client().tools
    servers = catalogue.refresh() if refresh else catalogue.servers()
    return {
        "tools": [tool.as_json() for tool in catalogue.list(category=category)],
        "down": [{"source": server.id, "error": server.problem} for server in servers if server.problem],
    }


def _discover(source: ToolSource) -> list[Tool] | str:
    """Its tools, or why it has none. A rule that does not fit one server must not hide the others."""
    try:
        return source.discover()
    except RipstopError as error:
        return redact(str(error))
    finally:
        if isinstance(source, RemoteSource):
            source.close()


def _describe(tool: Tool, source: ToolSource | None) -> dict[str, Any]:
    timeout: float | None
    if isinstance(source, RemoteSource):
        origin, timeout, approval = source.id, source.timeout, source.approval_of(tool)
    elif source is not None:
        origin, timeout, approval = "step", source.step.policy.timeout, source.step.approval
    else:
        origin, timeout, approval = "agent", None, None
    return {
        "name": tool["name"],
        "source": origin,
        "effect": None if source is None else tool["effect"],  # an agent's own tools have the effects
        "timeout": timeout,
        "approval": _when(approval),
        "role": approval.role if approval else None,
        "rule": to_plain(approval) if approval else None,
        "description": tool["description"],
        "parameters": tool["parameters"],
    }


def _when(approval: Approval | None) -> str:
    return "never" if approval is None else "always" if approval.when is None else "sometimes"
