"""The one Celery task. Jobs from the broker, from the sweeper and from a hand-over all run through it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from celery.app.trace import build_tracer

from ripstop.runtime.dispatch import Job, Report
from ripstop_workers import events
from ripstop_workers.brokers import CeleryBroker
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.messages import TASK_NAME, new_task_id


@dataclass(slots=True)
class _Call:
    """The task's argument. Celery and its plug-ins print arguments and results, and these two hold payloads."""

    job: Job = field(repr=False)
    report: Report = field(default=Report("internal error", failed=True), repr=False)


class Runner:
    """Runs jobs through Celery's tracer, and tells Flower."""

    def __init__(self, app: CeleryApp, hostname: str, work: Callable[[Job], Report], broker: CeleryBroker) -> None:
        def body(call: _Call) -> str:
            call.report = work(call.job)
            return call.report.outcome

        task = app.task(body, name=TASK_NAME, shared=False, lazy=False, typing=False)
        task.backend = app.backend  # else each thread makes its own
        self._trace = build_tracer(TASK_NAME, task, hostname=hostname, app=app)
        self._hostname, self._app_name = hostname, broker.settings.app_name
        self._emit = broker.emit
        self.processed = 0

    def run(self, job: Job | None, task_id: str | None = None) -> None:
        """Run `job`, then each successor that is handed over, every one as a task of its own."""
        while job is not None:
            task_id = task_id or new_task_id()
            self._emit(events.job_began(self._hostname, task_id, job.hint, self._app_name))
            call, began = _Call(job), monotonic()
            row = events.run_row_id(job.hint.run, self._app_name)
            # Without `headers`, Celery would search the request for some, which takes a third of its time.
            request = {"id": task_id, "root_id": row, "hostname": self._hostname, "headers": {}}
            self._trace(task_id, (call,), {}, request)
            self._emit([events.job_ended(self._hostname, task_id, row, call.report, monotonic() - began)])
            self.processed += 1
            job, task_id = call.report.successor, None


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops Celery's line for each success of this task. The journal is the record of steps."""
    return record.levelno > logging.INFO or getattr(record, "data", {}).get("name") != TASK_NAME


logging.getLogger("celery.app.trace").addFilter(_is_worth_logging)
