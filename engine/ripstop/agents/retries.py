"""Workflow code that retries an agent's steps. A model call may also fall back to another model, or send less."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ripstop.agents.records import Attempt, Patience
from ripstop.errors import BudgetExceeded, NotDone, StepFailed, UsageError
from ripstop.kernel import extension, origins
from ripstop.kernel.budgets.accounts import Call
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import BOUND
from ripstop.kernel.steps import Step
from ripstop.models.providers import ModelInfo

# Changing these would change which steps a stored run asks for.
_PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_USUAL_PATIENCE = Patience(waits=len(_PAUSES), longest=3600.0)
_MOST_NARROWINGS = 6
_STEP_PAUSES = (1.0, 2.0)  # between the tries of any step but a model call


class ModelChain:
    """Gets one reply from a list of models, each known by its index. Every request is a step with a reservation."""

    def __init__(
        self,
        ctx: Context,
        step: Step[..., Any],
        models: list[ModelInfo],
        max_tokens: int | None,
        patience: Patience | None = None,
    ) -> None:
        self._patience = patience
        self._ctx, self._step, self._models, self._max_tokens = ctx, step, models, max_tokens
        self._rests_until = [0.0] * len(models)
        self._windows: dict[int, int] = {}

    async def ask(self, arguments: Mapping[str, Any], compared: Any, bound: Callable[[int], int]) -> StepFuture:
        """The first step that succeeds. `bound` gives the most input tokens that a model can count."""
        candidates = list(range(len(self._models)))
        failures, narrowings = Counter[int](), Counter[int]()
        tried: list[str] = []
        while True:
            model = await self._first_ready(candidates, failures)
            try:
                return await self._request(model, arguments, compared, bound)
            except BudgetExceeded as refusal:  # another model may cost less
                error: Exception = refusal
            except StepFailed as failure:
                if "findings" in failure.details:  # a guard blocked it, and would for every model
                    raise
                tried.append(failure.step)
                if self._narrow(model, failure, narrowings) or self._rest(model, failure, failures):
                    continue
                error = as_raised(failure)
            candidates.remove(model)
            if not candidates:
                origins.blame(error, tried)  # so that a retry of the run has every model and try again
                raise error

    async def _first_ready(self, candidates: list[int], failures: Counter[int]) -> int:
        """The next model to ask. If every model is resting, the run sleeps, which occupies no worker."""
        now = self._now()
        model = min(candidates, key=lambda each: (max(self._rests_until[each], now), failures[each]))
        if (pause := round(self._rests_until[model] - now, 3)) > 0:
            await self._ctx.sleep(pause)
        return model

    async def _request(
        self, model: int, arguments: Mapping[str, Any], compared: Any, bound: Callable[[int], int]
    ) -> StepFuture:
        info = self._models[model]
        max_tokens = _within_limit(self._max_tokens or info["defaults"].get("max_tokens"), info)
        if not extension.is_budgeted(self._ctx):
            await (future := self._issue(model, max_tokens, arguments, compared))
            return future
        most_input = min(filter(None, [bound(model), info["context_tokens"]]))
        most_input = extension.pin(self._ctx, BOUND, {"input_tokens": most_input})["input_tokens"]
        call = Call(info["model"], most_input, max_tokens, info["input_usd"], info["output_usd"])
        reservation = await extension.reserve(self._ctx, call)
        try:
            future = self._issue(model, _within_limit(reservation.max_tokens, info), arguments, compared)
            future.on_kept_back = lambda: reservation.charge(None)
            reservation.charge((await future)["usage"])
        except StepFailed as failure:
            if failure.details.get("unbilled"):
                reservation.release()
            raise
        finally:
            reservation.charge(None)  # does nothing if it is already closed
        return future

    def _issue(self, model: int, max_tokens: int | None, arguments: Mapping[str, Any], compared: Any) -> StepFuture:
        attempt = Attempt(model=model, max_tokens=max_tokens, window=self._windows.get(model))
        command = extension.internal_command(self._ctx, self._step, {**arguments, "attempt": attempt})
        if extension.is_budgeted(self._ctx) and command.policy:  # a rerun would spend one reservation twice
            command.policy = replace(command.policy, reruns=False)
        return extension.issue_comparing(self._ctx, command, compared)

    def _narrow(self, model: int, failure: StepFailed, narrowings: Counter[int]) -> bool:
        """After a context-window error, send this model less from now on, if there is less to send."""
        window = failure.details.get("narrower")
        if window is None or narrowings[model] == _MOST_NARROWINGS or window >= self._windows.get(model, window + 1):
            return False
        narrowings[model] += 1
        self._windows[model] = window
        return True

    def _rest(self, model: int, failure: StepFailed, failures: Counter[int]) -> bool:
        """After a transient error, leave this model alone for a while, if it has tries left."""
        retry_after = failure.details.get("retry_after")
        patience = (self._patience if failure.details.get("status") == 429 else None) or _USUAL_PATIENCE
        if not is_transient(failure) or failures[model] >= patience["waits"]:
            return False
        if (retry_after or 0) > patience["longest"]:
            return False
        usual = _PAUSES[min(failures[model], len(_PAUSES) - 1)]
        pause = min(usual * (1 + self._ctx.random() / 4), patience["longest"]) if retry_after is None else retry_after
        failures[model] += 1
        self._rests_until[model] = self._now() + pause
        return True

    def _now(self) -> float:
        return self._ctx.now().timestamp()


def _within_limit(max_tokens: int | None, model: ModelInfo) -> int | None:
    return max_tokens and min(max_tokens, model["max_output_tokens"] or max_tokens)


async def call_retrying(
    ctx: Context, step: Step[..., Any], arguments: Mapping[str, Any], compared: Any = None
) -> StepFuture:
    """Call `step` until a try succeeds. Each try is a step of its own, and a pause occupies no worker."""
    pauses, tried = iter(_STEP_PAUSES), []
    while True:
        future = extension.call(ctx, step, arguments, compared)
        try:
            await future
        except StepFailed as failure:
            tried.append(future.key)
            if not is_transient(failure) or (pause := next(pauses, None)) is None:
                origins.blame(error := as_raised(failure), tried)
                raise error from None
            await ctx.sleep(pause)
        else:
            return future


def is_transient(failure: StepFailed) -> bool:
    passing = bool(failure.details.get("transient") or failure.details.get("interrupted"))
    return passing or failure.type in (NotDone.__name__, TimeoutError.__name__)


def as_raised(failure: StepFailed) -> Exception:
    """The error to raise. A wrong definition or setting is a UsageError, not a step's failure."""
    return UsageError(failure.message) if failure.type == UsageError.__name__ else failure
