"""One seed: draws a deployment, its runs and its weather, plays them out, and checks every invariant."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import partial
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import getcurrent

from ripstop.settings import Settings
from tests.simulator import (  # noqa: F401
    agent_invariants,
    budget_invariants,
    child_invariants,
    control_invariants,
    invariants,
    payment_invariants,
    upkeep,
    workloads,
)
from tests.simulator.cluster import Cluster
from tests.simulator.databases import empty_database
from tests.simulator.faults import STORM, Faults
from tests.simulator.operators import follow_superseded, resume_parked
from tests.simulator.people import People
from tests.simulator.provider import Provider
from tests.simulator.receiver import Receiver
from tests.simulator.renewals import RenewalThread
from tests.simulator.scheduler import Scheduler
from tests.simulator.world import World
from tests.support import transitions

_EPOCH = 1_000_000.0
_TIME_LIMIT = STORM + 90
TRANSITIONS = transitions.allowed()
# A terminated run ends before the steps that it had under way.
_UNFINISHED = """SELECT 1 FROM ripstop_runs WHERE ended_at IS NULL
                 UNION ALL SELECT 1 FROM ripstop_steps WHERE seq IS NULL AND kind NOT IN ('patch', 'note') LIMIT 1"""


@dataclass(frozen=True)
class History:
    seed: int
    workflow: str | None
    on_postgres: bool
    trace: list[tuple[float, str, str]]
    violations: list[tuple[str, str]]
    seen: Counter  # how often each fault and each notable event occurred

    def __str__(self):
        lines = [f"{at:8.3f}  {actor:<16} {text}" for at, actor, text in self.trace]
        lines += [f"Seed {self.seed} breaks {name}: {text}" for name, text in self.violations]
        options = f"--first {self.seed} --seeds 1 --trace" + (f" --workflow {self.workflow}" if self.workflow else "")
        options += " --postgres" if self.on_postgres else ""
        return "\n".join([*lines, f"To see it again: python -m tests.simulator {options}"])


def simulate(seed, workflow=None, postgres=None):
    """Most runs are of one `workflow`, which the seed draws unless it is given. `postgres` is a database's URL."""
    return Simulation(seed, workflow, postgres).play()


class Simulation:
    def __init__(self, seed, workflow, postgres=None):
        self.seed, self.random, self._workflow = seed, Random(seed), workflow
        self.trace, self.violations, self.seen = [], [], Counter()
        self.registry = workloads.app.registry
        self.scheduler = Scheduler(self.random)
        self.database = empty_database(self, postgres)
        self.settings = Settings(
            self.database.url,
            broker_url=self.random.choice(("simulated", "simulated", None)),
            lease=2.0,
            in_flight=self.random.choice((0.5, 1.5, 3.0)),
            hand_over=self.random.random() < 0.6,
            cache_size=self.random.choice((30_000, 32_000_000, 32_000_000)),
        )
        self.faults, self.cluster, self.world = Faults(self), Cluster(self), World(self)
        self.receiver, self.provider, self.people = Receiver(self), Provider(self), People(self)
        self.stopped = set()  # runs that someone meant to stop
        self.parked = set()  # runs that someone is about to resume
        self.retried, self.superseded = False, set()
        self.limits = control_invariants.LimitWatch(self)
        self._all_ended = False

    def play(self):
        Receiver.current = self.receiver
        errors = _ErrorLog(self)
        logging.getLogger("ripstop").addHandler(errors)
        try:
            with (
                self.provider.in_place_of_litellm(),
                patch("secrets.token_hex", lambda size: self.random.randbytes(size).hex()),
                patch("ripstop.runtime.sweeper.time", SimpleNamespace(monotonic=lambda: self.scheduler.now)),
                patch("ripstop.runtime.feeder.time", SimpleNamespace(monotonic=lambda: self.scheduler.now)),
                patch("ripstop.runtime.isolation.time", SimpleNamespace(sleep=self.scheduler.pause)),
                patch("ripstop.runtime.heartbeat.threading", SimpleNamespace(Thread=partial(RenewalThread, self))),
            ):
                self._populate()
                self.scheduler.run(self._finished)
        finally:
            logging.getLogger("ripstop").removeHandler(errors)
            self.cluster.stop()
        if not self.violations:
            self.runs = self.database.rows("SELECT * FROM every_run")
            self.steps = self.database.rows("SELECT * FROM every_step")
            self.seen.update(f"step_{step.status}" for step in self.steps)
            self.seen.update(f"run_{invariants.ending_of(run)}" for run in self.runs)
            self._check(invariants.AT_THE_END)
        return History(self.seed, self._workflow, not self.database.is_sqlite, self.trace, self.violations, self.seen)

    def database_time(self):
        return _EPOCH + self.scheduler.now + self.faults.skew

    def committed(self):
        if self.retried:
            follow_superseded(self)
        with self.database.reading_together():
            self._check(invariants.AFTER_EACH_COMMIT)
            self.limits.look()
            self.people.notice()
            resume_parked(self)
            self._all_ended = not self.database.rows(_UNFINISHED)

    def note(self, text):
        self.trace.append((self.scheduler.now, getattr(getcurrent(), "name", ""), text))

    def moved(self, transition):
        self.seen[transition] += 1
        if transition not in TRANSITIONS:
            self.violate("every_transition_is_in_the_state_machine", transition)

    def violate(self, invariant, text):
        """Noted, not raised: the engine would take an exception for the step's own."""
        self.violations.append((invariant, text))

    def _populate(self):
        settings = {name: getattr(self.settings, name) for name in ("hand_over", "broker_url", "in_flight")}
        self.note(f"{settings}, {self.faults.weather}")
        for _ in range(self.random.randint(2, 3)):
            self.cluster.add_node()
        # Runs of one workflow come together, so that those that share a business key contend for it.
        names = workloads.names()
        drawn = self.random.choice(names)
        for number, name in enumerate([self._workflow or drawn] * 2 + self.random.sample(names, self.seed % 2)):
            self.seen[name] += 1
            self.people.start(name, f"{name}-{number}")
        upkeep.begin(self)

    def _finished(self):
        if self.violations or self.scheduler.now > _TIME_LIMIT:
            return True
        # A worker that wakes, or a request that arrives, after the last run has ended can still do harm.
        quiet = self._all_ended and not self.people.busy and all(node.idle() for node in self.cluster.nodes)
        return quiet and not self.receiver.awaits_requests()

    def _check(self, checks):
        for invariant in checks:
            for breach in invariant(self):
                self.violate(invariant.__name__, breach)


class _ErrorLog(logging.Handler):
    """A worker logs and survives its own bugs, and no simulated fault should make it do so."""

    def __init__(self, sim):
        super().__init__(logging.WARNING)
        self._sim = sim

    def emit(self, record):
        if record.name == "ripstop.failure":  # the workloads' own
            return
        if not any(fault in record.getMessage() for fault in ("went silent", "one worker after another stopped")):
            self._sim.violate("the_engine_logs_no_error", record.getMessage())
