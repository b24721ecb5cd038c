"""What a conversation and its session have done with each tool, for whoever must approve its next call.

A rule such as `amount > 200` looks at one call. A model can split a payment, or make it again in a later turn.
"""

import json
from collections.abc import Iterable

from ripstop.agents.observations import NOT_MADE, may_have_happened
from ripstop.errors import Rejected, StepFailed
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Request, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.stores.sessions import Calls, Message
from ripstop.tools.source import Tool

_MOST_SHOWN = 5  # calls of one tool
_LONGEST = 500  # characters of one call's arguments or result


class EarlierCalls:
    """The calls with an effect. `before` has those of the session's earlier turns.

    Calls from runs of format 1 go by the model's name for the tool, since most are known only from messages.
    They hold the next call too, but leave an approval in advance in force, as it was when they were made.
    """

    def __init__(self, start: Start) -> None:
        self.before: Calls = {}
        self._start = start
        self._made: dict[str, list[tuple[Arguments, StepFuture]]] = {}

    def add(self, tool: Tool, arguments: Arguments, future: StepFuture) -> None:
        known_as = tool["name"] if self._start.format == 1 else _identity(tool)
        self._made.setdefault(known_as, []).append((arguments, future))

    def hold(self, tool: Tool) -> Request | None:
        """Why a person must see the tool's next call, unless it is the first."""
        old, new = ([*self.before.get(each, ()), *self._lines(each)] for each in (tool["name"], _identity(tool)))
        if not (lines := old + new):
            return None
        heading = f"The agent has already called {tool['name']} in this conversation. Its latest calls:"
        return Request(reason="\n".join([heading, *lines[-_MOST_SHOWN:]]), insist=bool(new))

    def of_this_turn(self) -> Calls:
        return {identity: self._lines(identity) for identity in self._made}

    def _lines(self, identity: str) -> list[str]:
        return [
            f"{_shown(arguments)} {_outcome(future)} (step {future.key} of run {self._start.run})"
            for arguments, future in self._made.get(identity, [])[-_MOST_SHOWN:]
        ]


def joined(before: Calls, newer: Calls) -> Calls:
    return {tool: [*before.get(tool, ()), *newer.get(tool, ())][-_MOST_SHOWN:] for tool in before | newer}


def calls_in(messages: Iterable[Message]) -> Calls:
    """For turns that were stored with their messages alone."""
    calls: Calls = {}
    asked: dict[object, Message] = {}
    for message in messages:
        asked |= {call["id"]: call["function"] for call in message.get("tool_calls", ())}
        if (function := asked.get(message.get("tool_call_id"))) and not message["content"].startswith(NOT_MADE):
            line = f"{_cut(function['arguments'])} gave {_shown(message['content'])}"
            calls.setdefault(function["name"], []).append(line)
    return joined({}, calls)


def _identity(tool: Tool) -> str:
    """The same for every agent that has the tool. No name that a model sees has a slash."""
    return f"{tool['source']}/{tool['origin']}"


def _outcome(future: StepFuture) -> str:
    if not future.done():
        return "had not ended"
    if future.cancelled():
        return "was cancelled"
    edited = f"was edited to {_shown(edit)} and " if (edit := (future.decision or {}).get("edit")) else ""
    match future.exception():
        case None | StepFailed(happened=True):
            return f"{edited}was done"
        case StepFailed() as failure if may_have_happened(failure):
            return f"{edited}failed, but may have taken effect: {_shown(failure.message)}"
        case StepFailed() as failure:
            return f"{edited}failed: {_shown(failure.message)}"
        case Rejected() as rejection:
            return f"was rejected by {rejection.by}"
        case _:
            return "was not made"


def _shown(value: object) -> str:
    """As JSON, so that nothing that a model or a server wrote can pass for a line of its own."""
    return _cut(json.dumps(value, ensure_ascii=False))


def _cut(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."
