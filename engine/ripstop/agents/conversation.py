"""The ReAct loop. It is workflow code, and which steps it asks for depends on the journal alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ripstop.agents import bounds, confidence, guard
from ripstop.agents.earlier_calls import RepeatGuard
from ripstop.agents.model_calls import question_for_judge
from ripstop.agents.output import answer_of
from ripstop.agents.records import Findings, Form, Observation, Reply, Setup, Task, Turn
from ripstop.agents.retries import ModelChain, call_retrying
from ripstop.agents.spans import Rounds
from ripstop.agents.steps import AgentHandle
from ripstop.agents.tool_calls import Actions
from ripstop.errors import InvalidValue, StepFailed, TurnLimitReached
from ripstop.kernel import extension, origins
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.names import check_label
from ripstop.kernel.records import Kind
from ripstop.models.tokens import request_bound
from ripstop.redaction import MASK

# Changing these would change which steps a stored run asks for.
_MOST_CORRECTIONS = 2
_MOST_NESTING = 5
_SHORTEST_WAIT, _LONGEST_WAIT = 0.25, 300.0  # between looks at a busy session
_JUDGE_TRIES = 2


class Answer(NamedTuple):
    value: Any
    step: StepFuture  # where it is recorded


class Conversation:
    """Takes one prompt to its answer. `load` gives a step's JSON answer its type, or raises InvalidValue."""

    compares_prompt = True  # on replay

    def __init__(
        self,
        ctx: Context,
        handle: AgentHandle,
        load: Callable[[Any, str], Any] = lambda plain, step: plain,
        outer: "Conversation | None" = None,
    ) -> None:
        self._ctx, self._agent, self._steps, self._load = ctx, handle, handle.steps, load
        self._depth: int = outer._depth + 1 if outer else 0
        self._repeats: RepeatGuard = outer._repeats if outer else RepeatGuard(extension.start_of(ctx))
        self._reply: Reply | None = None  # the newest
        self._results: dict[str, Any] = {}  # of its calls, by step
        self._added = 0  # a bound on the tokens of the session's history and the briefings

    async def answer(
        self, prompt: Any, session: str | None = None, form: Form | None = None, *, user: str | None = None
    ) -> Answer:
        user = None if user is None else check_label(user, "A user's id")
        session = None if session is None else check_label(session, "A session's name")
        with self._ctx.budget(self._agent.budget, name=f"agent:{self._agent.name}"):
            await self._set_up(prompt, form, user)
            answer = None
            try:
                await self._begin_turn(session)
                await self._brief()
                reached = await self._reason_and_act()
                await self._check_bias(reached.step)
                answer = await self._confirm(reached)
            except Exception as error:
                if self._reply is None:  # nothing rests on the pinned setup yet, so a retry takes the newest
                    origins.blame(error, [self._turn["setup"]])
                raise
            finally:
                await self._end_turn(session, answer)
            return await self._reshape(answer)

    async def _set_up(self, prompt: Any, form: Form | None, user: str | None) -> None:
        plain = extension.to_json(self._ctx, prompt, f"The prompt for {self._agent.name}")
        self._began, compared = extension.now(self._ctx), plain if self.compares_prompt else None
        if self._agent.missing:
            stand_in = self._steps.refuse.variant(Kind.AGENT, "setup", effect="read")
            setup = await call_retrying(self._ctx, stand_in, {"reason": self._agent.missing}, compared)
        else:
            task = Task(prompt=plain, output=form, definition=self._agent.definition, user=user)
            setup = await call_retrying(self._ctx, self._steps.setup, task, compared)
        self._spec: Setup = setup.result()
        self._turn = Turn(setup=setup.key, after=None, observations=[], correction=None, rounds=0)
        self._rounds = Rounds(setup.key)
        self._models = ModelChain(
            self._ctx, self._steps.model, self._spec["models"], self._spec["max_tokens"], self._spec.get("patience")
        )
        self._enforce(self._spec["findings"])

    async def _begin_turn(self, session: str | None) -> None:
        """Wait until no other turn of the session is open, and then load its history."""
        if session is None:
            return
        asked, waited = {"session": session, "agent": self._agent.name, "setup": self._turn["setup"]}, 0.0
        while (begun := await call_retrying(self._ctx, self._steps.begin_turn, asked, session)).result() is None:
            await self._ctx.sleep(pause := min(max(waited / 4, _SHORTEST_WAIT), _LONGEST_WAIT))
            waited += pause
        self._turn["history"] = begun.key
        self._added += begun.result()["bound"]
        self._repeats.by_tool.before = begun.result().get("calls", {})
        self._enforce(begun.result()["findings"])
        if begun.result().get("masked"):
            extension.report_mask(self._ctx, begun.key)

    async def _brief(self) -> None:
        """Recall facts, and retrieve passages."""
        setup = {"setup": self._turn["setup"]}
        if "user" in self._spec.get("memory", ()):
            self._add(facts := await call_retrying(self._ctx, self._steps.recall, setup))
            if MASK in (facts.result()["text"] or "") and extension.start_of(self._ctx).format > 1:
                extension.report_mask(self._ctx, facts.key)
        elif "memory" in self._spec:
            self._ctx.log.warning("Agent %s was given no user, so it saves and recalls no facts.", self._agent.name)
        rephrased = await self._rephrase() if "rephrasing_bound" in self._spec else None
        for name, retrieval in self._spec.get("knowledge", {}).items():
            asked = setup | {"knowledge": name, "rephrased": rephrased if retrieval == "multi_query" else None}
            self._add(await call_retrying(self._ctx, self._steps.retrieve, asked, name))

    def _add(self, briefing: StepFuture) -> None:
        if text := briefing.result()["text"]:
            self._turn.setdefault("briefings", []).append(briefing.key)
            self._added += bounds.text_bound(text)
        self._enforce(briefing.result()["findings"])

    async def _rephrase(self) -> str | None:
        """Ask the model for search queries. Returns the step's key, or None if it failed."""
        spec = self._spec
        chain = ModelChain(self._ctx, self._steps.rephrase, spec["models"], spec["max_tokens"], spec.get("patience"))
        try:
            asked = await chain.ask({"setup": self._turn["setup"]}, None, lambda _: spec["rephrasing_bound"])
        except StepFailed:
            return None
        self._enforce(asked.result()["findings"])
        return asked.key

    async def _reason_and_act(self) -> Answer:
        corrections, unusable = 0, list[str]()
        for turns_left in reversed(range(self._spec["max_turns"])):
            asked = await self._reason()
            reply: Reply = asked.result()
            if reply.get("masked"):
                extension.report_mask(self._ctx, asked.key)
            if reply["refusals"]:  # one for each call
                unusable.clear()
                if turns_left:  # otherwise the model would never hear what its calls did
                    await self._act(reply)
                continue
            try:
                return Answer(self._accept(reply, asked.key), asked)
            except InvalidValue as error:
                unusable.append(asked.key)
                if corrections == _MOST_CORRECTIONS or not turns_left:
                    problem = f"Agent {self._agent.name} gave no usable answer; of its last, {error}."
                    origins.blame(failure := StepFailed(asked.key, "InvalidAnswer", problem), unusable)
                    raise failure from None
                corrections += 1
                self._turn["correction"] = f"That answer cannot be used: {error}. Answer again."
        raise TurnLimitReached(
            f"Agent {self._agent.name} was still calling tools at its limit of {self._spec['max_turns']} turns; "
            "the calls of its last turn were not made. Raise max_turns, or narrow the task."
        )

    async def _reason(self) -> StepFuture:
        turn = self._turn | {"spans": self._rounds.in_window()}
        try:
            asked = await self._models.ask(turn, self._turn["after"], self._bound)
        except StepFailed as failure:
            self._enforce(failure.details.get("findings", {}))
            raise
        self._reply = reply = asked.result()
        self._rounds.begin(asked.key, reply["kept"])
        self._turn |= {"after": asked.key, "observations": [], "correction": None, "rounds": self._turn["rounds"] + 1}
        self._enforce(reply.get("findings", {}))
        return asked

    async def _act(self, reply: Reply) -> None:
        actions = Actions(self._ctx, self._agent, self._spec, self._repeats, self._consult)
        try:
            await actions.make(reply, self._turn["setup"], self._began)
        finally:  # a session keeps what a cancelled turn did
            self._turn["observations"], self._results = actions.observations(), actions.results
            self._rounds.add(each["step"] for each in self._turn["observations"] if "step" in each)

    async def _consult(self, handle: AgentHandle, prompt: Any) -> tuple[Observation, Any]:
        if self._depth == _MOST_NESTING:
            return Observation(error=f"Error: the call was not made. Agents nest at most {_MOST_NESTING} deep."), None
        with self._ctx.scope(handle.name):
            inner = Conversation(self._ctx, handle, outer=self)
            step = (await inner.answer(prompt, user=self._spec.get("user"))).step
        return Observation(step=step.key, answered=not inner._spec["reshapes"]), step.result()

    def _accept(self, reply: Reply, step: str) -> Any:
        if "problem" in reply:
            raise InvalidValue(reply["problem"])
        return answer_of(reply) if self._spec["output"] is None else self._load(answer_of(reply), step)

    async def _check_bias(self, asked: StepFuture) -> None:
        reply: Reply = asked.result()
        found: Any = reply.get("bias", [])
        if judge := self._spec["judge"]:
            chain = ModelChain(self._ctx, self._steps.judge, [judge], None)
            bound = request_bound(question_for_judge(reply))
            arguments = {"setup": self._turn["setup"], "answer": asked.key}
            for _ in range(_JUDGE_TRIES):
                found = (await chain.ask(arguments, asked.key, lambda _: bound)).result()["bias"]
                if found is not None:
                    break
        guard.enforce_bias(self._ctx, self._agent.name, self._spec["bias"], found)

    async def _confirm(self, answer: Answer) -> Answer:
        """Have a person confirm an unsure answer. Raises Rejected or Expired."""
        reply: Reply = answer.step.result()
        if (request := confidence.review_request(self._spec.get("confidence"), reply.get("confidence"))) is None:
            return answer
        command = extension.internal_command(self._ctx, self._steps.confirm, {"answer": answer_of(reply)})
        command.request = confidence.with_editable_answer(request, self._spec["output"])
        command.user = self._spec.get("user")
        confirmed = extension.issue_comparing(self._ctx, command, compared=None)
        reply = await confirmed
        was_edited = (confirmed.decision or {}).get("edit")
        return Answer(self._accept(reply, confirmed.key) if was_edited else answer.value, confirmed)

    async def _end_turn(self, session: str | None, answer: Answer | None) -> None:
        if session is not None:
            turn = self._turn | {"spans": self._rounds.whole()}
            arguments = {"session": session, "turn": turn, "answer": answer.step.key if answer else None}
            calls = {"calls": self._repeats.by_tool.of_this_turn()}
            await call_retrying(self._ctx, self._steps.end_turn, arguments | calls, session)

    async def _reshape(self, answer: Answer) -> Answer:
        if not self._spec["reshapes"]:
            return answer
        asked = {"setup": self._turn["setup"], "answer": answer.step.key}
        reshaped = await call_retrying(self._ctx, self._steps.reshape, asked)
        return Answer(reshaped.result(), reshaped)

    def _bound(self, model: int) -> int:
        if self._reply is None:
            return bounds.first_bound(self._spec, self._added)
        return bounds.next_bound(self._spec, self._reply, self._turn, self._results.__getitem__, model)

    def _enforce(self, findings: Findings) -> None:
        guard.enforce(self._ctx, self._agent.name, self._spec["pii"], findings)
