"""Celery's monitoring events, made by hand: a row in Flower for each step, and one for its run.

Names hold no ids, since Flower turns them into Prometheus labels. Nothing here holds a payload.
"""

import time
import uuid
from functools import lru_cache
from typing import Any

from celery.utils.time import utcoffset

from ripstop.base.app_names import DEFAULT_APP
from ripstop.kernel.states import ENDED, NEEDS_PERSON, RunStatus
from ripstop.redaction import redact
from ripstop.runtime.dispatch import Bulletin, Hint, Report

Event = dict[str, Any]

_RUN_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_OID, "ripstop.run")
_LONGEST_REASON = 200

# Flower shows an unknown type as a state of that name, and lets any such state replace another.
_RUN_EVENT_TYPES: dict[str, str] = {
    **dict.fromkeys(NEEDS_PERSON, "task-waiting"),
    **dict.fromkeys(ENDED, "task-failed"),
    RunStatus.SUCCEEDED: "task-succeeded",
    RunStatus.QUEUED: "task-sent",
    RunStatus.SLEEPING: "task-sleeping",
}


@lru_cache(maxsize=1024)
def run_row_id(run: str, app: str | None = None) -> str:
    return str(uuid.uuid5(_RUN_NAMESPACE, ascii(run) + _named(app).get("app", "")))


def _named(app: str | None) -> dict[str, str]:
    """One Flower shows all the apps of a broker, whose runs may have the same ids."""
    return {"app": app} if app and app != DEFAULT_APP else {}


def event(type: str, hostname: str, **fields: Any) -> Event:
    now = time.time()
    return {"type": type, "hostname": hostname, "timestamp": now, "utcoffset": _utc_offset(now // 60), **fields}


@lru_cache(maxsize=1)
def _utc_offset(minute: float) -> float:
    return float(utcoffset())


def job_began(hostname: str, task_id: str, hint: Hint, app: str | None) -> tuple[Event, Event]:
    started = event("task-started", hostname, uuid=task_id)
    row = run_row_id(hint.run, app)
    received = started | {
        "type": "task-received",
        "name": f"{'advance' if hint.step is None else hint.kind} {hint.name}",
        "args": "()",
        "kwargs": repr(_named(app) | {"run": hint.run} | ({} if hint.step is None else {"step": hint.step})),
        "root_id": row,
        "parent_id": row,
    }
    return received, started


def job_ended(hostname: str, task_id: str, report: Report, runtime: float) -> Event:
    if report.failed:
        return event("task-failed", hostname, uuid=task_id, result=report.outcome, exception=report.outcome)
    return event("task-succeeded", hostname, uuid=task_id, result=report.outcome, runtime=runtime)


def run_changed(hostname: str, bulletin: Bulletin, app: str | None) -> Event:
    """The run's whole row, since Flower may have missed every earlier event. It is dated by its last change."""
    type = _RUN_EVENT_TYPES.get(bulletin.status, "task-running")
    words = (
        f"{bulletin.status}: {redact(bulletin.reason)[:_LONGEST_REASON]}" if bulletin.reason else f"{bulletin.status}"
    )
    row, about = run_row_id(bulletin.run, app), _named(app) | {"run": bulletin.run}
    fields = {"name": f"run {bulletin.workflow}", "args": "()", "kwargs": repr(about), "root_id": row}
    if type == "task-sent":  # Flower keeps the fields of a late event, so this one must not describe the state
        return event(type, hostname, uuid=row, received=time.time(), **fields)
    exception = words if type == "task-failed" else None
    return event(type, hostname, uuid=row, received=time.time(), result=words, exception=exception, **fields)
