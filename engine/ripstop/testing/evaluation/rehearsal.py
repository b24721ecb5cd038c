"""Runs an app's code with no real effects. Every step of every run passes `Rehearsal._perform`, which sees to that."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from time import sleep
from typing import Any

from ripstop.app import App
from ripstop.client import ApprovalInfo
from ripstop.errors import InvalidValue, NotDone
from ripstop.features import FEATURES
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads.recorded import RecordedSteps
from ripstop.journal.records import Claim, Failed, News, Outcome, Succeeded, Unknown
from ripstop.kernel import codec
from ripstop.kernel.records import Kind
from ripstop.kernel.shapes import Shape
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.models.override import only_model
from ripstop.runtime.dispatch import Broker, Hint
from ripstop.runtime.performer import perform
from ripstop.runtime.worker import Worker
from ripstop.testing.evaluation.samples import sample
from ripstop.testing.harness import Harness
from ripstop.testing.model_stand_in import ModelStandIn
from ripstop.testing.scripted_decisions import Decisions, ScriptedDecision, answer, approve
from ripstop.testing.step_code import is_journal_only, with_functions

# Given a step's name, its arguments and the schema of its result: that result as a JSON value, or NO_FIXTURE.
FindFixture = Callable[[str, dict[str, Any], dict[str, Any]], Any]
NO_FIXTURE: Any = object()
SIMULATED = "simulated"

_SCRIPT_TASK = re.compile(r"(^|/)line\d+#\d+/[^/]+$")
_MOCK_TEXT = "A mock reply."
_MOCK_FIELD = "1"  # passes for an id or an amount too, which scripts often ask for as text
_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


def says_yes(approval: ApprovalInfo) -> ScriptedDecision | None:
    if approval.kind == "approval":
        if approval.approvers is None:  # its rule has failed, so no number of people would do
            return None
        return approve(by=f"rehearsal {count + 1}" if (count := len(approval.approved_by)) else "rehearsal")
    choices = (approval.schema or {}).get("enum", ())
    turn = next((index for index, choice in enumerate(choices) if str(choice).lower() == "yes"), 0)
    return answer(sample(approval.schema or {}, "yes", turn), by="rehearsal")


class Rehearsal(Harness):
    """A harness in which a step that is not `read` is never performed, no notice is sent and no schedule ticks.

    Models are real, and `model` takes the place of them all. With `mock`, replies are invented and `read` tools are
    not called either. `simulated` holds the run and key of each step that was not performed, and `misfits` says
    where no result of the right type could be given for one.
    """

    def __init__(
        self,
        app: App,
        *,
        fixtures: FindFixture = lambda name, arguments, schema: NO_FIXTURE,
        model: str | None = None,
        mock: bool = False,
        decisions: Decisions = says_yes,
    ) -> None:
        self.simulated: set[tuple[str, str]] = set()
        self.misfits: list[str] = []
        self._fixtures, self._only_model, self._mock = fixtures, model, mock
        self._reply, self._pause, self._turns = "", 0.0, Counter[str]()
        super().__init__(_quiet(app), model=lambda messages: self._reply, decisions=decisions, now=datetime.now(UTC))
        if not mock:
            self._model = _RealModels((), self._cleanup)

    def _new_worker(self, registry: Registry) -> Worker:
        worker = super()._new_worker(registry)
        worker.perform = self._perform
        return worker

    def _tell(self, news: News) -> None:
        """The one worker serves every queue, also those that only a call names."""
        self._worker.queues.extend({hint.queue for hint in news.hints}.difference(self._worker.queues))
        super()._tell(news)

    def _perform(
        self, journal: Journal, broker: Broker, step: Step[..., Any], claim: Claim, lease_holds: Callable[[], bool]
    ) -> Outcome:
        def run(performed: Step[..., Any]) -> Outcome:
            with using_only(self._only_model):
                outcome = perform(FEATURES.stores, journal, broker, performed, claim, lease_holds)
            if isinstance(outcome, Failed | Unknown) and codec.loads(outcome.error)["type"] == "KeyboardInterrupt":
                raise KeyboardInterrupt  # steps run in the calling thread, so this is the user's Ctrl-C
            return outcome

        if not is_journal_only(step):
            return self._stand_in(step, claim, run)
        if claim.step.kind != Kind.MODEL:
            return run(step)
        if self._mock:
            self._reply = self._invent_reply(claim)
            return run(step)
        sleep(self._pause)  # the run's own wait was skipped, but a provider's limit is in real time
        outcome = run(step)
        details = codec.loads(outcome.error)["details"] if isinstance(outcome, Failed) else {}
        self._pause = min(details.get("retry_after") or _PAUSE, _LONGEST_PAUSE) if details.get("transient") else 0
        return outcome

    def _stand_in(self, step: Step[..., Any], claim: Claim, run: Callable[[Step[..., Any]], Outcome]) -> Outcome:
        """The step's arguments are still validated, and so is the result that is given in its place."""
        shape, changes = step.code.signature.result, claim.policy.effect != "read"
        schema, fixture = shape.schema(), NO_FIXTURE
        if claim.step.kind == Kind.TOOL or ":" not in claim.handler:  # not the lookups of ripstop's own layers
            fixture = self._fixtures(claim.step.name, codec.loads(claim.step.input), schema)
        if fixture is NO_FIXTURE and not changes and not (self._mock and claim.step.kind == Kind.TOOL):
            return run(step)

        def give(*args: Any, **kwargs: Any) -> Any:
            self.simulated.add((claim.run, claim.key))
            try:
                return _invent_result(shape, schema) if fixture is NO_FIXTURE else shape.load(fixture)
            except InvalidValue as error:
                what = "needs a fixture: an invented result" if fixture is NO_FIXTURE else "has a fixture that"
                self.misfits.append(f"{claim.step.name} {what} does not fit its type ({error}).")
                raise NotDone(self.misfits[-1]) from None

        outcome = run(with_functions(step, give, None))
        is_untyped = claim.step.kind == Kind.TOOL or _SCRIPT_TASK.search(claim.key)  # read by a model or a script
        if isinstance(outcome, Succeeded) and fixture is NO_FIXTURE and changes and is_untyped:
            result = codec.loads(outcome.result)
            fields = result if isinstance(result, dict) else {"value": result}
            return replace(outcome, result=codec.dumps(fields | {"outcome": SIMULATED}))
        return outcome

    def _invent_reply(self, claim: Claim) -> str:
        if claim.step.name == "judge":  # of a bias guard
            return '{"findings": []}'
        setup = codec.loads(claim.step.input)["setup"]
        if (schema := RecordedSteps(self._journal, claim.run).by_key([setup])[setup].result["output"]) is None:
            return _MOCK_TEXT
        self._turns[digest := codec.digest(schema)] += 1
        return codec.dumps(sample(schema, _MOCK_FIELD, self._turns[digest] - 1))


class _RealModels(ModelStandIn):
    def during(self, hint: Hint) -> AbstractContextManager[None]:
        return nullcontext()


@contextmanager
def using_only(model: str | None) -> Iterator[None]:
    token = only_model.set(model)
    try:
        yield
    finally:
        only_model.reset(token)


def _quiet(app: App) -> App:
    quiet = App()
    quiet.registry.include(app.registry)
    quiet.registry.schedules.clear()
    quiet.settings = replace(app.settings, webhook_url=None, webhook_secret=None, notify_urls=())
    return quiet


def _invent_result(shape: Shape, schema: dict[str, Any]) -> Any:
    plain = sample(schema, SIMULATED) if schema else {}
    if isinstance(plain, dict):
        with suppress(InvalidValue):  # the type has no room for it
            return shape.load(plain | {"outcome": SIMULATED})
    return shape.load(plain)
