"""What a row in Flower says about a run or a step: the fields of Celery's `Task`."""

from typing import Any

from ripstop.journal.reads.outlines import RunOutline, StepOutline
from ripstop.kernel.states import NEEDS_PERSON, RunStatus, StepStatus, Wait
from ripstop_workers.events import about, run_row_id

Fields = dict[str, Any]

# Any other status is shown in capitals, as CANCELLED is.
_STATES: dict[str, str] = {
    **dict.fromkeys([*NEEDS_PERSON, StepStatus.HELD], "WAITING"),
    RunStatus.SUCCEEDED: "SUCCESS",
    RunStatus.FAILED: "FAILURE",
    RunStatus.QUEUED: "PENDING",
    StepStatus.READY: "PENDING",
    StepStatus.WAITING: "SLEEPING",
}
UNHEARD = {"state": "UNKNOWN", "result": "it is not running, and Flower did not hear how it ended"}


def of_status(workflow: str, status: str, reason: str | None) -> Fields:
    """All that a bulletin says of a run."""
    words = f"{status}: {reason}" if reason else f"{status}"
    return {"name": f"run {workflow}", "state": _STATES.get(status, status.upper()), "result": words}


def of_run(app: str, run: RunOutline) -> Fields:
    history = {"forked_from": run.forked_from, "generation": run.generation if run.generation > 1 else None}
    return {
        **of_status(run.workflow, run.status, run.reason),
        **_times(run.status, run.created_at, run.created_at, run.ended_at),
        "started": None,  # the journal does not keep when it left the queue
        "kwargs": about(app, run.id, **history),
        "retries": run.retries or None,
        "parent_id": run.parent_id and run_row_id(run.parent_id, app),
    }


def of_step(app: str, step: StepOutline) -> Fields:
    state, words = _STATES.get(step.status, step.status.upper()), step.status
    if step.is_superseded:
        state, words = "SUPERSEDED", f"{step.status}, before the run was retried"
    elif step.is_lost:
        state, words = "LOST", "its lease has run out, and no worker has taken it over"
    elif step.status == StepStatus.RUNNING:
        state = "STARTED"
    elif step.status == StepStatus.WAITING:
        state, words = "RETRY" if step.waits_for == Wait.RETRY else state, f"waiting: {step.waits_for}"
    return {
        **_times(step.status, step.created_at, step.started_at, step.settled_at),
        "name": f"{step.kind} {step.name}",
        "kwargs": about(app, step.run_id, step=step.key),
        "state": state,
        "result": words,
        "retries": step.attempt - 1 if step.attempt > 1 else None,
    }


def _times(status: str, created: float, started: float | None, ended: float | None) -> Fields:
    return {
        "received": created,
        "started": started,
        "succeeded": ended if status == RunStatus.SUCCEEDED else None,
        "failed": ended if status == RunStatus.FAILED else None,
        "timestamp": ended or started or created,
        "runtime": max(ended - started, 0) if ended and started else None,
    }
