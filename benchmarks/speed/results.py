"""What one run of the benchmark found."""

import statistics
from dataclasses import dataclass

from benchmarks.speed.bench import Samples
from benchmarks.speed.deployment import Options

NAMES = {
    "payment": "ripstop, payment",
    "bare": "ripstop, bare",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
    "celery": "Plain Celery",
}

# The workloads in which the engines take turns: the title, and the measure that decides it.
HEADLINES = {
    "throughput": ("300 runs of 10 steps: steps a second", "steps_per_second"),
    "chain": ("One run of 100 steps: ms a step", "ms_per_step"),
    "link": ("The same, 2 ms from PostgreSQL: ms a step", "ms_per_step"),
    "fan": ("500 parallel steps and a join: seconds", "seconds"),
    "slow": ("500 runs of four 0.5 s steps: seconds", "seconds"),
}


@dataclass(frozen=True)
class Results:
    machine: str
    seconds: float
    options: dict[str, dict[str, Options]]
    samples: Samples

    def values(self, workload: str, label: str, measure: str) -> list[float]:
        """Raises KeyError for what was not measured."""
        return [sample[measure] for sample in self.samples[workload][label]]

    def median(self, workload: str, label: str, measure: str) -> float:
        return statistics.median(self.values(workload, label, measure))

    def spread(self, workload: str, label: str, measure: str) -> str:
        """Empty for what was not measured."""
        if label not in self.samples.get(workload, {}):
            return ""
        return spread(self.values(workload, label, measure))

    def trips(self, workload: str, label: str) -> float:
        """To a tenth, since the idle traffic that was taken off is an estimate. A child's are without its step's."""
        own_step = self.median(workload, "bare", "trips_per_step") if label == "child" else 0
        return round(self.median(workload, label, "trips_per_step") - own_step, 1)


def spread(values: list[float], unit: str = "") -> str:
    """The median, with the least and the most."""
    median = figure(statistics.median(values)) + unit
    return f"{median} ({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else median


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2f}"
