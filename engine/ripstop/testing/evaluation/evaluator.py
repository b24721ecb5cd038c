"""Takes each case through a rehearsal, the plain checks and the judge."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ripstop.app import App
from ripstop.errors import UsageError
from ripstop.kernel.budgets.budget import Budget, Spend
from ripstop.models.providers import describe
from ripstop.testing.evaluation.cap import Cap
from ripstop.testing.evaluation.checks import CapReached, Check, Status, judge, plain_checks
from ripstop.testing.evaluation.dataset import Case, Dataset
from ripstop.testing.evaluation.rehearsal import using_only
from ripstop.testing.evaluation.trace import Trace, trace_of

_MOCK_CALLS = 500  # for one case, so that a loop that no invented reply ends is soon stopped


@dataclass
class Result:
    """`error` says why the case failed apart from its checks. `cost` includes the judge's."""

    case: Case
    trace: Trace = field(default_factory=Trace)
    checks: list[Check] = field(default_factory=list)
    error: str | None = None
    cost: Spend = field(default_factory=Spend)
    seconds: float = 0.0

    @property
    def status(self) -> Status:
        statuses = {check.status for check in self.checks}
        if self.error or Status.FAILED in statuses:
            return Status.FAILED
        return Status.UNJUDGED if Status.UNJUDGED in statuses else Status.PASSED


class Evaluator:
    """Raises UsageError, before anything is spent, if a model that is known to be needed cannot be used."""

    def __init__(
        self, app: App, dataset: Dataset, cap: Cap, *, model: str | None, judge: str | None, mock: bool
    ) -> None:
        self.dataset, self.cap, self.model, self.judge, self.mock = dataset, cap, model, judge, mock
        self._app, self._is_spent = app, False
        if not mock:
            self._check_ready()

    def results(self) -> Iterator[Result]:
        for case in self.dataset.cases:
            result, before, began = Result(case), self.cap.spent, time.monotonic()
            try:
                self._evaluate(result)
            except CapReached:
                fix = "Raise --max-tokens or --max-usd, or choose fewer cases."
                if refusal := result.trace.error:  # its own advice is for budgets in code
                    fix += f" {refusal.partition(' Raise the limit')[0]}"
                result.error = f"{'Not run' if self._is_spent else 'Stopped'} at the cap of {self.cap}. {fix}"
                self._is_spent = True
            result.cost, result.seconds = self.cap.spent - before, time.monotonic() - began
            yield result

    def _check_ready(self) -> None:
        for name in filter(None, (self.model, self.judge)):
            if describe(name)["input_usd"] is None and self.cap.budget.usd is not None:
                raise UsageError(f"{name} has no known price, so --max-usd cannot limit it. Use --max-tokens.")
        try:
            with using_only(self.model):
                for target in dict.fromkeys(case.target for case in self.dataset.cases):
                    target.check_ready()
        except UsageError as error:
            raise UsageError(f"{error} With --mock, no model is needed.") from None

    def _evaluate(self, result: Result) -> None:
        if self._is_spent:
            raise CapReached
        case, cap = result.case, Cap(Budget(calls=_MOCK_CALLS)) if self.mock else self.cap
        options = {"fixtures": self.dataset.fixtures.find, "model": self.model, "mock": self.mock}
        with cap.play(self._app, case.target.workflow, case.inputs, **options) as played:
            result.trace = trace = trace_of(played, case.target.is_script)
        if played.met_cap and not self.mock:  # even if the workflow caught it: it did not run as it would have
            raise CapReached
        if played.met_cap:
            result.error = f"The run made {_MOCK_CALLS} mock calls and did not end. Give its loop a limit."
        elif trace.error:
            result.error = trace.error
        else:
            for check in self._checks(case, trace):
                result.checks.append(check)

    def _checks(self, case: Case, trace: Trace) -> Iterator[Check]:
        mocked = "Content is not judged with --mock."
        for check in plain_checks(case, trace):
            yield replace(check, status=Status.UNJUDGED, reason=mocked) if self.mock else check
        for key, criteria in (("rubric", case.rubric), ("expect", case.expect)):
            for criterion in criteria:
                if self.mock or self.judge is None:
                    yield Check(key, criterion, Status.UNJUDGED, mocked if self.mock else "It needs --judge MODEL.")
                else:
                    yield judge(self.judge, self.cap, key, criterion, case, trace)
