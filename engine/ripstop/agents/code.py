"""What an agent's steps need from the deployed code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ripstop.agents.output import Output
from ripstop.agents.records import Spec
from ripstop.agents.toolbox import Toolbox
from ripstop.knowledge.knowledge import Knowledge


@dataclass(frozen=True)
class AgentCode:
    """An agent's deployed code. Only steps use it, so that whatever depends on it is recorded."""

    pin: Callable[[], Spec]
    toolbox: Toolbox
    output: Output
    pick: Callable[[Any], Any] | None = None  # from the prompt to the task
    reshape: Callable[[Any], Any] | None = None  # from the answer to the result
    knowledge: Sequence[Knowledge] = ()  # searched before the first model call; the toolbox has those in tool mode
    gist: Callable[[str], str] = str  # from the task to what is searched for


FindCode = Callable[[Any], AgentCode]  # given a `Task.definition`
