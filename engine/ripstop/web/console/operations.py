"""What a person may do to a run from its page, and what would come of it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from fastapi import HTTPException

from ripstop.client import Run
from ripstop.errors import Conflict, InvalidValue
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.lifecycle.retries import RetryPlan
from ripstop.journal.tables import RunRow
from ripstop.kernel import codec
from ripstop.kernel.states import PARKED, RunStatus
from ripstop.web import actions

_PLANNED_UP_TO = 2000  # steps. A plan reads them all, so a longer run's is left to the confirmation


@dataclass(frozen=True)
class Retry:
    """`seen` stands for this very plan. `refusal` says why the viewer may not go on despite its effects."""

    plan: RetryPlan
    seen: str
    refusal: str | None


@dataclass(frozen=True)
class Offers:
    """`no_retry` says why a failed run cannot be retried by a viewer who may retry runs."""

    resume: bool
    cancel: bool
    terminate: bool
    retry: bool
    no_retry: str | None


def offers(viewer: Bearer, run: Run[Any], row: RunRow) -> Offers:
    is_open, retry, no_retry = row.ended_at is None, False, None
    if row.status == RunStatus.FAILED and not actions.refusal(viewer, "retry"):
        try:
            retry = row.issued > _PLANNED_UP_TO or not (no_retry := retry_of(viewer, run, row).refusal)
        except Conflict as conflict:
            no_retry = str(conflict)
    return Offers(
        resume=row.status == RunStatus.STUCK and not actions.refusal(viewer, "resume", run),
        cancel=is_open and row.cancel_seq is None and not actions.refusal(viewer, "cancel", run),
        terminate=is_open and not actions.refusal(viewer, "terminate", run),
        retry=retry,
        no_retry=no_retry,
    )


def retry_of(viewer: Bearer, run: Run[Any], row: RunRow) -> Retry:
    plan = run.retry_plan()
    return Retry(plan, codec.digest([row.retries, asdict(plan)]), actions.cannot_repeat(viewer, run, plan.effects))


def cancelling(row: RunRow) -> Literal["at_once", "after_resume", "after_deploy", "by_cleanup"]:
    """When a cancel ends the run. The workflow's own code must take it, unless that has yet to begin."""
    if row.applied < row.start_seq:
        return "at_once"
    if row.status == RunStatus.STUCK:
        return "after_resume" if row.stuck_for in PARKED else "after_deploy"
    return "by_cleanup"


def carry_out(viewer: Bearer, run: Run[Any], row: RunRow, form: dict[str, str]) -> None:
    comment = form.get("comment", "").strip()
    match form.get("operation"):
        case "cancel":
            actions.permit(viewer, "cancel", run)
            run.cancel(by=viewer.name, reason=comment)
        case "resume":
            actions.permit(viewer, "resume", run)
            run.resume(by=viewer.name)
        case "terminate":
            actions.terminate(viewer, run, comment)
        case "retry":
            _retry(viewer, run, row, form)
        case _:
            raise HTTPException(422, "Choose to cancel, resume, retry or terminate.")


def _retry(viewer: Bearer, run: Run[Any], row: RunRow, form: dict[str, str]) -> None:
    actions.permit(viewer, "retry")
    retry = retry_of(viewer, run, row)
    if form.get("seen") != retry.seen:
        raise Conflict("The run has changed since you read what a retry would do, so it was not retried.")
    if retry.plan.effects and not retry.refusal and "repeat_effects" not in form:
        raise InvalidValue("It was not retried. To go on despite these effects, tick the box.")
    actions.retry(viewer, run, retry.plan.effects)
