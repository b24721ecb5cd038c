"""Chooses the tools that a description needs."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from ripstop.errors import RipstopError
from ripstop.factory.classifying import PLAIN_WRITING, READING, UNDOING, base_form, words_of
from ripstop.factory.needs import Need, Reading, read
from ripstop.factory.records import Choice, Entry
from ripstop.models.completion import complete
from ripstop.models.providers import choose_model
from ripstop.redaction import redact
from ripstop.tools.index import Match, ToolIndex

SELECTIONS = ("keyword", "cosine", "hybrid", "model")

_SHORT_LIST = 20
_PICKED, _LONGEST_QUERY = 5, 4000
_ABOUT_ANYTHING = (READING | PLAIN_WRITING | {"add", "make", "set", "use"}) - {"diff", "log", "status", "tree"}
_VAGUE = frozenset({"all", "current", "given", "information", "latest", "new", "recent", "specific", "things"})
_CLOSE_IN_MEANING = 0.35  # the similarity that stands in for a shared subject
_NEAR_THE_BEST = 0.6  # the fraction of the best tool's score at which another tool also serves a need
_LONGEST_SHOWN = 300  # characters of a tool's description, or of a model's reason
_MODEL_TIMEOUT = 60.0
_ASK = """Choose the tools that an agent needs for the task. Choose at most {most}, and only from the list.
Answer with JSON alone: {{"tools": [{{"name": "...", "reason": "..."}}]}}"""


@dataclass
class Selected:
    """`notes` says what was not as asked."""

    tools: list[Choice]
    selection: str
    notes: list[str] = field(default_factory=list)


def open_index(
    tools: Mapping[str, str], examples: Mapping[str, Sequence[str]], strategy: str
) -> tuple[ToolIndex, str, str | None]:
    """Returns an index, the strategy that it uses, and a note if it had to fall back to keywords."""
    try:
        index = ToolIndex(tools, strategy, examples=examples)
    except RipstopError as error:
        why = f"Tools were chosen by keyword, since there are no embeddings. {redact(str(error))}"
        return ToolIndex(tools, "keyword", examples=examples), "keyword", why
    return index, strategy, None


def select(
    description: str,
    reading: Reading,
    entries: Sequence[Entry],
    examples: Mapping[str, Sequence[str]],
    selection: str,
    model: str | None,
    most: int,
) -> Selected:
    by_label = _labelled(entries)
    index, used, fallback = open_index(
        {label: entry["description"] for label, entry in by_label.items()},
        {label: examples.get(entry["id"], ()) for label, entry in by_label.items()},
        "hybrid" if selection == "model" else selection,
    )
    selected = Selected([], used, [fallback] if fallback else [])
    ranks = []
    for need in reading.needs:
        matches = [each for each in index.ranked(need.text, len(by_label)) if _is_on_topic(each, need)]
        matches = [each for each in matches if _may_serve(by_label[each.name], need, reading)]
        if matches := _writers_first(matches, need, by_label) if need.verb else matches:
            ranks.append([(need, each) for each in matches[:_SHORT_LIST]])
        else:
            selected.notes.append(f'No tool was found for "{need.text}".')
    close = [
        [each for each in rank if each[1].score >= _NEAR_THE_BEST * rank[0][1].score] or rank[:1] for rank in ranks
    ]
    selected.tools = [_choice(by_label[label], why) for label, why in list(_interleaved(close).items())[:most]]
    if selection == "model" and selected.tools:
        short_list = {label: by_label[label] for label in list(_interleaved(ranks))[: max(_SHORT_LIST, most)]}
        try:
            selected.tools, selected.selection = _ask_model(description, short_list, model, most), "model"
        except RipstopError as error:
            selected.notes.append(f"Tools were chosen by {used} search, and not by a model. {redact(str(error))}")
    chosen = {choice["id"] for choice in selected.tools}
    for rank in ranks:
        if chosen.isdisjoint(by_label[match.name]["id"] for _, match in rank):
            selected.notes.append(f'No tool was kept for "{rank[0][0].text}".')
    return selected


def pick(query: str, tools: Mapping[str, str], examples: Mapping[str, Sequence[str]], selection: str) -> dict[str, Any]:
    """The tools of a dynamic agent for one query, with reasons. A query that matches none, like "yes", keeps all."""
    index, used, _ = open_index(tools, examples, "hybrid" if selection == "model" else selection)
    needs = read(query[:_LONGEST_QUERY]).needs[:_PICKED]
    ranks = [[(need, each) for each in index.ranked(need.text, _PICKED) if _is_on_topic(each, need)] for need in needs]
    reasons = dict(list(_interleaved(ranks).items())[: max(_PICKED, 2 * len(needs))])
    return {"selection": used, "tools": reasons or dict.fromkeys(tools, "No tool matches the query, so all are kept.")}


def _labelled(entries: Sequence[Entry]) -> dict[str, Entry]:
    """The server's name is searched too, since "git" or "billing" may be in none of its descriptions."""
    labelled: dict[str, Entry] = {}
    for entry in entries:
        label = entry["id"].partition(":")[2]
        labelled[entry["id"] if label in labelled else label] = entry
    return labelled


def _may_serve(entry: Entry, need: Need, reading: Reading) -> bool:
    if entry["access"] == "read":
        return True
    ruled_out = reading.forbidden if need.verb in UNDOING else reading.forbidden | UNDOING
    return entry["access"] == need.access and ruled_out.isdisjoint(words_of(entry["name"]))


def _writers_first(matches: list[Match], need: Need, entries: Mapping[str, Entry]) -> list[Match]:
    """Tools that write come first, so that no limit drops them. If some name the need's verb, only those may write."""
    writers = [each for each in matches if entries[each.name]["access"] != "read"]
    named = [each for each in writers if need.text.partition(" ")[0] in each.shared_words]
    readers = [each for each in matches if each not in writers]
    return [*(named or writers), *readers] if writers else []


def _is_on_topic(match: Match, need: Need) -> bool:
    """ "Convert dollars" shares a word with convert_time, and no subject."""
    subjects = [word for word in match.shared_words if word not in _VAGUE and not base_form(word, _ABOUT_ANYTHING)]
    if need.verb and need.text.partition(" ")[0] in subjects:  # "stage my changes" is far from git_add in meaning
        return True
    return match.related if subjects else (match.similarity or 0) >= _CLOSE_IN_MEANING


def _interleaved(ranks: list[list[tuple[Need, Match]]]) -> dict[str, str]:
    """The best tool of every need, then the second of each, and so on, with the reasons."""
    reasons: dict[str, str] = {}
    for turn in zip_longest(*ranks):
        for need, match in filter(None, turn):
            shared = match.shared_words
            evidence = [f"shares the word{'s' * (len(shared) > 1)} {', '.join(shared)}"] if shared else []
            evidence += [] if match.similarity is None else [f"has a similarity of {match.similarity:.2f}"]
            reasons.setdefault(match.name, f'For "{need.text}": it {" and ".join(evidence)}.')
    return reasons


def _choice(entry: Entry, reason: str) -> Choice:
    return Choice(id=entry["id"], server=entry["server"], name=entry["name"], access=entry["access"], reason=reason)


def _ask_model(description: str, short_list: Mapping[str, Entry], model: str | None, most: int) -> list[Choice]:
    """Raises unless most of the tools that the model names are on the list."""
    listed = "\n".join(
        f"{label}: {' '.join(entry['description'].split())[:_LONGEST_SHOWN]}" for label, entry in short_list.items()
    )
    messages = [
        {"role": "system", "content": _ASK.format(most=most)},
        {"role": "user", "content": f"Tools:\n{listed}\n\nTask: {description}"},
    ]
    reply = complete(choose_model(model, "selection"), messages, timeout=_MODEL_TIMEOUT)
    named = _named(reply["message"].get("content") or "")
    known = {entry["name"]: entry for entry in reversed(list(short_list.values()))} | dict(short_list)
    chosen = {
        entry["id"]: _choice(entry, " ".join(reason.split())[:_LONGEST_SHOWN] or "The model chose it.")
        for name, reason in named.items()
        if (entry := known.get(name))
    }
    if 2 * len(chosen) <= len(named):
        raise RipstopError("Its answer did not name tools from the list.")
    return list(chosen.values())[:most]


def _named(reply: str) -> dict[str, str]:
    """The reasons in a model's answer, by name."""
    found = re.search(r"[{\[].*[}\]]", reply, re.DOTALL)
    try:
        answer: Any = json.loads(found[0]) if found else []
    except (ValueError, RecursionError):
        return {}
    tools = answer.get("tools") if isinstance(answer, dict) else answer
    tools = [each if isinstance(each, dict) else {"name": each} for each in tools] if isinstance(tools, list) else []
    return {str(each.get("name")).strip(): str(each.get("reason") or "") for each in tools}
