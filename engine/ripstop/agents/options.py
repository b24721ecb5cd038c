"""The options of `app.agent`, and what each must be."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ripstop.agents.confidence import Confidence
from ripstop.errors import UsageError, suggestion
from ripstop.guards import Guard
from ripstop.kernel.budgets.budget import Budget
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Workflow
from ripstop.knowledge.knowledge import Knowledge
from ripstop.memory.memory import Memory
from ripstop.tools.source import ToolSource

DEFAULT_MAX_TURNS = 25
DEFAULT_MAX_OBSERVATION_CHARS = 40_000

Documents = Knowledge | str | os.PathLike[str]


class AgentOptions(TypedDict, total=False):
    """Options of an agent's definition."""

    model: str | None
    instructions: str
    description: str | None
    tools: Iterable[Step[..., Any] | ToolSource | Workflow[Any]]
    repeatable: Sequence[str] | None
    output: Any
    max_turns: int
    max_tokens: int | None
    temperature: float | None
    fallbacks: Sequence[str] | None
    model_order: Literal["listed", "cheapest"] | None
    budget: Budget | None
    guard: Guard | None
    confidence: Confidence | None
    context_tokens: int | None
    max_observation_chars: int | None
    input_jq: str | Callable[[Any], Any] | None
    output_jq: str | Callable[[Any], Any] | None
    knowledge: Documents | Sequence[Documents] | None
    memory: Memory | bool | None
    concurrency: int | None
    concurrency_key: str | None


def check_options(agent: str, options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        match option:
            case _ if option not in AgentOptions.__annotations__:
                hint = suggestion(option, AgentOptions.__annotations__)
                raise UsageError(f"Agent {agent} has no option {option!r}. {hint}")
            case _ if value is None and option not in ("instructions", "tools", "max_turns"):
                continue
            case "model" | "instructions" | "description":
                fits, wanted = isinstance(value, str), "text"
            case "max_turns" | "max_tokens" | "context_tokens" | "max_observation_chars":
                fits, wanted = type(value) is int and value > 0, "a whole number, 1 or more"
            case "temperature":
                fits, wanted = isinstance(value, int | float) and 0 <= value < math.inf, "a number, 0 or more"
            case "tools":
                fits = isinstance(value, Iterable) and not isinstance(value, str)
                wanted = "a list of steps, servers and agents"
            case "fallbacks":
                fits, wanted = _are_names(value), "a list of model names"
            case "repeatable":
                fits, wanted = _are_names(value), 'a list of tool names, or ["*"]'
            case "model_order":
                fits, wanted = value in ("listed", "cheapest"), '"listed" or "cheapest"'
            case "budget":
                fits, wanted = isinstance(value, Budget), "Budget(...)"
            case "guard":
                fits, wanted = isinstance(value, Guard), "Guard(...)"
            case "confidence":
                fits, wanted = isinstance(value, Confidence), "Confidence(at_least=0.8)"
            case "knowledge":
                fits = all(isinstance(each, Knowledge | str | os.PathLike) for each in _several(value))
                wanted = "a folder's path, Knowledge(...) or a list of them"
            case "memory":
                fits, wanted = isinstance(value, Memory | bool), "True or Memory(...)"
            case _:  # checked when it is compiled
                continue
        if not fits:
            raise UsageError(f"{option}= of {agent} is {value!r:.80}. Write {wanted}.")


def knowledge_of(agent: str, options: AgentOptions) -> list[Knowledge]:
    given = [] if options.get("knowledge") is None else _several(options["knowledge"])
    found = [each if isinstance(each, Knowledge) else Knowledge(each) for each in given]
    names = [each.name for each in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"knowledge= of {agent} has two that are called {twice[0]}. Write Knowledge(path, name=...).")
    return found


def _several(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) and each.strip() for each in value)
