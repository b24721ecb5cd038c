"""The faults. Each strikes while a payment is in flight."""

import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from random import Random

from benchmarks.chaos.bank import Attempt, Diary
from benchmarks.chaos.fleet import Fleet
from tests.support.services import Postgres, Redis
from tests.support.waiting import wait_until


class Kind(StrEnum):
    KILL = "SIGKILL of a worker"
    FREEZE = "SIGSTOP of a worker, past its lease"
    FLUSH = "Redis flushed"
    REDIS_RESTART = "Redis restarted, empty"
    POSTGRES_RESTART = "PostgreSQL restarted"
    POSTGRES_CRASH = "PostgreSQL crashed (immediate mode)"


@dataclass(frozen=True)
class Fault:
    kind: Kind
    began: float
    ended: float
    in_flight: int  # payments under way on awake workers as it struck
    victim: int | None = None


def deal(shares: Mapping[Kind, int], count: int, random: Random) -> list[Kind]:
    """`count` faults in those proportions, in random order. Every kind comes up before any does twice."""
    pack = [kind for turn in range(max(shares.values())) for kind, share in shares.items() if turn < share]
    return random.sample([pack[index % len(pack)] for index in range(count)], count)


@dataclass
class Saboteur:
    fleet: Fleet
    postgres: Postgres
    redis: Redis
    diary: Diary
    lease: float
    random: Random

    def strike(self, kind: Kind) -> Fault:
        # Drawn first, so that a seed gives the same faults however the processes are scheduled.
        delay, pick, length = self.random.uniform(0, 0.15), self.random.random(), self.random.random()
        time.sleep(delay)
        in_flight: list[Attempt] = []
        with suppress(TimeoutError):
            in_flight = wait_until(self._in_flight, 30)
        busy = sorted({attempt.pid for attempt in in_flight} or self.fleet.awake())
        victim, began = busy[int(pick * len(busy))], time.time()
        match kind:
            case Kind.KILL:
                self.fleet.kill(victim)
            case Kind.FREEZE:
                self.fleet.freeze(victim, self.lease * (1.25 + length))
            case Kind.FLUSH:
                self.redis.flush()
            case Kind.REDIS_RESTART:
                self._take_down(self.redis, signal.SIGKILL, length)
            case Kind.POSTGRES_RESTART:
                self._take_down(self.postgres, signal.SIGINT, length)
            case Kind.POSTGRES_CRASH:
                self._take_down(self.postgres, signal.SIGQUIT, length)
        return Fault(kind, began, time.time(), len(in_flight), victim if kind in (Kind.KILL, Kind.FREEZE) else None)

    def _in_flight(self) -> list[Attempt]:
        awake = self.fleet.awake()
        return [attempt for attempt in self.diary.unfinished() if attempt.pid in awake]

    def _take_down(self, server: Postgres | Redis, how: signal.Signals, length: float) -> None:
        """Most outages are brief. One in ten outlasts the lease."""
        assert server.process is not None
        server.process.send_signal(how)
        server.process.wait(60)
        time.sleep(1.25 * self.lease if length > 0.9 else 0.2 * length)
        server.start()
