"""Knowledge: a folder of documents that agents and workflows search."""

import copy
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

from ripstop.errors import InvalidValue, UsageError, suggestion
from ripstop.kernel import extension
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.records import Command, Kind, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.knowledge.documents import SUFFIXES
from ripstop.knowledge.folder import MOST_QUERIES, Retrieval, folder_of
from ripstop.knowledge.origins import place_of
from ripstop.knowledge.passages import Passage, fenced
from ripstop.knowledge.protocol import Indexes
from ripstop.search.embedder import MAX_CHARACTERS
from ripstop.tools.source import Tool, ToolSource, fingerprinted, wire_name

Mode = Literal["context", "tool"]

_LONGEST_NAME = 100
_MOST_PASSAGES = 100


class Knowledge(ToolSource):
    """The documents in a folder, or one file. The journal knows them by `name`, or else by their place in the project.

    In "context" mode an agent is given `top_k` passages with each prompt. In "tool" mode it gets `search_<name>`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        embedding: str | None = None,
        chunk_size: int = 1000,
        overlap: int | None = None,
        top_k: int = 4,
        mode: Mode = "context",
        retrieval: Retrieval = "simple",
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not str(path).strip() or "\0" in str(path):
            raise UsageError(f"Knowledge takes the path of a folder or a file, and {path!r:.80} is not one.")
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.name = _default_name(self.path) if name is None else name
        if not isinstance(self.name, str) or not re.fullmatch(rf"\w[\w.-]{{0,{_LONGEST_NAME - 1}}}", self.name):
            raise UsageError(f"name= of Knowledge is {name!r:.80}. Use up to {_LONGEST_NAME} letters, digits and . _ -")
        if not isinstance(embedding, str | None):
            raise UsageError(f"embedding= of {self.name} is {embedding!r:.80}. Write a model's name.")
        self._check_number("chunk_size", chunk_size, 20, MAX_CHARACTERS)
        overlap = min(100, chunk_size // 2) if overlap is None else overlap
        self._check_number("overlap", overlap, 0, chunk_size // 2)
        embedding = (embedding or "").strip() or None
        self._options = self.path, embedding, chunk_size, overlap
        place = place_of(path, self.path) if name is None else ""
        self._folder = folder_of(self.path, place, self.name, embedding, chunk_size, overlap)
        self.id, self.step = self._folder.tool_step.name, self._folder.tool_step
        self._choose(top_k, mode, retrieval)

    def __repr__(self) -> str:
        return f"<Knowledge {self.name}>"

    def replace(
        self, *, top_k: int | None = None, mode: Mode | None = None, retrieval: Retrieval | None = None
    ) -> Self:
        """The same documents and index, searched in another way."""
        other = copy.copy(self)
        other._choose(self.top_k if top_k is None else top_k, mode or self.mode, retrieval or self.retrieval)
        return other

    async def search(self, ctx: Context, query: str | Sequence[str]) -> list[Passage]:
        """In a workflow: the best passages for a query, or for several phrasings of it, as a recorded step."""
        if not self._folder.is_declared:
            raise UsageError(f"No worker knows {self.name}. Declare it outside the workflow: app.use({self.name}).")
        step = self._folder.search_step.variant(Kind.STEP, f"search_{self.name}")
        command = step.command(self._input(queries_in(query)), ["queries"], extension.start_of(ctx))
        return [Passage(**passage) for passage in await extension.issue(ctx, command)]

    def brief(self, queries: Sequence[str]) -> str:
        """In a step: the best passages as text for a model, with their sources. It is empty if there are none."""
        store, texts = current_step().store(Indexes), queries_in(queries, most=None)
        return fenced(self.name, self._folder.search(store, texts, self.top_k, self.retrieval))

    def register(self, registry: Registry) -> None:
        if (other := registered(registry).get(self.name)) and other._options != self._options:
            differ = f"{other.path} and {self.path}" if other.path != self.path else "two embedding models or chunkings"
            raise UsageError(f"The knowledge {self.name} is declared with {differ}. Give one another name=.")
        if other:  # it may have come to the same name in another way
            self._folder, self.step = other._folder, other.step
        registry.add_step(self._folder.tool_step)
        registry.add_step(_Declaration(self))
        self._folder.is_declared = True

    def discover(self) -> list[Tool]:
        name, properties = f"search_{self.name}", dict[str, Any]()
        if self.retrieval == "multi_query":
            about = "Two to four different phrasings of what to look for."
            properties["queries"] = {"type": "array", "items": {"type": "string"}, "description": about}
        else:
            properties["query"] = {"type": "string", "description": "What to look for, as a question or a phrase."}
        return [
            Tool(
                name=name if wire_name(name) == name else fingerprinted(name, name),
                description=f"Search the documents of {self.name}. Gives the best passages, each with its source.",
                parameters={"type": "object", "properties": properties, "required": list(properties)},
                effect="read",
                source=self.id,
                origin=name,
                step=name,
            )
        ]

    def check(self, tool: Tool, arguments: Arguments) -> None:
        _asked(arguments)

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        # Replay compares only the queries, so that a new top_k or retrieval breaks no run.
        return self.step.variant(Kind.TOOL, tool["step"]).command(self._input(_asked(arguments)), ["queries"], start)

    def _input(self, queries: list[str]) -> Arguments:
        return {"queries": queries, "top_k": self.top_k, "retrieval": self.retrieval}

    def _choose(self, top_k: int, mode: str, retrieval: str) -> None:
        self.top_k = self._check_number("top_k", top_k, 1, _MOST_PASSAGES)
        self.mode: Mode = self._check_word("mode", mode, get_args(Mode))
        self.retrieval: Retrieval = self._check_word("retrieval", retrieval, get_args(Retrieval))

    def _check_number(self, option: str, value: int, least: int, most: int) -> int:
        if type(value) is not int or not least <= value <= most:
            raise UsageError(f"{option}= of {self.name} is {value!r:.80}. Write a whole number from {least} to {most}.")
        return value

    def _check_word(self, option: str, value: str, known: Sequence[str]) -> Any:
        if (word := re.sub(r"[ -]", "_", str(value).strip().lower())) not in known:
            raise UsageError(f"{option}= of {self.name} is {value!r:.80}. {suggestion(word[:80], known)}")
        return word


class _Declaration(Step[..., Any]):
    """A folder's search step in one registry, where it says with which options that app first declared the folder."""

    def __init__(self, knowledge: Knowledge) -> None:
        vars(self).update(vars(knowledge._folder.search_step))  # the same code, so that apps can include each other
        self.knowledge = knowledge


def registered(registry: Registry) -> dict[str, Knowledge]:
    """The knowledge that an app's agents, scripts and `app.use` have declared, by name."""
    return {step.knowledge.name: step.knowledge for step in registry.steps.values() if isinstance(step, _Declaration)}


def queries_in(given: object, most: int | None = MOST_QUERIES) -> list[str]:
    queries = [given] if isinstance(given, str) else given
    if not isinstance(queries, list | tuple) or not all(isinstance(each, str) for each in queries):
        raise InvalidValue(f"A query is text, or a list of texts, and {given!r:.80} is neither.")
    if most and len(queries) > most:
        raise InvalidValue(f"A search takes at most {most} queries, and this has {len(queries)}.")
    return list(queries)


def _asked(arguments: Arguments) -> list[str]:
    queries = queries_in(arguments.get("queries") or arguments.get("query") or "")
    if not any(map(str.strip, queries)):
        raise InvalidValue("The query is empty. Say what to look for.")
    return queries


def _default_name(path: Path) -> str:
    """A name made from the path alone, so that a worker without the folder arrives at the same one."""
    own = path.stem if path.suffix.lower() in SUFFIXES else path.name
    return re.sub(r"[^\w-]+", "_", own).strip("_-")[:_LONGEST_NAME] or "knowledge"
