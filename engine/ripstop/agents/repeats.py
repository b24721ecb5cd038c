"""Keeps a model that loops from having one effect twice."""

from typing import Any

from ripstop.agents.earlier_calls import EarlierCalls
from ripstop.agents.observations import may_have_happened
from ripstop.errors import OutcomeUnknown, StepFailed
from ripstop.kernel import codec
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.values import digits
from ripstop.kernel.values.fingerprints import amount_written
from ripstop.tools.source import Tool

REPEATED = "This same call was already made, so it was not made again. This is what came of it:"


class Effects:
    """The calls with an effect that a conversation, and those inside it, have asked for."""

    def __init__(self, start: Start) -> None:
        self.by_tool = EarlierCalls(start.run)
        # A run of format 1 did not make a call again after these, even once it was known not to have happened.
        self._final = (OutcomeUnknown.__name__, TimeoutError.__name__) if start.format == 1 else ()
        self._format = start.format
        self._calls: dict[str, StepFuture] = {}

    def earlier(self, tool: Tool, arguments: Arguments) -> StepFuture | None:
        """The same call, unless it certainly had no effect."""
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
    """The same with or without a call's defaults. Format 1 also took any text that looks like a number for one."""
    properties = tool["parameters"].get("properties", {})
    defaults = {
        name: each["default"] for name, each in properties.items() if isinstance(each, dict) and "default" in each
    }
    takes_others = not properties or tool["parameters"].get("additionalProperties")
    known = {name: value for name, value in arguments.items() if takes_others or name in properties}
    call = tool.get("defaults", defaults) | known
    if format == 1:
        return codec.loose_digest([tool["source"], tool["origin"], _numbers_as_text(call)])
    return codec.digest([tool["source"], tool["origin"], digits.replaced(call, amount_written)])


def _numbers_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _numbers_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers_as_text(item) for item in value]
    return str(value) if codec.is_number(value) else value
