"""Celery's monitoring events, made by hand, and the ids of Flower's rows.

Names hold no ids, since Flower turns them into Prometheus labels. Nothing here holds a payload.
"""

import ast
import time
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from celery.utils.time import utcoffset

from ripstop.base.app_names import DEFAULT_APP
from ripstop.redaction import redact
from ripstop.runtime.dispatch import Bulletin, Hint, Report

Event = dict[str, Any]

RUN_CHANGED = "run-changed"  # not a task's event, which Celery would file under a worker and count
_LONGEST_REASON = 200


class RunName(NamedTuple):
    """One Flower shows all the apps of a broker, whose runs may have the same ids."""

    app: str
    run: str


@lru_cache(maxsize=1024)
def run_row_id(run: str, app: str | None = None) -> str:
    """It can be read back, so that a Flower which lacks the row knows what to look up."""
    return f"run:{app or DEFAULT_APP}:{_escaped(run)}"


def step_row_id(name: RunName, key: str) -> str:
    return f"{run_row_id(name.run, name.app)}:{_escaped(key)}"


@lru_cache(maxsize=1024)
def run_of(row_id: str | None) -> RunName | None:
    """The run that a row of a run or a step is about. None for any other id."""
    parts = _parts(row_id or "")
    return RunName(parts[1], parts[2]) if len(parts) in (3, 4) and parts[0] == "run" else None


def step_of(row_id: str) -> str | None:
    return next(iter(_parts(row_id)[3:]), None)


def _escaped(text: str) -> str:
    """With ~ for %, so that a link works whether or not a proxy decodes it."""
    return quote(text, safe="", errors="replace").replace("~", "%7E").replace("%", "~")


def _parts(row_id: str) -> list[str]:
    parts = [unquote(part.replace("~", "%")) for part in row_id.split(":")]
    return [] if any("\0" in part for part in parts) else parts


def about(app: str | None, run: str, **more: object) -> str:
    """A row's keyword arguments. Flower searches a dict literal by its pairs."""
    fields = {"app": None if app == DEFAULT_APP else app, "run": run, **more}
    return repr({name: value for name, value in fields.items() if value is not None})


def work_of(root_id: str | None, kwargs: str | None) -> tuple[RunName, str | None] | None:
    """The run and step of one of ripstop's tasks. A task that a step sends to the user's own app has that root too."""
    if (name := run_of(root_id)) is None:
        return None
    try:
        key = ast.literal_eval(kwargs or "").get("step")
    except (AttributeError, SyntaxError, TypeError, ValueError):
        return None
    return (name, key) if kwargs == about(*name, step=key) else None


def hostname_of(worker: str) -> str:
    return f"ripstop@{worker}"


def job_name(hint: Hint) -> str:
    return f"{'advance' if hint.step is None else hint.kind} {hint.name}"


def event(type: str, hostname: str, **fields: Any) -> Event:
    now = time.time()
    return {"type": type, "hostname": hostname, "timestamp": now, "utcoffset": _utc_offset(now // 60), **fields}


@lru_cache(maxsize=1)
def _utc_offset(minute: float) -> float:
    return float(utcoffset())


def job_began(hostname: str, task_id: str, hint: Hint, app: str | None) -> tuple[Event, Event]:
    started = event("task-started", hostname, uuid=task_id)
    received = started | {
        "type": "task-received",
        "name": job_name(hint),
        "args": "()",
        "kwargs": about(app, hint.run, step=hint.step),
        "root_id": run_row_id(hint.run, app),
    }
    return received, started


def job_ended(hostname: str, task_id: str, row: str, report: Report, runtime: float) -> Event:
    fields = {"uuid": task_id, "root_id": row, "result": report.outcome}
    if report.failed:
        return event("task-failed", hostname, **fields, exception=report.outcome)
    return event("task-succeeded", hostname, **fields, runtime=runtime)


def run_changed(bulletin: Bulletin, app: str | None) -> Event:
    """Any process may send it, so it names no worker."""
    reason = bulletin.reason and redact(bulletin.reason)[:_LONGEST_REASON]
    return event(RUN_CHANGED, "", app=app or DEFAULT_APP, **bulletin._replace(reason=reason)._asdict())
