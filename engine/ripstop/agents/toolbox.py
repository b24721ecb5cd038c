"""An agent's tools: finding them, judging a model's calls, and turning the good ones into steps."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ripstop.agents.confidence import split_call
from ripstop.errors import InvalidValue, NotDone, UsageError, suggestion
from ripstop.kernel import codec
from ripstop.kernel.records import Command, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.kernel.values import digits, fingerprints
from ripstop.memory.steps import MEMORY
from ripstop.models.completion import Completion, Message
from ripstop.tools import schemas
from ripstop.tools.discovery import discover_all, name_apart
from ripstop.tools.remote import RemoteSource
from ripstop.tools.source import StepTool, Tool, ToolSource, wire_name

log = logging.getLogger(__name__)

DELEGATE = "an agent"  # the `source` of a tool that is an agent
_MOST_CALLS = 1000  # in one reply
_LONGEST_REFUSAL = 2000


@dataclass(frozen=True)
class Delegate:
    """An agent as a tool. A call to it is a conversation, not a step."""

    name: str
    description: str
    takes_text: bool = True

    def describe(self) -> Tool:
        prompt = {"description": "The whole task. This agent sees nothing else of the conversation."}
        prompt |= {"type": "string"} if self.takes_text else {}
        return Tool(
            name=wire_name(self.name),
            description=self.description or f"Ask the agent {self.name}.",
            parameters=schemas.only({"properties": {"prompt": prompt}, "required": ["prompt"]}, ["prompt"]),
            effect="read",  # its own tools have the effects
            source=DELEGATE,
            origin=self.name,
            step=self.name,
        )


class Toolbox:
    def __init__(self, agent: str, tools: Iterable[object]) -> None:
        self._agent = agent
        self.sources: dict[str, ToolSource] = {}
        self.delegates: dict[str, Delegate] = {}
        for given in tools:
            match StepTool(given) if isinstance(given, Step) else given:
                case ToolSource() as source:
                    name, first = source.id, self.sources.setdefault(source.id, source) is source
                case Delegate(name) as delegate:
                    first = self.delegates.setdefault(name, delegate) is delegate
                case _:
                    found = getattr(given, "__name__", None) or f"{given!r:.80}"
                    raise UsageError(
                        f"tools= of {agent} has {found}. Use a function decorated with @app.step, a server or an agent."
                    )
            if not first:
                raise UsageError(f"tools= of {agent} has {name} twice.")

    def discover(self) -> tuple[list[Tool], dict[str, str]]:
        """The tools, and the error of each server that is down. Raises NotDone if one is required or none is left."""
        owners = {id: source.name for id, source in self.sources.items() if isinstance(source, RemoteSource)}
        tools, down = [], {}
        for id, found in discover_all(self.sources.values()).items():
            if not isinstance(found, NotDone):
                tools += found
            elif self.sources[id].required:
                raise NotDone(str(found))
            else:
                down[owners.get(id, id)] = str(found)[:_LONGEST_REFUSAL]
        tools += [delegate.describe() for delegate in self.delegates.values()]
        if down and not tools:
            raise NotDone(" ".join(down.values()))
        for name, cause in down.items():
            log.warning("Agent %s goes on without the tools of %s. %s", self._agent, name, cause)
        return name_apart(tools, owners), down

    def refusals(self, completion: Completion, tools: list[Tool]) -> list[str | None]:
        """For each call in a reply, why it cannot be made, or None."""
        calls = completion["message"].get("tool_calls", [])
        if completion["finish_reason"] == "length":
            return ["Your reply was cut off at the token limit. Make fewer or shorter calls." for _ in calls]
        if completion["finish_reason"] == "content_filter":
            return ["Your reply was cut off by the provider's content filter." for _ in calls]
        if len(calls) > _MOST_CALLS:
            return [f"Make at most {_MOST_CALLS} calls at once." for _ in calls]
        by_name = {tool["name"]: tool for tool in tools}
        return [self._refusal(call.get("function", {}), by_name) for call in calls]

    def meanings(self, message: Message, refusals: list[str | None], tools: list[Tool]) -> list[Arguments | None]:
        """For each call that is made and has an effect, the arguments that have a plainer spelling; otherwise None."""
        by_name = {tool["name"]: tool for tool in tools}
        return [
            None if refusal else self._meaning(by_name[call["function"]["name"]], parse_arguments(call["function"]))
            for call, refusal in zip(message.get("tool_calls", []), refusals, strict=True)
        ]

    def _meaning(self, tool: Tool, arguments: Arguments) -> Arguments | None:
        if tool["source"] in (DELEGATE, MEMORY):
            return None
        try:
            meant = self._source(tool).meaning(tool, split_call(tool, arguments)[0])
            codec.dumps(meant)
        except Exception:  # a serializer is the user's code
            return {}
        written = {name: codec.dumps(each) for name, each in arguments.items()}  # as text, since True == 1
        return meant and {name: each for name, each in meant.items() if codec.dumps(each) != written.get(name)}

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        return self._source(tool).command(tool, arguments, start)

    def _refusal(self, function: Mapping[str, Any], tools: Mapping[str, Tool]) -> str | None:
        name = function.get("name") or ""
        if (tool := tools.get(name)) is None:
            return f"There is no tool {name!r:.80}. {suggestion(name[:80], tools)}"
        try:
            self._check(tool, split_call(tool, parse_arguments(function))[0])
        except InvalidValue as error:
            return str(error)[:_LONGEST_REFUSAL]
        except Exception as error:  # a validator is the user's code, and a schema the server's
            return f"The arguments for {name} could not be checked: {error!r}"[:_LONGEST_REFUSAL]
        return None

    def _check(self, tool: Tool, arguments: Arguments) -> None:
        if tool["source"] not in (DELEGATE, MEMORY):
            source = self._source(tool)
            source.check(tool, arguments)
            rounded = [each for each in digits.among(arguments) if each.is_rounded]
            if rounded and (meant := source.meaning(tool, arguments)) is not None:
                _check_kept(rounded, meant)
            return
        schemas.validate(arguments, tool["parameters"])
        if tool["source"] == DELEGATE and (arguments["prompt"] is None or not str(arguments["prompt"]).strip()):
            raise InvalidValue("The prompt is empty.")

    def _source(self, tool: Tool) -> ToolSource:
        if (source := self.sources.get(tool["source"])) is None:
            raise InvalidValue(f"{tool['name']} is no longer available.")
        return source


def _check_kept(numbers: list[digits.Digits], meant: Arguments) -> None:
    """Only a Decimal parameter holds more digits than a float, and an effect must not get another amount."""
    text = codec.dumps(meant)
    for number in numbers:
        if codec.dumps(fingerprints.amount_written(number)) not in text:
            raise InvalidValue(f"This tool cannot take every digit of {number!s:.80}. Write at most 15 digits.")


def parse_arguments(function: Mapping[str, Any]) -> Arguments:
    """The arguments of a call, which a model writes as JSON text. Some write nothing when there are none."""
    try:
        arguments = digits.loads_storable((function.get("arguments") or "").strip() or "{}")
        json.dumps(arguments, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except ValueError as error:
        raise InvalidValue(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise InvalidValue("The arguments must be a JSON object.")
    return arguments
