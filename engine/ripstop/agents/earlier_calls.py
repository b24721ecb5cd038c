"""The tool calls with an effect that a conversation and its session have made.

A call that a looping model repeats is not made twice. Any other further call is shown to its approver beside the
earlier ones: a rule such as `amount > 200` sees one call, and a model can split a payment or make it in a later turn.
"""

import json
from collections.abc import Iterable

from ripstop.agents.observations import NOT_MADE, may_have_happened
from ripstop.errors import OutcomeUnknown, Rejected, StepFailed
from ripstop.kernel import codec
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.values import digits
from ripstop.kernel.values.fingerprints import amount_written
from ripstop.sessions.protocol import Calls, Message
from ripstop.tools.source import Tool

_MOST_SHOWN = 5  # calls of one tool
_LONGEST = 500  # characters of one call's arguments or result
REPEATED = "This same call was already made, so it was not made again. This is what came of it:"


class EarlierCalls:
    """The calls with an effect. `before` has those of the session's earlier turns."""

    def __init__(self, run: str) -> None:
        self.before: Calls = {}
        self._run = run
        self._made: dict[str, list[tuple[Arguments, StepFuture]]] = {}

    def add(self, tool: Tool, arguments: Arguments, future: StepFuture) -> None:
        self._made.setdefault(_identity(tool), []).append((arguments, future))

    def reason_to_hold(self, tool: Tool) -> str | None:
        """A summary of the tool's earlier calls, for the approver. None for its first call."""
        identity = _identity(tool)
        lines = [*self.before.get(tool["name"], ()), *self.before.get(identity, ()), *self._lines(identity)]
        if not lines:
            return None
        heading = f"The agent has already called {tool['name']} in this conversation. Its latest calls:"
        return "\n".join([heading, *lines[-_MOST_SHOWN:]])

    def of_this_turn(self) -> Calls:
        return {identity: self._lines(identity) for identity in self._made}

    def _lines(self, identity: str) -> list[str]:
        return [
            f"{_shown(arguments)} {_outcome(future)} (step {future.key} of run {self._run})"
            for arguments, future in self._made.get(identity, [])[-_MOST_SHOWN:]
        ]


def joined(before: Calls, newer: Calls) -> Calls:
    return {tool: [*before.get(tool, ()), *newer.get(tool, ())][-_MOST_SHOWN:] for tool in before | newer}


def calls_in(messages: Iterable[Message]) -> Calls:
    """The calls of turns that were stored as messages only. These know a tool only by the model's name for it."""
    calls: Calls = {}
    asked: dict[object, Message] = {}
    for message in messages:
        asked |= {call["id"]: call["function"] for call in message.get("tool_calls", ())}
        if (function := asked.get(message.get("tool_call_id"))) and not message["content"].startswith(NOT_MADE):
            line = f"{_cut(function['arguments'])} gave {_shown(message['content'])}"
            calls.setdefault(function["name"], []).append(line)
    return joined({}, calls)


def _identity(tool: Tool) -> str:
    """A name for the tool that is the same for every agent. No name that a model sees has a slash."""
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
    """Show a value as JSON, so that no text from a model or a server can pass for a line of its own."""
    return _cut(json.dumps(value, ensure_ascii=False))


def _cut(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."


class RepeatGuard:
    """Keeps a model that loops from having one effect twice, in a conversation and those nested in it."""

    def __init__(self, start: Start) -> None:
        self.by_tool = EarlierCalls(start.run)
        # A run of format 1 did not make a call again after these, even once it was known not to have happened.
        self._final = (OutcomeUnknown.__name__, TimeoutError.__name__) if start.format == 1 else ()
        self._format = start.format
        self._calls: dict[str, StepFuture] = {}

    def earlier(self, tool: Tool, arguments: Arguments) -> StepFuture | None:
        """An earlier identical call, unless it certainly had no effect."""
        future = self._calls.get(_fingerprint(tool, arguments, self._format))
        if future is None or future.cancelled():
            return None
        if not future.done() or (failure := future.exception()) is None:
            return future
        stands = isinstance(failure, StepFailed) and (may_have_happened(failure) or failure.type in self._final)
        return future if stands else None

    def add(self, tool: Tool, arguments: Arguments, future: StepFuture) -> None:
        self._calls[_fingerprint(tool, arguments, self._format)] = future


def _fingerprint(tool: Tool, arguments: Arguments, format: int) -> str:
    """A digest that ignores whether defaults are spelled out. Format 1 also took numeric text for a number."""
    properties = tool["parameters"].get("properties", {})
    defaults = {
        name: each["default"] for name, each in properties.items() if isinstance(each, dict) and "default" in each
    }
    takes_others = not properties or tool["parameters"].get("additionalProperties")
    known = {name: value for name, value in arguments.items() if takes_others or name in properties}
    call = tool.get("defaults", defaults) | known
    if format == 1:
        as_text = codec.map_leaves(call, lambda leaf: str(leaf) if codec.is_number(leaf) else leaf)
        return codec.loose_digest([tool["source"], tool["origin"], as_text])
    return codec.digest([tool["source"], tool["origin"], digits.replaced(call, amount_written)])
