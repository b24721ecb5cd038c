import logging

import pytest

from ripstop.features import FEATURES
from ripstop.journal.db.timeouts import Connection
from ripstop.journal.records import Hint
from ripstop.runtime.dispatch import Job
from ripstop.runtime.worker import Worker
from ripstop.testing.inline_worker import JobQueue


class ByHand:
    """A real worker whose jobs the test runs, one at a time."""

    def __init__(self, app):
        self.app, self.queue = app, JobQueue()
        self.worker = Worker(app.registry, app.settings, self.queue, FEATURES, queues=["default"])
        self.worker.attach(self.queue)
        self.journal, self.client = self.worker.journal, app.client()

    def start(self, workflow, inputs=None, tenant=None, **options):
        """Gives the run, and its first job."""
        run = self.app.client(tenant=tenant).start(workflow, inputs, **options)
        return run, Job(Hint(run.id, None, "workflow", workflow.name, "default"))

    def work(self, *jobs):
        """These jobs, and all that they lead to."""
        self.queue.jobs.extend(jobs)
        while self.queue.jobs:
            job = self.queue.jobs.popleft()
            while job:
                job = self.worker.work(job).successor


@pytest.fixture
def by_hand(caplog):
    """Makes a worker for an app. A batch that fails is retried alone, which only its warning shows."""
    made = []
    yield lambda app: made.append(ByHand(app)) or made[-1]
    for each in made:
        each.worker.stop()
    own = [it for it in caplog.get_records("call") if it.name != "ripstop.failure"]  # some runs fail on purpose
    assert [it.getMessage() for it in own if it.levelno >= logging.WARNING] == []


@pytest.fixture
def trips(monkeypatch):
    """Gives the round trips to PostgreSQL that a function takes. The driver waits once for each."""
    wait, count = Connection.wait, [0]

    def counted(self, *arguments, **options):
        count[0] += 1
        return wait(self, *arguments, **options)

    def measure(work, *arguments):
        before = count[0]
        work(*arguments)
        return count[0] - before

    monkeypatch.setattr(Connection, "wait", counted)
    # These look at the journal once a second, however many steps there are.
    monkeypatch.setattr("ripstop.journal.lost_commits._LOOK_EVERY", float("inf"))
    monkeypatch.setattr("ripstop.journal.db.servers.LOOK_EVERY", float("inf"))
    monkeypatch.setattr("ripstop.journal.encryption.required_keys.RELIST_EVERY", 1e6)
    return measure
