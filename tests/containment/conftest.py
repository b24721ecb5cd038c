import re

import pytest

from ripstop import Client
from ripstop.journal.db.transactions import Transaction, statement
from tests.containment import harmful
from tests.support.waiting import wait_until


class Fleet:
    """Worker processes, which are started again as a supervisor would."""

    def __init__(self, processes):
        self._processes, self.workers, self.deaths, self.options = processes, [], [], ()

    def start(self, count=1):
        self.workers += [self._new() for _ in range(count)]
        for worker in self.workers:
            wait_until(lambda worker=worker: "ready" in worker.output() or not worker.alive(), 60)

    def stop(self):
        while self.workers:
            self.workers.pop().terminate()

    def until(self, condition, timeout=120):
        def look():
            for n, worker in enumerate(self.workers):
                if not worker.alive():
                    self.deaths.append(worker)
                    self.workers[n] = self._new()
            return condition()

        return wait_until(look, timeout)

    def harms(self):
        """The process of each call of harmful code."""
        return re.findall(r"harm (\d+)", "".join(each.output() for each in self._processes.started))

    def _new(self):
        return self._processes.worker(harmful.__file__, "--concurrency", 8, *self.options, ready=False)


@pytest.fixture
def connect(request, monkeypatch):
    """Gives a client. Workers share its journal and, with PostgreSQL, a Redis."""

    def connect(url):
        monkeypatch.setenv("RIPSTOP_DATABASE_URL", url)
        monkeypatch.setenv("RIPSTOP_LEASE", "2s")
        monkeypatch.setenv("RIPSTOP_DRAIN", "1s")
        if url.startswith("postgres"):
            monkeypatch.setenv("RIPSTOP_BROKER_URL", request.getfixturevalue("redis_url"))
        return Client()

    return connect


@pytest.fixture
def client(connect, postgres_url):
    return connect(postgres_url)


@pytest.fixture
def either(connect, database_url):
    """A client on each database."""
    return connect(database_url)


@pytest.fixture
def fleet(processes):
    return Fleet(processes)


def sql(run, text):
    """The rows of a query, on the run's journal."""
    if text.startswith("SELECT"):
        return statement(Transaction.all)(run._journal, dict, text)
    return statement(lambda tx: tx.cursor.execute(text))(run._journal)


def is_at_rest(run):
    """Whether it is stuck, and workers have seen all that has happened to it."""
    (row,) = sql(run, f"SELECT status, due_at FROM ripstop_runs WHERE id = '{run.id}'")
    return row == {"status": "stuck", "due_at": None}
