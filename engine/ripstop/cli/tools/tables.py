"""Listings of tools as tables for a terminal: by owner, or by category for the stored catalogue."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rich.text import Text

from ripstop.cli.output import aligned
from ripstop.cli.text import one_line
from ripstop.cli.tools.listing import Listing

_HEADINGS = ["TOOL", "SOURCE", "EFFECT", "TIMEOUT", "APPROVAL", "DESCRIPTION"]


def of_owners(listing: Listing) -> Iterator[str | Text]:
    owners = dict.fromkeys(map(_owner, listing["tools"] + listing["down"]))
    if not owners:
        yield "There are no tools. Give an agent some with tools=[...], or name a file of servers with --config."
    for number, owner in enumerate(owners):
        yield from ["", owner] if number else [owner]
        if rows := [_row(tool) for tool in listing["tools"] if _owner(tool) == owner]:
            yield from (Text("  ") + line for line in aligned([_HEADINGS, *rows]))
        for down in listing["down"]:
            if _owner(down) == owner:
                yield f"  {down['source']} is down: {one_line(down['error'], 1000)}"


def of_catalogue(listing: Listing) -> Iterator[str | Text]:
    if not listing["tools"]:
        yield "The catalogue has no such tools. Fill it with: ripstop tools --refresh --config FILE"
    in_order = sorted(listing["tools"], key=lambda tool: tool["category"])
    for number, (category, tools) in enumerate(groupby(in_order, lambda tool: tool["category"])):
        rows = [(tool["name"], tool["server"], tool["access"], one_line(tool["description"], 60)) for tool in tools]
        yield from ["", category] if number else [category]
        yield from (Text("  ") + line for line in aligned([("TOOL", "SERVER", "ACCESS", "DESCRIPTION"), *rows]))
    for down in listing["down"]:
        yield f"{down['source']} is down: {one_line(down['error'], 1000)}"


def _owner(entry: dict[str, Any]) -> str:
    if entry["agent"]:
        return f"Agent {entry['agent']}"
    return f"File {entry['config']}" if entry["config"] else "Workflows (app.use)"


def _approvers(rule: dict[str, Any] | None) -> str:
    if rule is None:
        return ""
    count = {None: "approvers by rule", 1: None}.get(rule["approvers"], f"{rule['approvers']} approvers")
    return ", ".join(filter(None, [count, rule["role"], rule["escalate"] and f"then {rule['escalate']['role']}"]))


def _row(tool: dict[str, Any]) -> list[str]:
    return [
        tool["name"],
        tool["source"],
        tool["effect"] or "-",
        "none" if tool["timeout"] is None else f"{tool['timeout']:g}s",
        tool["approval"] + (f" ({who})" if (who := _approvers(tool["rule"])) else ""),
        one_line(tool["description"], 50),
    ]
