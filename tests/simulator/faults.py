"""Decides when faults strike, and carries out those that befall a whole worker."""

from greenlet import getcurrent

from tests.simulator.cluster import Node
from tests.simulator.weather import Weather

STORM = 12.0  # simulated seconds, after which nothing more goes wrong


class Faults:
    def __init__(self, sim):
        self._sim, self._scheduler, self._random = sim, sim.scheduler, sim.random
        self.weather = Weather.draw(sim.random)
        self._chances = vars(self.weather)
        self._of_workers = [self.crash, self.drain, self.freeze, self.cut_off, self.slow_thread, self.eviction]
        self._of_workers += [self.time_jump, self.database_clock_jump]
        self._weights = [self._chances[fault.__name__] for fault in self._of_workers]
        self._any = sum(self._weights)
        self.skew = 0.0
        self.skewed_at = self.skipped_at = float("-inf")  # when the database's clock last jumped, and did so ahead

    def strikes(self, fault):
        if self._scheduler.now < STORM and self._random.random() < self._chances[fault]:
            self._count(fault)
            return True
        return False

    def pause(self, seconds=0.0, danger=1):
        """Let others run. A worker may meet a fault here, `danger` times as often as usual."""
        actor = getcurrent()
        node = actor.process
        exposed = isinstance(node, Node) and not node.dead and self._scheduler.now < STORM
        if actor.name.endswith(".sweeper"):  # it pauses so often that it would draw most faults to idle moments
            danger /= 5
        if exposed and self._random.random() < self._any * danger:
            (fault,) = self._random.choices(self._of_workers, self._weights)
            self._count(fault.__name__)
            fault(node)
        self._scheduler.pause(seconds)

    def is_cut_off(self):
        return self._scheduler.now < getcurrent().process.cut_off_until

    def reconnect(self):
        process = getcurrent().process
        pause = self._random.choice((0.005, 0.005, 0.05, 0.5) if isinstance(process, Node) else (0.005, 2.5))
        self._scheduler.pause(max(pause, process.cut_off_until - self._scheduler.now))

    def before_sending(self, in_flight):
        """The worst moment to go silent, for a little less or a little more than the engine allows for."""
        node = getcurrent().process
        if self.strikes("stall_before_sending"):
            seconds = (self._sim.settings.lease + in_flight) * self._random.uniform(0.4, 1.6)
            # It may be taken for dead, and be heard from again long before it sends.
            self.freeze(node, self._random.choice((seconds, self._leases(1, 1.3))))
            self._scheduler.pause(seconds + self._random.choice((0, 3)))

    def crash(self, node):
        self._sim.cluster.replace(node, after=self._leases(0, 1))

    def drain(self, node):
        """A deploy: the worker starts nothing more, and is killed a little later."""
        node.worker.begin_drain()
        node.draining = True
        self._scheduler.spawn(node, "deploy", lambda: self.crash(node), after=self._leases(0, 1))

    def freeze(self, node, seconds=None):
        node.frozen_until = self._scheduler.now + (seconds or self._leases(0.3, 3))
        node.stalled_until = max(node.stalled_until, node.frozen_until)

    def cut_off(self, node):
        """It loses the database, and its calls go on."""
        node.cut_off_until = self._scheduler.now + self._leases(0.3, 3)
        node.stalled_until = max(node.stalled_until, node.cut_off_until)

    def slow_thread(self, node):
        self._scheduler.pause(self._leases(0, 1))

    def eviction(self, node):
        node.worker.advancer.cache.clear()

    def time_jump(self, node):
        """Every clock moves on, as when the whole machine was suspended."""
        self._scheduler.now += self._leases(0.5, 2)
        for each in self._sim.cluster.nodes:
            each.stalled_until = max(each.stalled_until, self._scheduler.now)

    def database_clock_jump(self, node):
        self.skew += (jump := self._leases(-1, 2))
        self.skewed_at = self._scheduler.now
        if jump > 0:
            self.skipped_at = self._scheduler.now

    def _leases(self, least, most):
        return self._random.uniform(least, most) * self._sim.settings.lease

    def _count(self, fault):
        self._sim.seen[fault] += 1
        self._sim.note(f"FAULT {fault}")
