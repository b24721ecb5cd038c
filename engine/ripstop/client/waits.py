"""What a run or a step waits for, in the words that the command line and the console share."""

from collections.abc import Callable
from datetime import UTC, datetime

from ripstop.client.info import RunInfo, StepInfo
from ripstop.kernel.states import ENDED, RunStatus


def awaited(step: StepInfo, time: Callable[[datetime], str]) -> str:
    """What a waiting step waits for."""
    what = {
        "time": "its timer",
        "signal": f"the signal {step.name}",
        "child": f"its child run {step.child}",
        "key": f"another call with the key {step.business_key} (`ripstop keys show` names it)",
        "seat": "a place under its concurrency limit",
        "rate": "its turn under its rate limit",
        "retry": "its next attempt",
        "reconcile": "evidence of whether it happened",
        "review": "a worker to check what a person gave",
        "draw": "room in its parent's budget",
        "code": "a worker whose code takes its arguments",
    }.get(step.waits_for or "", step.waits_for)
    return f"for {what}" + (f", until {time(step.waits_until)}" if step.waits_until else "")


def lacks_a_worker(run: RunInfo) -> str | None:
    """Said of a run that is due, and that no worker has taken up."""
    is_delayed = run.starts_at and run.starts_at > datetime.now(UTC)
    if run.served or is_delayed or run.status in (*ENDED, RunStatus.STUCK):
        return None
    since = " since it was retried" if run.retries else ""
    return f"No worker has served this run{since}. Start one that has {run.workflow} and the queue {run.queue}"
