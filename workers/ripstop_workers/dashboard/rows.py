"""Flower's table of tasks, indexed by run. Only Flower's event loop touches it.

Rows are written straight into the table. Events would pass through Flower's counters, and could not undo an ending.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from ripstop.journal.reads.outlines import RunOutline
from ripstop_workers import events
from ripstop_workers.dashboard.wording import Fields
from ripstop_workers.events import RunName


@dataclass(slots=True)
class Listed:
    """A run that has rows, and what is known of it."""

    name: RunName
    id: str  # of its own row
    rows: dict[str, str | None] = field(default_factory=dict)  # by id, with the key of a step
    unsure: dict[str, float] = field(default_factory=dict)  # rows that may change, with when an event last did so
    status: str | None = None
    outline: RunOutline | None = None  # as last read
    issued: int = 0  # steps whose rows have been read


class Rows:
    def __init__(self, state: Any) -> None:
        self.state, self.limit = state, state.tasks.limit or math.inf
        self._tasks: OrderedDict[str, Any] = state.tasks.data  # the next to be evicted comes first
        # Each of these is a queue of runs to look up in the journal.
        self.runs: OrderedDict[RunName, Listed] = OrderedDict()
        self.open: OrderedDict[RunName, None] = OrderedDict()
        self.changed: OrderedDict[RunName, None] = OrderedDict()
        for id, task in self._tasks.items():  # what --persistent has kept
            is_ours = events.run_of(id) or events.work_of(task.root_id, task.kwargs)
            if is_ours and (name := events.run_of(task.root_id)):
                run = self.listed(name)
                run.rows[id], run.unsure[id] = events.step_of(id), 0.0
                self.changed[name] = None

    def listed(self, name: RunName) -> Listed:
        """The caller gives it a row, since it is dropped along with its last."""
        if (run := self.runs.get(name)) is None:
            run = self.runs[name] = Listed(name, events.run_row_id(name.run, name.app))
        return run

    def get(self, id: str | None) -> Any:
        return self._tasks.get(id) if id else None

    def put(self, run: Listed, id: str, key: str | None, fields: Fields) -> None:
        if is_new := (task := self._tasks.get(id)) is None:
            run.rows[id] = key  # first, so that making room does not drop the run
            self.make_room(id)
            family = {"root_id": run.id, "parent_id": None if id == run.id else run.id}
            task = self._tasks[id] = self.state.Task(id, cluster_state=self.state, args="()", **family)
        self._tasks.move_to_end(id)
        if is_new or any(getattr(task, name) != value for name, value in fields.items()):
            vars(task).update(fields)
            self.state.search_engine.upsert(task)
            self.state._seen_types.add(task.name)
        if parent := self.get(task.parent_id):
            parent.children.add(task)
        if is_new and id == run.id:
            task.children.update(self._tasks[child] for child in run.rows if child != id)

    def make_room(self, id: str | None) -> None:
        """Evict as Flower would for this row, but with the index kept true."""
        if id not in self._tasks and len(self._tasks) >= self.limit:
            self.remove(next(iter(self._tasks)))

    def remove(self, id: str) -> None:
        if (task := self._tasks.pop(id, None)) is None:
            return
        self.state.search_engine.remove(id)
        if parent := self.get(task.parent_id):
            parent.children.discard(task)
        if (name := events.run_of(task.root_id)) and (run := self.runs.get(name)):
            run.rows.pop(id, None)
            run.unsure.pop(id, None)
            if not run.rows:
                for queue in (self.runs, self.open, self.changed):
                    queue.pop(name, None)
