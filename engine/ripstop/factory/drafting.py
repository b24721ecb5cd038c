"""Derives an agent from a description, by plain rules."""

import re
import secrets
from collections.abc import Sequence

from ripstop.factory.needs import Reading
from ripstop.factory.records import Access, Definition, Retrieval
from ripstop.factory.selection import Selected

_ACCESSES: tuple[Access, ...] = ("read", "write", "delete")
_ANALYTICAL = re.compile(r"\b(analy[sz]|compar|investigat|research|review|audit|debug|diagnos|explain|why\b)", re.I)
_CREATIVE = re.compile(
    r"\b(brainstorm|creative|imagin|invent(s|ing)?\b|stor(y|ies)\b|poe(m|try)|slogan|ideas?\b)", re.I
)
# By reasoning style: what the model is told, the temperature, and the turns that it gets beyond three for each need.
_STYLES = {
    "direct": ("Call the tool that fits, then answer briefly from its result.", 0.0, 5),
    "stepwise": ("Take one part of the request at a time, and answer when every part is done.", 0.0, 5),
    "analytical": ("Gather the evidence first, compare it, and say what supports your answer.", 0.2, 12),
    "creative": ("Use the tools for facts, and your own ideas for the rest.", 0.8, 5),
}
_MOST_TURNS = 25


def draft(
    name: str,
    description: str,
    reading: Reading,
    selected: Selected,
    *,
    kind: str,
    model: str | None,
    knowledge: Sequence[str],
) -> Definition:
    granted = {"read", *(tool["access"] for tool in selected.tools)}
    reasoning = _reasoning(description, reading)
    manner, temperature, spare_turns = _STYLES[reasoning]
    goal = " ".join(description.split())
    limit = (
        "You only read: you cannot change anything." if granted == {"read"} else "Change only what you are asked to."
    )
    return Definition(
        id=f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:40].strip('-') or 'agent'}-{secrets.token_hex(5)}",
        name=name,
        description=description,
        kind=kind,
        selection=selected.selection,
        model=model,
        goal=goal,
        # A model that is given the description as its goal carries out all of it, whatever the user asked.
        instructions=f"You are {name}, an agent made for this kind of work: {goal}\n"
        f"Do only what the user asks now. {manner} {limit} Never make up the result of a tool.",
        permissions=[access for access in _ACCESSES if access in granted],
        reasoning=reasoning,
        temperature=temperature if granted == {"read"} else min(temperature, 0.2),
        retrieval=Retrieval(top_k=8, mode="ensemble")
        if reasoning == "analytical"
        else Retrieval(top_k=4, mode="simple"),
        max_turns=min(spare_turns + 3 * len(reading.needs), _MOST_TURNS),
        memory=reading.remembers,
        knowledge=list(knowledge),
        tools=selected.tools,
        notes=selected.notes,
    )


def _reasoning(description: str, reading: Reading) -> str:
    if _ANALYTICAL.search(description):
        return "analytical"
    if _CREATIVE.search(description):
        return "creative"
    return "stepwise" if len(reading.needs) > 1 else "direct"
