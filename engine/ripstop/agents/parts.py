"""What an agent's steps need from the deployed code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ripstop.agents.output import Output
from ripstop.agents.records import Spec
from ripstop.agents.toolbox import Toolbox


@dataclass(frozen=True)
class Parts:
    """Used inside steps only, so that whatever comes of it is recorded."""

    pin: Callable[[], Spec]
    toolbox: Toolbox
    output: Output
    pick: Callable[[Any], Any] | None = None  # from the prompt to the task
    reshape: Callable[[Any], Any] | None = None  # from the answer to the result


FindParts = Callable[[Any], Parts]  # given a `Task.definition`
