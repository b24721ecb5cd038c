"""Counts, filters and pages all that waits for a viewer's roles."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from string import Formatter
from typing import Annotated, Any

from fastapi import Depends

from ripstop.journal.api_tokens import Bearer
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import causes, inbox
from ripstop.journal.reads.inbox import Waiting
from ripstop.journal.reads.readers import Reader
from ripstop.kernel import codec
from ripstop.kernel.decisions import folded
from ripstop.kernel.records import Kind
from ripstop.web import actions
from ripstop.web.console import amounts

PAGE, MOST = 100, 25_000
_GROUPED = re.compile(r"-?[0-9]{1,3}(,[0-9]{3})+(\.[0-9]*)?")
_PLAIN_WORD = re.compile(r"[a-z][a-z0-9_-]*")
_EXPONENT = re.compile(r"[0-9][eE]")
_KINDS: dict[str, str] = {Kind.QUESTION: "question", Kind.BUDGET: "top-up"}
# What each filter compares.
_FACETS: dict[str, Callable[[Waiting], str | None]] = {
    "kind": lambda step: _KINDS.get(step.kind, "approval") if step.approval_id else "in doubt",
    "tool": lambda step: None if step.kind in _KINDS else step.name,
    "workflow": attrgetter("workflow"),
    "role": lambda step: step.escalated_to or step.role,
    "tenant": attrgetter("tenant"),
}


@dataclass(frozen=True)
class Place:
    """Where someone is in the inbox. Every page that they open from it has this in its query, to lead them back.

    `others` asks for what their roles cover but they cannot decide, in place of what they can.
    """

    q: str = ""
    kind: str = ""
    tool: str = ""
    workflow: str = ""
    role: str = ""
    tenant: str = ""
    run: str = ""
    others: bool = False
    page: int = 1

    @property
    def filters(self) -> dict[str, str]:
        return {name: value for name in ("q", "run", *_FACETS) if (value := getattr(self, name))}

    @property
    def query(self) -> dict[str, Any]:
        return self.filters | {"others": 1 if self.others else None, "page": self.page if self.page > 1 else None}


ViewersPlace = Annotated[Place, Depends()]


@dataclass(frozen=True)
class Found:
    """`facets` counts the choices of each filter, under the other filters. `unread` counts the steps past `MOST`."""

    for_viewer: int
    for_others: int
    unread: int
    facets: dict[str, dict[str, int]]
    matches: int
    page: int
    pages: int
    skipped: int
    shown: list[Waiting]


def find(journal: Journal, viewer: Bearer, place: Place) -> Found:
    reader, words = Reader(viewer.tenant, viewer.roles), place.q.casefold().split()
    steps = inbox.waiting(journal, reader, bool(words), MOST)
    unread = max(inbox.count(journal, reader) - MOST, 0) if len(steps) == MOST else 0
    if viewer.scope != "all":  # only such a token resolves
        steps = [step for step in steps if step.approval_id]
    own, others = _divide(journal, viewer, steps)

    steps = others if place.others else own
    if place.run:
        steps = [step for step in steps if place.run in (step.run_id, step.parent_id)]
    if words:
        steps = _search(steps, words)
    chosen = {name: value for name, value in place.filters.items() if name in _FACETS}
    facets = {name: _choices(steps, name, chosen) for name in _FACETS}
    steps = sorted(_having(steps, chosen))
    steps.sort(key=lambda step: step.approval_id is not None)  # steps in doubt come first

    pages = max(math.ceil(len(steps) / PAGE), 1)
    page = min(max(place.page, 1), pages)
    skipped = (page - 1) * PAGE
    return Found(len(own), len(others), unread, facets, len(steps), page, pages, skipped, steps[skipped:][:PAGE])


def _divide(journal: Journal, viewer: Bearer, steps: list[Waiting]) -> tuple[list[Waiting], list[Waiting]]:
    """What the viewer may decide, and what waits for someone else: what they caused or have approved."""
    person = folded(viewer.name)
    tallies = {step.approval_id: codec.loads(step.tally) for step in steps if step.tally and step.approval_id}
    approved = {id for id, tally in tallies.items() if any(folded(it["by"]) == person for it in tally["approvals"])}
    caused = None if actions.may_self_approve(viewer) else causes.read(journal, viewer.name, None)
    own: list[Waiting] = []
    others: list[Waiting] = []
    for step in steps:
        is_others = step.approval_id in approved or (caused and caused.of(step))
        (others if is_others else own).append(step)
    return own, others


def _having(steps: list[Waiting], chosen: dict[str, str]) -> list[Waiting]:
    for name, value in chosen.items():
        steps = [step for step in steps if _FACETS[name](step) == value]
    return steps


def _choices(steps: list[Waiting], name: str, chosen: dict[str, str]) -> dict[str, int]:
    counts = Counter(map(_FACETS[name], _having(steps, {other: chosen[other] for other in chosen if other != name})))
    return {choice: counts[choice] for choice in sorted(filter(None, {*counts, chosen.get(name)}))}


def _search(steps: list[Waiting], words: list[str]) -> list[Waiting]:
    """Those that have every word. A number may be written as a row shows it."""

    @cache
    def wording(request: str | None) -> str:
        terms = codec.loads(request) or {}
        own_words = [part[0] for part in Formatter().parse(terms.get("summary") or "")]
        return " ".join([*own_words, terms.get("question") or ""])

    def stored_text_of(step: Waiting) -> str:
        return f"{step.run_id} {step.parent_id} {step.name} {step.input} {step.tally} {step.request}"

    def text_of(step: Waiting) -> str:
        edit = codec.loads(step.tally)["edit"] if step.tally else {}
        values = _values([codec.loads(codec.lines_of(step.input)[0]), edit])
        return " ".join([step.run_id, step.parent_id or "", step.name, wording(step.request), *values]).casefold()

    # Reading JSON is slow. A word of plain letters is in the stored text too, which rules most steps out first.
    for word in filter(_PLAIN_WORD.fullmatch, words):
        steps = [step for step in steps if word in stored_text_of(step).casefold()]
    found = [(step, text_of(step)) for step in steps]
    for word in set(words):
        digits = word.replace(",", "") if _GROUPED.fullmatch(word) else word
        found = [each for each in found if word in each[1] or digits in each[1]]
    return [step for step, _ in found]


def _values(within: dict[str, Any] | list[Any]) -> Iterator[str]:
    for value in within.values() if isinstance(within, dict) else within:
        if isinstance(value, dict | list):
            yield from _values(value)
        elif value is not None:
            yield (text := str(value))
            if _EXPONENT.search(text) and (number := amounts.number(text)) is not None:
                yield f"{number:f}"
