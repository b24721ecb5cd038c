"""One trial: phases of runs and faults, then the audit."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from benchmarks.chaos import audit
from benchmarks.chaos.bank import Attempt, Note, open_bank
from benchmarks.chaos.databases import Database, Setup
from benchmarks.chaos.faults import MOODS, OF_NETWORK, Fault, Kind, Saboteur, deal
from benchmarks.chaos.fleet import Fleet
from benchmarks.chaos.operator import Operator
from benchmarks.chaos.plans import Plan, Style, make_plans
from benchmarks.chaos.receiver import Receiver
from ripstop import Client, DatabaseUnavailable
from ripstop.client import RunInfo
from ripstop.kernel.states import ENDED, RunStatus
from tests.support.processes import Processes
from tests.support.services import Redis
from tests.support.waiting import wait_until

T = TypeVar("T")

# Seconds after a phase's last fault; a run that is still open then is hanging. Reconcile backs off for up to 300.
_TIME_TO_FINISH = 360
_SERVER_FAULTS = {Kind.FLUSH: 3, Kind.REDIS_RESTART: 3, Kind.POSTGRES_RESTART: 2, Kind.POSTGRES_CRASH: 2}


@dataclass(frozen=True)
class Phase:
    name: str
    styles: Sequence[Style]
    shares: Mapping[Kind, int]


_DIRECT = _CRASH, _FREEZE, _WEATHER = (
    # The bank deduplicates nothing.
    Phase("crash", ("reconciled", "blind"), {Kind.KILL: 10, **_SERVER_FAULTS}),
    # A frozen worker can pay after reconcile has found nothing, and only the receiver can stop that.
    Phase("freeze", ("honoured", "blind"), {Kind.FREEZE: 8, Kind.KILL: 2, **_SERVER_FAULTS}),
    # The bank deduplicates nothing, and nobody resolves anything.
    Phase("weather", ("reconciled",), dict.fromkeys([*MOODS, *OF_NETWORK], 3) | {Kind.KILL: 2}),
)
PHASES: dict[Setup, Sequence[Phase]] = {
    Setup.DIRECT: _DIRECT,
    Setup.PGBOUNCER: (replace(_CRASH, shares={**_CRASH.shares, Kind.POOLER_RESTART: 2}), _FREEZE, _WEATHER),
    # The bank deduplicates nothing.
    Setup.STANDBY: (Phase("failover", ("reconciled", "blind"), {Kind.FAILOVER: 2, Kind.KILL: 1}),),
}


def least_faults(setup: Setup) -> int:
    """So that every kind comes up."""
    return len(PHASES[setup]) * max(len(phase.shares) for phase in PHASES[setup])


@dataclass(frozen=True)
class Trial:
    setup: Setup
    runs: int
    faults: int
    seed: int
    hand_over: bool
    lease: float

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in Kind if any(kind in phase.shares for phase in PHASES[self.setup])]

    def share(self, total: int, phase: int) -> int:
        return len(range(phase, total, len(PHASES[self.setup])))


@dataclass(frozen=True)
class Outcome:
    faults: list[Fault]
    notes: list[Note]
    interrupted: set[Attempt]
    resolved: Counter[str]
    effects: int
    booked_late: list[float]
    violations: dict[str, list[str]]
    seconds: float


def conduct(trial: Trial, folder: Path) -> Outcome:
    """`folder` gets the ledger, the diary and the workers' logs."""
    began, random, phases = time.monotonic(), Random(trial.seed), PHASES[trial.setup]
    ledger, diary = open_bank(folder)
    plans = [
        make_plans(phase.name, trial.share(trial.runs, index), phase.styles, random)
        for index, phase in enumerate(phases)
    ]
    every_plan = [plan for some in plans for plan in some]
    with ExitStack() as stack:
        database, redis = Database(stack.enter_context(ExitStack()), trial.setup), stack.enter_context(Redis())
        client = Client(database.client_url, redis.url)
        receiver = stack.enter_context(Receiver(ledger, Random(trial.seed)))
        env = {
            "CHAOS_FOLDER": str(folder),
            "CHAOS_BANK_PORT": str(receiver.port),
            "RIPSTOP_DATABASE_URL": database.url,
            "RIPSTOP_BROKER_URL": redis.url,
            "RIPSTOP_LEASE": f"{trial.lease}s",
            "RIPSTOP_HAND_OVER": str(trial.hand_over),
        }
        fleet = Fleet(stack.enter_context(ExitStack()), stack.enter_context(Processes(folder)), env, trial.lease)
        saboteur = Saboteur(fleet, database, redis, receiver, diary, trial.lease, random)
        stack.callback(saboteur.rest)
        operator = Operator(client, ledger, fleet, every_plan)
        operating = stack.enter_context(ThreadPoolExecutor(1)).submit(operator.work)
        stack.callback(operator.leave.set)

        faults = saboteur.faults
        for index, phase in enumerate(phases):
            kinds = deal(phase.shares, trial.share(trial.faults, index), random)
            _run_phase(phase, plans[index], kinds, client, saboteur)
            with suppress(TimeoutError):
                wait_until(lambda: operating.done() or _patiently(partial(_all_ended, client)), _TIME_TO_FINISH)
            if operating.done():
                operating.result()
        wait_until(lambda: not any(fleet.may_still_act(fault.victim) for fault in faults if fault.victim), 60)
        receiver.wait_for_bookings()
        paid, runs = ledger.everything(), _patiently(partial(_all_runs, client))
        steps = [step for run in runs.values() if run.status not in ENDED for step in client.get(run.id).steps()]
        found = audit.violations(every_plan, paid, runs, steps) | {"Lost commits": fleet.lost_claims()}
        found |= audit.flaws(trial.kinds, faults, receiver.booked_late)
        for run in [run for run in runs.values() if run.status != RunStatus.SUCCEEDED][:10]:
            (folder / f"{run.id}.txt").write_text("\n".join(map(repr, [run, *client.get(run.id).steps()])))
    effects, seconds = sum(map(len, paid.values())), time.monotonic() - began
    return Outcome(
        faults, diary.notes(), diary.unfinished(), operator.done, effects, receiver.booked_late, found, seconds
    )


def _run_phase(phase: Phase, plans: list[Plan], kinds: list[Kind], client: Client, saboteur: Saboteur) -> None:
    """Each fault is preceded by its share of the runs, so that the work lasts as long as the faults do."""
    for index, kind in enumerate(kinds):
        saboteur.prepare(kind)
        for plan in plans[index * len(plans) // len(kinds) : (index + 1) * len(plans) // len(kinds)]:
            _patiently(partial(client.start, "payout", {"stages": plan.stages}, id=plan.run))
        saboteur.strike(kind)
        if (index + 1) % 20 == 0:
            print(f"Phase {phase.name}: {index + 1} of {len(kinds)} faults.", flush=True)
    saboteur.rest()


def _all_ended(client: Client) -> bool:
    return not client.runs([status for status in RunStatus if status not in ENDED], limit=1)


def _all_runs(client: Client) -> dict[str, RunInfo]:
    runs: dict[str, RunInfo] = {}
    while page := client.runs(after=next(reversed(runs), None), limit=1000):
        runs |= {run.id: run for run in page}
    return runs


def _patiently(call: Callable[[], T]) -> T:
    unavailable = retry_if_exception_type(DatabaseUnavailable)
    return Retrying(retry=unavailable, wait=wait_fixed(0.05), stop=stop_after_delay(30), reraise=True)(call)
