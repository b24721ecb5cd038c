"""The parts of an agent that run on a worker. Whatever depends on the deployed code is decided here, and recorded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ripstop.agents import confidence, model_calls, retrieval, sessions
from ripstop.agents.code import AgentCode, FindCode
from ripstop.agents.guard import Screen
from ripstop.agents.output import answer_of
from ripstop.agents.records import Admission, Saved, Task
from ripstop.agents.setup import set_up
from ripstop.agents.toolbox import Toolbox
from ripstop.agents.transcript import Records
from ripstop.errors import NotDone, UsageError
from ripstop.kernel.budgets.budget import Budget
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Effect, Kind
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.memory import steps as memory
from ripstop.models.completion import REQUEST_TIMEOUT
from ripstop.tools.remote import CONNECT_TIMEOUT
from ripstop.tools.source import Tool

_ALLOWANCE = 120.0  # the first call in a process imports LiteLLM


class AgentSteps:
    """An agent's steps. Their handlers' names begin with `owner`, so they go only to workers that have its code."""

    def __init__(self, owner: str, find_code: FindCode, servers: int = 0) -> None:
        self._owner = owner
        self.all: list[Step[..., Any]] = []
        self.gate: Gate | None = None

        def code_of(records: Records) -> AgentCode:
            return find_code(records.task["definition"])

        def setup(prompt: Any, output: Any, definition: Any, user: Any = None) -> Any:
            task = Task(prompt=prompt, output=output, definition=definition, user=user)
            return set_up(task, find_code(definition))

        def rephrase(attempt: Any, setup: str) -> Any:
            return retrieval.rephrase(records := Records(setup), attempt, code_of(records))

        def retrieve(setup: str, knowledge: str, rephrased: str | None) -> Any:
            return retrieval.retrieve(records := Records(setup, rephrased), knowledge, rephrased, code_of(records))

        def recall(setup: str) -> Any:
            return retrieval.recall(records := Records(setup), code_of(records))

        def save_fact(setup: str, fact: str) -> Any:
            spec = Records(setup).spec
            screen = Screen(spec["pii"])
            fact = screen(fact, "a fact to save")  # first, so that what it hides is neither stored nor embedded
            if screen.findings and screen.mode == "block":
                return Saved(outcome="blocked", findings=screen.findings)
            saved = Saved(outcome="saved" if memory.save(spec["memory"], fact) else "already known")
            return saved | {"findings": screen.findings} if screen.findings else saved

        def model(attempt: Any, **turn: Any) -> Any:
            records = Records.of_turn(turn)  # type: ignore[arg-type]
            return model_calls.ask(records, turn, attempt, code_of(records))  # type: ignore[arg-type]

        def judge(attempt: Any, setup: str, answer: str) -> Any:
            return model_calls.judge(Records(setup, answer), answer, attempt)

        def reshape(setup: str, answer: str) -> Any:
            records = Records(setup, answer)
            if (function := code_of(records).reshape) is None:
                raise UsageError(f"{owner} had output_jq= when this conversation began, and has it no longer.")
            return function(answer_of(records[answer].result))

        def refuse(reason: str) -> None:
            raise NotDone(reason)

        self.setup = self._add("setup", setup, Kind.AGENT, timeout=_ALLOWANCE + 2 * CONNECT_TIMEOUT * servers)
        self.rephrase = self._add("rephrase", rephrase, Kind.MODEL, timeout=_ALLOWANCE + REQUEST_TIMEOUT)
        self.retrieve = self._add("retrieve", retrieve, timeout=None)  # it may have a whole folder to index first
        self.recall = self._add("recall", recall, timeout=_ALLOWANCE + REQUEST_TIMEOUT)
        self.save_fact = self._add(
            memory.SAVE_FACT, save_fact, Kind.TOOL, "idempotent", timeout=_ALLOWANCE + REQUEST_TIMEOUT
        )
        self.model = self._add("model", model, Kind.MODEL, timeout=_ALLOWANCE + REQUEST_TIMEOUT)
        self.judge = self._add("judge", judge, Kind.MODEL, timeout=_ALLOWANCE + REQUEST_TIMEOUT)
        self.confirm = self._add("confirm_answer", confidence.confirm_answer)
        self.reshape = self._add("reshape", reshape)
        self.begin_turn = self._add("begin_turn", sessions.begin_turn, effect="idempotent")
        self.end_turn = self._add("end_turn", sessions.end_turn, effect="idempotent")
        self.refuse = self._add("refuse", refuse, effect="once")

    def _add(
        self,
        name: str,
        function: Callable[..., Any],
        kind: Kind = Kind.STEP,
        effect: Effect = "read",
        timeout: float | None = _ALLOWANCE,
    ) -> Step[..., Any]:
        self.all.append(Step(function, f"{self._owner}:{name}").variant(kind, name, effect=effect, timeout=timeout))
        return self.all[-1]


@dataclass(frozen=True)
class AgentHandle:
    """All that a conversation knows of an agent, besides what its setup step has pinned."""

    name: str
    steps: AgentSteps
    toolbox: Toolbox
    budget: Budget | None = None  # the kernel pins its figures
    delegates: Mapping[str, "AgentHandle"] = field(default_factory=dict)  # the agents among its tools, by name
    definition: Any = None  # a JSON value, which the steps pass to their `find_code`
    missing: str | None = None  # why a new conversation cannot begin, though a recorded one can be replayed


class Gate(Protocol):
    """The ladders in front of an agent's tools. `ripstop.autonomy` implements it. Its methods are workflow code."""

    sources: list[str]  # of the tools that have a ladder
    keyed: list[str]  # those of them that have a business key

    async def admit(
        self, ctx: Context, setup: str, began: float, tool: Tool, arguments: Arguments, unsure: bool
    ) -> Admission:
        """Whether a call goes on alone. `setup` is the key of its conversation's setup step, asked for at `began`.

        An `unsure` call is held for a reason of the conversation's, whatever the rung says.
        """

    async def record(self, ctx: Context, admission: Admission, arguments: Arguments, call: StepFuture) -> None:
        """Wait for a held call, and keep the person's decision as evidence."""
