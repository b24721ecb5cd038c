"""The targets, and whether a run met them."""

import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from benchmarks.speed.backlog import URGENT
from benchmarks.speed.results import HEADLINES, Results

_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


Reading = Callable[[Results], list[float]]  # raises KeyError if a workload or peer that it needs was left out


@dataclass(frozen=True)
class Target:
    title: str
    bound: Literal["at least", "at most", "under"]
    limit: float
    unit: str
    read: Reading

    def met_by(self, values: list[float]) -> bool:
        return bool(_BOUNDS[self.bound](statistics.median(values), self.limit))


def _against(workload: str, variant: str, *peers: str) -> Reading:
    _, measure = HEADLINES[workload]
    return _ratios(workload, measure, variant, *peers)


def _ratios(workload: str, measure: str, label: str, *others: str) -> Reading:
    """One for each round, against the highest of `others`. The machine's speed drifts less within a round."""

    def read(results: Results) -> list[float]:
        highest = max(others, key=lambda other: results.median(workload, other, measure))
        pairs = zip(results.values(workload, label, measure), results.values(workload, highest, measure), strict=True)
        return [ours / theirs for ours, theirs in pairs]

    return read


def _trips(workload: str, label: str) -> Reading:
    return lambda results: [results.trips(workload, label)]


def _latency(measure: str) -> Reading:
    return lambda results: results.values("latency", "ripstop", measure)


def _peak(measure: str, workload: str = "soak") -> Reading:
    return lambda results: [max(results.values(workload, "ripstop", measure))]


def _slowing(results: Results) -> list[float]:
    return [results.median("long", "long", "ms_per_step") / results.median("long", "short", "ms_per_step")]


def _memory_growth(results: Results) -> list[float]:
    first, *_, last = results.values("soak", "ripstop", "worker_mb")
    return [last / first]


_BETTER = "a second, against the better of DBOS and LangGraph"
_FULL = "with 100,000 paused runs and 1,000,000 finished steps, against an empty journal"
TARGETS = (
    Target(f"Payments {_BETTER}", "at least", 1.5, "x", _against("throughput", "payment", "dbos", "langgraph")),
    Target("Time a payment in one run, against DBOS", "at most", 1.5, "x", _against("chain", "payment", "dbos")),
    Target("The same, 2 ms from PostgreSQL", "at most", 1.0, "x", _against("link", "payment", "dbos")),
    Target("Time for 500 parallel payments, against DBOS", "at most", 1.0, "x", _against("fan", "payment", "dbos")),
    Target("Round trips for a payment", "at most", 3, "", _trips("link", "payment")),
    Target("Round trips for a step under a rate limit", "at most", 3, "", _trips("trips", "rate")),
    Target("Round trips for a step under a concurrency limit", "at most", 3, "", _trips("trips", "concurrency")),
    Target("Round trips for a child run", "at most", 8, "", _trips("trips", "child")),
    Target(f"Bare steps {_BETTER}", "at least", 1.5, "x", _against("throughput", "bare", "dbos", "langgraph")),
    Target("Time a bare step in one run, against DBOS", "at most", 1.0, "x", _against("chain", "bare", "dbos")),
    Target("Time for 500 parallel bare steps, against DBOS", "at most", 1.0, "x", _against("fan", "bare", "dbos")),
    Target(
        "Time for 500 slow bare runs, against LangGraph", "at most", 0.9, "x", _against("slow", "bare", "langgraph")
    ),
    Target("Time a step at 10,000 steps, against 200", "at most", 1.3, "x", _slowing),
    Target(f"Steps a second {_FULL}", "at least", 0.9, "x", _ratios("journal", "steps_per_second", "full", "empty")),
    Target(f"Worker memory {_FULL}", "at most", 1.05, "x", _ratios("journal", "worker_mb", "full", "empty")),
    Target("Submit to first step, when idle", "at most", 20, " ms", _latency("submit_ms")),
    Target("Approval to next step, when idle", "at most", 20, " ms", _latency("approval_ms")),
    *(
        Target(
            f"Behind 20,000 queued runs: the longest wait of {what}", "under", 1000, " ms", _peak(f"{it}_ms", "backlog")
        )
        for it, what in URGENT.items()
    ),
    Target("A worker with 250 slots: peak memory before LiteLLM loads", "under", 120, " MB", _peak("peak_mb")),
    Target("The same worker: most database connections", "at most", 20, "", _peak("connections")),
    Target("The same worker: memory after 100,000 steps, against 10,000", "at most", 1.05, "x", _memory_growth),
)
