"""Takes the broker's events into Flower's rows. They are quick but may be lost, so each has its run looked up."""

import logging
import threading
import time
from typing import Any, NamedTuple

from celery.events import EventReceiver
from celery.utils.functional import LRUCache
from flower.events import Events

from ripstop.redaction import redact
from ripstop_workers import events
from ripstop_workers.dashboard import wording
from ripstop_workers.dashboard.rows import Listed, Rows
from ripstop_workers.dashboard.wording import Fields
from ripstop_workers.events import Event, RunName

log = logging.getLogger("ripstop.flower")

_RECONNECT_AFTER = 1.0
_MOST_JOBS = 20_000  # whose end has not been heard
_STATE = "state", "result", "worker", "started", "succeeded", "failed", "runtime", "timestamp"


class _Job(NamedTuple):
    """One Celery task. A step has one row however many tasks it takes, as a task that Celery retries has."""

    task: Any
    run: RunName
    key: str | None
    before: Fields  # its row, to be put back if the task turns out to have made no attempt

    @property
    def row(self) -> str:
        return str(self.task.uuid) if self.key is None else events.step_row_id(self.run, self.key)


class Listener(Events):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.rows = Rows(self.state)
        self.is_cut_off = False
        self._jobs = LRUCache(_MOST_JOBS)
        self._stopping = threading.Event()

    def run(self) -> None:
        """Flower's version backs off for up to half a minute, in which healthy workers look offline."""
        while not self._stopping.is_set():
            try:
                with self.capp.connection() as connection:
                    connection.ensure_connection(max_retries=0)
                    receiver = EventReceiver(connection, handlers={"*": self.on_event}, app=self.capp)
                    receiver.connect_max_retries = 0
                    receiver.on_iteration = self._on_listening
                    for _ in receiver.consume(wakeup=True):
                        if self._stopping.is_set():
                            return
            except Exception as error:
                if not self.is_cut_off:
                    log.warning("Cannot hear the broker: %s", redact(str(error)))
                self.is_cut_off = True
                self._stopping.wait(_RECONNECT_AFTER)

    def _on_listening(self) -> None:
        if self.is_cut_off:
            log.warning("The broker is back.")
        self.is_cut_off = False

    def stop(self) -> None:
        self._stopping.set()
        super().stop()

    def on_event(self, event: Event) -> None:
        self.io_loop.add_callback(self.hear, event)

    def hear(self, event: Event) -> None:
        if event["type"] == events.RUN_CHANGED:
            self._hear_of_run(event)
        elif not event["type"].startswith("task-"):
            self.state.event(event)
        elif job := self._job_of(event):
            self._hear_of_job(job, event)
        elif "result" in event and (name := events.run_of(event.get("root_id"))):  # its beginning was missed
            self._count(event, self.state.Task(event["uuid"]))
            if name in self.rows.runs:
                self.rows.changed[name] = None
        else:  # a task of the user's own Celery app
            self.rows.make_room(event["uuid"])
            self.state.event(event)

    def retire_silent_workers(self) -> None:
        """Flower would go on showing the last heartbeat of a worker that was killed."""
        for name, worker in self.state.workers.items():
            if worker.heartbeats and not worker.alive and worker.active is not None:
                worker.active = None
                self.state.metrics.worker_online.labels(name).set(0)
                self.state.metrics.worker_number_of_currently_executing_tasks.labels(name).set(0)

    def _hear_of_run(self, event: Event) -> None:
        run, now = self.rows.listed(RunName(event["app"], event["run"])), event["timestamp"]
        run.status = event["status"]
        fields = wording.of_status(event["workflow"], event["status"], event["reason"]) | {"timestamp": now}
        self._change(run, run.id, None, fields, first={"received": now, "kwargs": events.about(*run.name)})

    def _job_of(self, event: Event) -> _Job | None:
        id = event["uuid"]
        if event["type"] == "task-received" and (work := events.work_of(event.get("root_id"), event.get("kwargs"))):
            self._jobs[id] = _Job(self.state.Task(id, name=event["name"]), *work, {})
        job: _Job | None = self._jobs.data.get(id)
        if event["type"] not in ("task-received", "task-started"):
            self._jobs.data.pop(id, None)
        return job

    def _hear_of_job(self, job: _Job, event: Event) -> None:
        task, type, now = job.task, event["type"], event["timestamp"]
        task.event(type.removeprefix("task-"), now)
        worker = self._count(event, task)
        if type == "task-received":
            return
        id, outcome = job.row, str(event.get("result") or "").strip("'")  # the user's own worker sends a repr
        row = self.rows.get(id)
        fields = {name: getattr(task, name) for name in _STATE}
        fields |= {"worker": worker, "result": outcome or None, "runtime": event.get("runtime"), "timestamp": now}
        if outcome == "failed":  # that worker's task succeeds whatever became of the step
            fields["state"] = "FAILURE"
        if type == "task-started":
            job.before.update({name: getattr(row, name) for name in _STATE} if row else {})
        elif job.key is not None and type != "task-failed" and outcome not in ("succeeded", "failed"):
            if not row or (row.state, row.started) != ("STARTED", task.started):
                return
            if not (fields := job.before):
                self.rows.remove(id)
                return
        first = {"name": task.name, "received": task.received, "kwargs": events.about(*job.run, step=job.key)}
        self._change(self.rows.listed(job.run), id, job.key, fields, first)

    def _change(self, run: Listed, id: str, key: str | None, fields: Fields, first: Fields) -> None:
        self.rows.put(run, id, key, fields if id in run.rows else first | fields)
        run.unsure[id] = time.monotonic()
        self.rows.changed[run.name] = None

    def _count(self, event: Event, task: Any) -> Any:
        """As Flower does for each event of a task. Gives the worker."""
        self.state.counter[event["hostname"]][event["type"]] += 1
        self.state.metrics.observe_task(event["hostname"], event, task)
        return self.state.get_or_create_worker(event["hostname"])[0]
