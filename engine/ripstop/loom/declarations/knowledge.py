"""A script's `knowledge`, whether it is declared by name or inside an agent. Making one does no I/O."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ripstop.loom.declarations.options import Settings
from ripstop.loom.declarations.tables import settings_of
from ripstop.loom.script import Script

if TYPE_CHECKING:  # it loads pydantic, which checking a script with no knowledge does without
    from ripstop.knowledge.knowledge import Knowledge

_AS_IN_PYTHON = ("chunk_size", "overlap", "top_k", "mode", "retrieval")


def used_by(script: Script, agents: Iterable[str], mode: str | None = None) -> dict[str, Settings]:
    """The knowledge that the agents use, by name. A block inside an agent has the agent's name."""
    found: dict[str, Settings] = {}
    for agent in agents:
        if not script.agents[agent].options.get("knowledge"):
            continue
        given = settings_of(script.agents[agent]).get("knowledge", [])
        if isinstance(given, dict):
            found[agent] = given
        else:
            found |= {name: settings_of(script.knowledge[name]) for name in given if name in script.knowledge}
    return {name: settings for name, settings in found.items() if mode in (None, settings.get("mode", "context"))}


def search_tool(name: str) -> str:
    from ripstop.tools.source import wire_name

    return wire_name(f"search_{name}")


def path_of(settings: Settings) -> str:
    """The path as written, with `~` expanded."""
    return os.path.expanduser(str(settings.get("source") or settings.get("path", "")))


def embedding_of(settings: Settings, model: str | None) -> str | None:
    """A run with a `model` of its own calls no provider that the script names, so it embeds with the default."""
    embedding: str | None = settings.get("embedding")
    return None if model and embedding and not embedding.lower().startswith("onnx/") else embedding


def knowledge_of(owner: str, name: str, settings: Settings, folder: str, model: str | None = None) -> "Knowledge":
    """Build the Knowledge. `owner` keeps its index apart from those of other scripts."""
    from ripstop.knowledge.knowledge import Knowledge
    from ripstop.tools.source import fingerprinted

    whole = f"{owner}.{name}"
    return Knowledge(
        os.path.join(folder, path_of(settings)),
        name=whole if re.fullmatch(r"[\w.-]{,100}", whole) else fingerprinted(whole, whole),
        embedding=embedding_of(settings, model),
        **{option: settings[option] for option in _AS_IN_PYTHON if option in settings},
    )
