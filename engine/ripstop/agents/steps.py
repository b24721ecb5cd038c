"""The parts of an agent that run on a worker. Whatever depends on the deployed code is decided here, and recorded."""

from collections.abc import Callable
from typing import Any

from ripstop.agents.records import Reply, Spec, Turn
from ripstop.agents.toolbox import Toolbox
from ripstop.agents.transcript import build_messages, describe_tools
from ripstop.errors import NotDone
from ripstop.kernel.current import current_step
from ripstop.kernel.records import Kind
from ripstop.kernel.steps import Step
from ripstop.models.completion import REQUEST_TIMEOUT, complete
from ripstop.tools.remote import CONNECT_TIMEOUT

_IMPORT_ALLOWANCE = 120.0  # the first call in a process imports LiteLLM


class AgentSteps:
    """The handlers carry the agent's name, so that its steps go only to workers that have the agent."""

    def __init__(self, agent: str, toolbox: Toolbox, pin: Callable[[], Spec]) -> None:
        def setup(prompt: str, output: dict[str, Any] | None) -> Any:
            return pin()

        def ask(**turn: Any) -> Any:
            return _ask(Turn(**turn), toolbox)  # type: ignore[typeddict-item]

        def refuse(reason: str) -> None:
            raise NotDone(reason)

        setup_timeout = _IMPORT_ALLOWANCE + 2 * CONNECT_TIMEOUT * len(toolbox.sources)
        self.setup = Step(setup, f"{agent}:setup").variant(Kind.AGENT, "setup", effect="read", timeout=setup_timeout)
        self.model = Step(ask, f"{agent}:model").variant(
            Kind.MODEL, "model", effect="read", timeout=_IMPORT_ALLOWANCE + REQUEST_TIMEOUT
        )
        self.refuse = Step(refuse, f"{agent}:refuse")
        self.all: list[Step[..., Any]] = [self.setup, self.model, self.refuse]


def _ask(turn: Turn, toolbox: Toolbox) -> Reply:
    scope, slash, _ = turn["setup"].rpartition("/")
    journal = current_step().recorded(scope + slash)
    spec: Spec = journal[turn["setup"]].result
    completion = complete(
        spec["model"],
        build_messages(turn, journal),
        tools=describe_tools(spec["tools"]) or None,
        max_tokens=spec["max_tokens"],
        temperature=spec["temperature"],
    )
    return Reply(**completion, refusals=toolbox.refusals(completion, spec["tools"]))
