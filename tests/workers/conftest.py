"""The Celery layer under a scripted runtime, so that a test decides what each job does."""

import threading
import uuid

import pytest
from celery import current_task

from ripstop.runtime.dispatch import Report
from ripstop.settings import Settings
from ripstop_workers import connect
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.node import Node


class ScriptedRuntime:
    def __init__(self, script):
        self.name = f"scripted-{uuid.uuid4().hex[:6]}"
        self.script = script or (lambda job: None)
        self.begun = []  # (step, Celery's task id, thread)

    def work(self, job):
        self.begun.append((job.hint.step, current_task.request.id, threading.get_ident()))
        return self.script(job) or Report("succeeded")

    def steps(self):
        return [step for step, _, _ in self.begun]

    def start(self, pool):
        self.pool = pool

    def begin_drain(self):
        pass

    def stop(self):
        pass


@pytest.fixture(params=["embedded", "redis"])
def settings(request, tmp_path):
    broker_url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    return Settings(f"sqlite:///{tmp_path / 'journal.db'}", broker_url)


@pytest.fixture
def start_worker(settings):
    nodes = []

    def start(script=None, concurrency=2, queues=("default",)):
        runtime = ScriptedRuntime(script)
        nodes.append(node := Node(runtime, connect(settings), concurrency, queues, on_end=lambda fault: None))
        node.start()
        return runtime

    yield start
    for node in nodes:
        node.stop(0)


@pytest.fixture
def monitor(settings):
    """Celery's own picture of the cluster, built from events as Flower builds it."""
    app = CeleryApp(settings)
    state, listening = app.events.State(), threading.Event()
    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": state.event})
        rounds = iter([listening.clear])  # it has subscribed once it has been round its loop
        receiver.on_iteration = lambda: next(rounds, listening.set)()
        thread = threading.Thread(target=lambda: list(receiver.consume(safety_interval=0.02)), daemon=True)
        thread.start()
        assert listening.wait(10)
        yield state
        receiver.should_stop = True
        thread.join()
