"""Rebuilds a conversation from the journal, where each message is stored once."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from ripstop.agents.confidence import offered_parameters
from ripstop.agents.guard import Screen
from ripstop.agents.observations import NOT_MADE, UNANSWERED, render
from ripstop.agents.output import answer_of
from ripstop.agents.records import Observation, Reply, Setup, Spec, Task, Turn
from ripstop.agents.spans import keys_in
from ripstop.agents.wire import sendable
from ripstop.kernel.current import Recorded, current_step
from ripstop.models.completion import Message
from ripstop.models.requests import portable
from ripstop.sessions.protocol import Sessions
from ripstop.tools.source import Tool

# Messages that are sent together or not at all: a reply with the results of its calls, or a session's earlier turn.
Segment = list[Message]

TOOL_RESULTS = "tool results"


class Records:
    """A conversation's settled steps, by key. For use in a step. The `others` are read in one query with `setup`."""

    def __init__(self, setup: str, *others: str | None) -> None:
        self._steps: dict[str, Recorded] = {}
        self.read([setup, *others])
        self.task: Task = self[setup].input
        self.spec: Setup = self[setup].result
        self.task_text: str = self.spec["task"] or self.task["prompt"]
        self.user = self.spec.get("user", "")

    @classmethod
    def of_turn(cls, turn: Turn) -> Self:
        rounds = keys_in(turn.get("spans", {}), turn["setup"])
        return cls(turn["setup"], turn.get("history"), *turn.get("briefings", ()), *rounds, *_results_in(turn))

    def read(self, keys: Iterable[str | None]) -> None:
        if missing := {key for key in keys if key and key not in self._steps}:
            self._steps |= current_step().recorded.by_key(missing)

    def __getitem__(self, key: str) -> Recorded:
        self.read([key])
        return self._steps[key]


class Transcript:
    """The conversation up to `turn`, for the model at the place `reader` in the spec, or else to be stored.

    With a `reader`, it loads only the latest rounds: those that the last call kept in its window, and the new one.
    """

    def __init__(self, records: Records, turn: Turn, screen: Screen, reader: int | None = None) -> None:
        self._records, self._screen, self._reader = records, screen, reader
        self._rounds: list[tuple[Reply, Turn]] = []  # each reply with what followed it, newest first
        newest, wanted = turn, math.inf
        if reader is not None and "rounds" in turn and turn["after"] is not None:
            wanted = records[turn["after"]].result["kept"] + 1
        while turn["after"] is not None and len(self._rounds) < wanted:
            earlier, reply = records[turn["after"]]
            self._rounds.append((reply, turn))
            turn = earlier
        # The spans lack the answers of delegates, and older calls that were repeated.
        records.read(key for _, following in self._rounds for key in _results_in(following))
        self._opening = newest if "rounds" in newest else turn
        self.last_reply = self._rounds[0][0] if self._rounds else None
        self.task: Message = {"role": "user", "content": records.task_text}
        self.length = newest.get("rounds", len(self._rounds))

    def system(self, *notices: str) -> list[Message]:
        return system_messages(self._records.spec, notices)

    def briefed_task(self) -> Message:
        """The task, after what was looked up for it. That text is kept out of the instructions, which models trust."""
        briefings = [self._records[key].result["text"] for key in self._opening.get("briefings", [])]
        if not briefings:
            return self.task
        return {"role": "user", "content": "\n\n".join([*briefings, f"The task:\n{self._records.task_text}"])}

    def round(self, age: int, cap: int, counted: bool = False) -> Segment:
        """A reply and what followed it, counting back from the newest. Every call is followed by its result.

        What the guard finds is `counted` once, for the request that first holds it.
        """
        reply, following = self._rounds[age]
        known_clean = age > 0 and TOOL_RESULTS not in self._rounds[age - 1][0].get("findings", {})
        screen = self._screen if counted else Screen(None if known_clean else self._screen.mode)
        segment = [reply["message"] if reply["asked"] == self._reader else portable(reply["message"])]
        observations = iter(following["observations"])
        for call, refusal in zip(reply["message"].get("tool_calls", []), reply["refusals"], strict=True):
            content = NOT_MADE + refusal if refusal else self._content(next(observations, UNANSWERED), screen, cap)
            segment.append({"role": "tool", "tool_call_id": call.get("id"), "content": content})
        if following["correction"]:
            segment.append({"role": "user", "content": following["correction"]})
        return segment

    def earlier_turns(self, most: int | None = None) -> Iterator[Segment]:
        """The session's earlier turns, newest first."""
        if key := self._opening.get("history"):
            asked, history = self._records[key]
            screen = Screen(self._screen.mode if history["findings"] else None)
            sessions, user = current_step().store(Sessions), self._records.user
            limit = history["kept"] if most is None else min(history["kept"], most)
            for segment in reversed(sessions.history(asked["session"], history["turns"], limit, user)):
                yield screen(segment, "the session")

    @property
    def turns_before(self) -> int:
        """How many turns the session had before this one."""
        return self._records[key].result["turns"] if (key := self._opening.get("history")) else 0

    def _content(self, observation: Observation, screen: Screen, cap: int) -> str:
        outcome = outcome_of(observation, lambda key: self._records[key].result)
        return render(screen(observation.get("note"), TOOL_RESULTS), screen(outcome, TOOL_RESULTS), cap)


def _results_in(turn: Turn) -> Iterator[str]:
    return (each["step"] for each in turn["observations"] if "error" not in each)


def outcome_of(observation: Observation, result_of: Callable[[str], Any]) -> Any:
    if "error" in observation:
        return observation["error"]
    result = result_of(observation["step"])
    return answer_of(result) if observation.get("answered") else result


def system_messages(spec: Spec, additions: Sequence[str] = ()) -> list[Message]:
    parts = [spec["instructions"], *additions]
    if down := ", ".join(spec.get("down", ())):
        parts.append(f"These tool servers are down, so their tools are missing: {down}. Say so if the task needs them.")
    if spec["output"] is not None:
        schema = json.dumps(spec["output"], ensure_ascii=False)
        parts.append(f"Give your final answer as JSON alone, with no other text, that fits this schema: {schema}")
    text = "\n\n".join(filter(None, map(str.strip, parts)))
    return [{"role": "system", "content": text}] if text else []


def describe_tools(tools: list[Tool]) -> list[dict[str, Any]]:
    """The tools as LiteLLM takes them."""
    functions = (
        {"name": t["name"], "description": t["description"], "parameters": offered_parameters(t)} for t in tools
    )
    return [{"type": "function", "function": sendable(function)} for function in functions]
