"""The targets, and whether a run met them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from benchmarks.speed.results import HEADLINES, Results

_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    title: str
    bound: Literal["at least", "at most", "under"]
    limit: float
    unit: str
    read: Callable[[Results], float]  # raises KeyError if a workload or peer that it needs was left out

    def met_by(self, value: float) -> bool:
        return bool(_BOUNDS[self.bound](value, self.limit))


def _against(workload: str, *peers: str) -> Callable[[Results], float]:
    _, measure = HEADLINES[workload]
    return _ratio(workload, measure, "ripstop", *peers)


def _ratio(workload: str, measure: str, label: str, *others: str) -> Callable[[Results], float]:
    def read(results: Results) -> float:
        highest = max(results.median(workload, other, measure) for other in others)
        return results.median(workload, label, measure) / highest

    return read


def _latency(measure: str) -> Callable[[Results], float]:
    return lambda results: results.median("latency", "ripstop", measure)


def _peak(measure: str) -> Callable[[Results], float]:
    return lambda results: max(results.values("soak", "ripstop", measure))


def _memory_growth(results: Results) -> float:
    first, *_, last = results.values("soak", "ripstop", "worker_mb")
    return last / first


_FULL = "with 100,000 paused runs and 1,000,000 finished steps, against an empty journal"
TARGETS = (
    Target(
        "Steps a second, against the better of DBOS and LangGraph",
        "at least",
        1.5,
        "x",
        _against("throughput", "dbos", "langgraph"),
    ),
    Target("Time a step in one run, against DBOS", "at most", 1.0, "x", _against("chain", "dbos")),
    Target("Time for 500 parallel steps, against DBOS", "at most", 1.0, "x", _against("fan", "dbos")),
    Target("Time for 500 slow runs, against LangGraph", "at most", 0.9, "x", _against("slow", "langgraph")),
    Target(
        "Time a step at 10,000 steps, against 200", "at most", 1.3, "x", _ratio("long", "ms_per_step", "long", "short")
    ),
    Target(f"Steps a second {_FULL}", "at least", 0.9, "x", _ratio("journal", "steps_per_second", "full", "empty")),
    Target(f"Worker memory {_FULL}", "at most", 1.05, "x", _ratio("journal", "worker_mb", "full", "empty")),
    Target("Submit to first step, when idle", "at most", 20, " ms", _latency("submit_ms")),
    Target("Approval to next step, when idle", "at most", 20, " ms", _latency("approval_ms")),
    Target("A worker with 250 slots: peak memory before LiteLLM loads", "under", 120, " MB", _peak("peak_mb")),
    Target("The same worker: most database connections", "at most", 20, "", _peak("connections")),
    Target("The same worker: memory after 100,000 steps, against 10,000", "at most", 1.05, "x", _memory_growth),
)
