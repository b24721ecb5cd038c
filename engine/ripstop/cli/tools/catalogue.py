"""The stored catalogue, from which agents are created, for a terminal or as JSON."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from ripstop.cli.output import aligned
from ripstop.cli.sources import load
from ripstop.cli.text import one_line
from ripstop.cli.tools.listing import Listing


def read(sources: Sequence[str], refresh: bool, category: str | None) -> Listing:
    catalogue = load(sources).client().tools
    servers = catalogue.refresh() if refresh else catalogue.servers()
    return {
        "tools": [tool.as_json() for tool in catalogue.list(category=category)],
        "down": [{"source": server.id, "error": server.problem} for server in servers if server.problem],
    }


def lines(listing: Listing) -> Iterator[str | Text]:
    if not listing["tools"]:
        yield "The catalogue has no such tools. Fill it with: ripstop tools --refresh --config FILE"
    in_order = sorted(listing["tools"], key=lambda tool: tool["category"])
    for number, (category, tools) in enumerate(groupby(in_order, lambda tool: tool["category"])):
        rows = [(tool["name"], tool["server"], tool["access"], one_line(tool["description"], 60)) for tool in tools]
        yield from ["", category] if number else [category]
        yield from (Text("  ") + line for line in aligned([("TOOL", "SERVER", "ACCESS", "DESCRIPTION"), *rows]))
    for down in listing["down"]:
        yield f"{down['source']} is down: {one_line(down['error'], 1000)}"
