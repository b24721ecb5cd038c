"""Real workers, with simulated slots and a simulated broker in place of Celery."""

import itertools
from collections import deque
from functools import partial
from random import Random

from ripstop.features import FEATURES
from ripstop.runtime.dispatch import Job
from ripstop.runtime.publish import journal_with_broker
from ripstop.runtime.relay import Relay
from ripstop.runtime.worker import Worker
from tests.simulator.scheduler import Process
from tests.simulator.storage import FaultyJournal


class _OrderedSet(dict):
    """A set of leases iterates by address, which no seed controls."""

    def add(self, item):
        self[item] = None

    def discard(self, item):
        self.pop(item, None)


class Node(Process):
    """A worker process. It is also the worker's Pool."""

    def __init__(self, sim, name):
        super().__init__(name)
        self._sim, self._jobs, self._busy, self._threads = sim, deque(), 0, itertools.count(1)
        self.slots, self.draining = sim.random.choice((2, 4)), False
        self.worker = worker = Worker(
            sim.registry,
            sim.settings,
            sim.cluster,
            FEATURES,
            queues=sim.registry.queues(),
            journal=sim.cluster.journal(),
            clock=lambda: sim.scheduler.now,
        )
        worker.name = name
        worker.attach(self)
        worker.sweeper.random = Random(sim.random.random())
        worker.heartbeat._leases = _OrderedSet()
        worker.heartbeat._apart = worker.journal  # renewals.py gives each try its own
        worker.heartbeat.close = lambda: None  # every worker shares the one connection
        self.renewal_failed = False
        sim.scheduler.spawn(self, "heartbeat", partial(self._repeat, worker.heartbeat.keep_leases))
        sim.scheduler.spawn(self, "deadlines", partial(self._repeat, worker.heartbeat.enforce_deadlines))
        sim.scheduler.spawn(self, "sweeper", self._sweep, after=sim.random.random())

    def free_slots(self):
        return self.slots - self._busy - len(self._jobs)

    def recall(self):
        recalled = [job for job in self._jobs if job.is_taken]
        for job in recalled:
            self._jobs.remove(job)
        return recalled

    def pause_messages(self, paused):
        """Messages go on arriving, which tests more races."""

    def discard_messages(self):
        """The network loses enough of them."""

    def idle(self):
        return self._busy == 0

    def deliver(self, job):
        self._jobs.append(job)
        if self._busy < self.slots:
            self._busy += 1
            self._sim.scheduler.spawn(self, f"slot{next(self._threads)}", self._work)

    def _work(self):
        while self._jobs:
            job = self._jobs.popleft()
            while job := self._successor_of(job):
                self._sim.seen["hand_over"] += 1
                self._sim.faults.pause()
        self._busy -= 1

    def _successor_of(self, job):
        report = self.worker.work(job)
        self._sim.world.note_reported()
        return report.successor

    def _repeat(self, turn):
        while True:
            turn()
            self._sim.scheduler.pause(self._sim.settings.lease / 8)

    def _sweep(self):
        while not self.draining:  # less often than a real sweeper, to spend the time on work
            self._sim.scheduler.pause(self.worker.sweeper.sweep() * self._sim.random.uniform(1, 25))


class Cluster:
    """The live workers. It is also their Broker, which loses, doubles and reorders messages."""

    def __init__(self, sim):
        self._sim, self._network, self._numbers = sim, Process("network"), itertools.count(1)
        self.nodes = []
        self.relay = Relay()  # nobody listens, so no model is asked to stream

    def journal(self):
        """A faulty journal that passes on its news by the engine's own code."""
        sim = self._sim
        return FaultyJournal(sim, journal_with_broker(sim.database, sim.settings, self, patient=True).tell)

    def add_node(self):
        self.nodes.append(Node(self._sim, f"w{next(self._numbers)}"))

    def replace(self, node, after):
        self.nodes.remove(node)
        self._sim.scheduler.kill(node)
        node.worker.advancer.cache.clear()
        node.worker._end_serving()  # a real crash would end the whole process
        self._sim.scheduler.spawn(self._network, "restart", self.add_node, after)

    def stop(self):
        for node in self.nodes:
            node.worker.stop()

    def publish(self, hints):
        sim = self._sim
        if sim.faults.strikes("broker_down"):
            return False
        for hint in hints:
            copies = 0 if sim.faults.strikes("lost_message") else 1 + sim.faults.strikes("doubled_message")
            for _ in range(copies):
                delay = sim.random.uniform(0, 4) if sim.faults.strikes("late_message") else 0
                sim.scheduler.spawn(self._network, "message", partial(self._arrive, hint), delay)
        return True

    def announce(self, bulletin):
        """Nobody listens: simulated people look at the journal."""

    def _arrive(self, hint):
        if self.nodes:
            self._sim.random.choice(self.nodes).deliver(Job(hint))
