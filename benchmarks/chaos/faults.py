"""The faults. Each strikes while a payment is in flight."""

import signal
import time
from collections.abc import Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from random import Random

from benchmarks.chaos.bank import Attempt, Diary
from benchmarks.chaos.databases import Database
from benchmarks.chaos.fleet import Fleet, Links
from benchmarks.chaos.receiver import Mood, Receiver
from tests.support.services import Redis, Server
from tests.support.waiting import wait_until


class Kind(StrEnum):
    KILL = "SIGKILL of a worker"
    FREEZE = "SIGSTOP of a worker, past its lease"
    FLUSH = "Redis flushed"
    REDIS_RESTART = "Redis restarted, empty"
    POSTGRES_RESTART = "PostgreSQL restarted"
    POSTGRES_CRASH = "PostgreSQL crashed (immediate mode)"
    POOLER_RESTART = "PgBouncer killed and restarted"
    FAILOVER = "The primary crashed, and its synchronous standby was promoted"
    LATE = "The bank books late"
    GARBAGE = "The bank answers garbage"
    DOWN = "The bank is down"
    SLOW_LINK = "A worker's links are slow"
    BLACK_HOLE = "A worker's links are a black hole, past its lease"
    SILENCE = "One connection to PostgreSQL is silent, past the lease"


MOODS: dict[Kind, Mood] = {Kind.LATE: "late", Kind.GARBAGE: "garbage", Kind.DOWN: "down"}
OF_NETWORK = Kind.SLOW_LINK, Kind.BLACK_HOLE, Kind.SILENCE


@dataclass(frozen=True)
class Fault:
    kind: Kind
    began: float
    ended: float
    in_flight: int  # payments under way on awake workers as it struck
    victim: int | None = None
    met: int | None = None  # the bank's requests or the link's packets that met it; others need nothing to meet them

    @property
    def happened(self) -> bool:
        return self.met != 0


def deal(shares: Mapping[Kind, int], count: int, random: Random) -> list[Kind]:
    """`count` faults in those proportions, in random order. Every kind comes up before any does twice."""
    pack = [kind for turn in range(max(shares.values())) for kind, share in shares.items() if turn < share]
    return random.sample([pack[index % len(pack)] for index in range(count)], count)


@dataclass
class Saboteur:
    """A fault of the bank and one of the network go on in the background, so they overlap with each other and kills."""

    fleet: Fleet
    database: Database
    redis: Redis
    receiver: Receiver
    diary: Diary
    lease: float
    random: Random
    faults: list[Fault] = field(default_factory=list)
    _lasting: dict[str, Future[None]] = field(default_factory=dict)
    _background: Executor = field(default_factory=ThreadPoolExecutor)

    def prepare(self, kind: Kind) -> None:
        """Wait until a fault of this kind can strike."""
        if earlier := self._lasting.pop(_target(kind), None):
            earlier.result()
        self.fleet.wait_for_spare()

    def rest(self) -> None:
        """Wait until the bank and the network are well again."""
        while self._lasting:
            self._lasting.popitem()[1].result()

    def strike(self, kind: Kind) -> None:
        # Drawn first, so that a seed gives the same faults however the processes are scheduled.
        delay, pick, length = self.random.uniform(0, 0.15), self.random.random(), self.random.random()
        random = Random(self.random.random())
        time.sleep(delay)
        in_flight: list[Attempt] = []
        with suppress(TimeoutError):
            in_flight = wait_until(self._in_flight, 30)
        busy = sorted({attempt.pid for attempt in in_flight} or self.fleet.awake())
        victim, began = busy[int(pick * len(busy))], time.time()
        past_the_lease = self.lease * (1.25 + length)

        def inflict() -> None:
            met = None
            match kind:
                case Kind.KILL:
                    self.fleet.kill(victim)
                case Kind.FREEZE:
                    self.fleet.freeze(victim, past_the_lease)
                case Kind.FLUSH:
                    self.redis.flush()
                case Kind.REDIS_RESTART:
                    self._take_down(self.redis, signal.SIGKILL, length)
                case Kind.POSTGRES_RESTART:
                    self._take_down(self.database.primary, signal.SIGINT, length)
                case Kind.POSTGRES_CRASH:
                    self._take_down(self.database.primary, signal.SIGQUIT, length)
                case Kind.POOLER_RESTART:
                    self._take_down(self.database.pooler, signal.SIGKILL, length)
                case Kind.FAILOVER:
                    earlier = sum(fault.kind == kind for fault in self.faults)
                    self.database.fail_over(self.fleet.processes, vouches=earlier % 2 == 0)
                case Kind.LATE | Kind.GARBAGE | Kind.DOWN:
                    met = self._upset_bank(MOODS[kind], 0.5 + 2.5 * length)
                case _:
                    run = next((attempt.run for attempt in in_flight if attempt.pid == victim), "")
                    met = _spoil(kind, self.fleet.links[victim], past_the_lease, run, random)
            struck = victim if kind in (Kind.KILL, Kind.FREEZE, *OF_NETWORK) else None
            self.faults.append(Fault(kind, began, time.time(), len(in_flight), struck, met))

        if _target(kind) == "process":
            inflict()
        else:
            self._lasting[_target(kind)] = self._background.submit(inflict)

    def _upset_bank(self, mood: Mood, seconds: float) -> int:
        before, self.receiver.mood = self.receiver.mistreated.count(mood), mood
        time.sleep(seconds)
        self.receiver.mood = "well"
        return self.receiver.mistreated.count(mood) - before

    def _in_flight(self) -> list[Attempt]:
        awake = self.fleet.awake()
        return [attempt for attempt in self.diary.unfinished() if attempt.pid in awake]

    def _take_down(self, server: Server, how: signal.Signals, length: float) -> None:
        """Most outages are brief. One in ten outlasts the lease."""
        assert server.process is not None
        server.process.send_signal(how)
        server.process.wait(60)
        time.sleep(1.25 * self.lease if length > 0.9 else 0.2 * length)
        server.start()


def _target(kind: Kind) -> str:
    return "bank" if kind in MOODS else "network" if kind in OF_NETWORK else "process"


def _spoil(kind: Kind, links: Links, seconds: float, run: str, random: Random) -> int:
    """Gives the packets to or from PostgreSQL that met the fault. What a silence held arrives late, or is lost."""
    database = links.database

    def met() -> int:
        return database.delayed + database.held()

    before = met()
    if kind == Kind.SLOW_LINK:
        database.round_trip = links.broker.round_trip = random.uniform(0.02, 0.1)
    elif kind == Kind.BLACK_HOLE:
        for link in links:
            link.black_hole()
    else:  # at whatever comes next, at a statement about a payment in flight, or with a transaction's locks held
        database.silence_next(random.choice([b"", run.encode(), b"COMMIT"]))
    with suppress(TimeoutError):
        wait_until(lambda: met() > before, seconds)
        time.sleep(seconds)
    reset = random.random() < 0.5
    for link in links:
        link.heal(reset)
    return met() - before
