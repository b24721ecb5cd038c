"""The steps that look things up before the first model call. What they find is recorded, so replay reads nothing."""

import json
import re
from contextlib import suppress
from typing import Any

from ripstop.agents.code import AgentCode
from ripstop.agents.guard import Screen
from ripstop.agents.observations import render
from ripstop.agents.output import find_json
from ripstop.agents.records import Attempt, Briefing, Rephrasing, Setup
from ripstop.agents.transcript import Records
from ripstop.agents.wire import sendable
from ripstop.errors import InvalidValue
from ripstop.knowledge.passages import closed
from ripstop.memory import steps as memory
from ripstop.models.completion import Message, complete
from ripstop.tools import schemas

_LONGEST_QUERY = 4000  # characters
_REPHRASINGS, _LONGEST_REPHRASING = 3, 300
_REPHRASE = (
    f"Write {_REPHRASINGS} short and different search queries that would find the documents needed for the task "
    "that follows. Do not do the task. Reply with a JSON array of strings, and nothing else."
)
_LIST_ITEM = re.compile(r"^ *(?:[-*•]|\d{1,2}[.)]) +(.+)", re.MULTILINE)


def query_of(task: str, code: AgentCode) -> str:
    """The text to search for. A long task keeps both its ends, since the question may be at either."""
    text, half = sendable(code.gist(task)), _LONGEST_QUERY // 2
    return str(text if len(text) <= _LONGEST_QUERY else f"{text[:half]} {text[-half:]}")


def rephrasing_request(query: str) -> list[Message]:
    return [{"role": "system", "content": _REPHRASE}, {"role": "user", "content": query}]


def rephrase(records: Records, attempt: Attempt, code: AgentCode) -> Rephrasing:
    model, screen = records.spec["models"][attempt["model"]], Screen(records.spec["pii"])
    request = rephrasing_request(query_of(records.task_text, code))
    completion = complete(model, request, max_tokens=attempt["max_tokens"])
    queries = screen(_queries_in(completion["message"].get("content") or ""), "the search queries")
    completion["message"] = {"role": "assistant", "content": "\n".join(queries)}
    return Rephrasing(**completion, model=model["model"], queries=queries, findings=screen.findings)


def retrieve(records: Records, name: str, rephrased: str | None, code: AgentCode) -> Briefing:
    """Search one knowledge for the task. If a deploy has removed it, nothing is added."""
    if (knowledge := next((each for each in code.knowledge if each.name == name), None)) is None:
        return Briefing(text="", findings={})
    others = records[rephrased].result["queries"] if rephrased else []
    queries = list(dict.fromkeys([query_of(records.task_text, code), *others]))
    found = _briefing(records.spec, knowledge.brief(queries), f"the passages of {name}")
    return found | {"text": closed(found["text"])}


def recall(records: Records, code: AgentCode) -> Briefing:
    text = memory.recall(records.spec["memory"], query_of(records.task_text, code))
    return _briefing(records.spec, text, "the recalled facts")


def _briefing(spec: Setup, text: str, place: str) -> Briefing:
    screen = Screen(spec["pii"])
    text = text and render(None, screen(text, place), spec["max_observation_chars"])
    return Briefing(text=text, findings=screen.findings)


def _queries_in(text: str) -> list[str]:
    """The queries in a JSON array or a bulleted list. Any other reply gives none."""
    found: list[Any] = _LIST_ITEM.findall(text)
    with suppress(InvalidValue):
        value = json.loads(text[slice(*find_json(text, lambda each: schemas.validate(each, {"type": "array"})))])
        found = found or (value if isinstance(value, list) else [])
    queries = (sendable(each).strip(' "\r\n') for each in found if isinstance(each, str))
    return [query for query in dict.fromkeys(queries) if 0 < len(query) <= _LONGEST_REPHRASING][:_REPHRASINGS]
