"""What one run of the benchmark found."""

import statistics
from dataclasses import dataclass

from benchmarks.speed.bench import Samples
from benchmarks.speed.deployment import Options

NAMES = {"ripstop": "ripstop", "dbos": "DBOS", "langgraph": "LangGraph", "celery": "Plain Celery"}

# The workloads that every engine runs: the title, and the measure that decides it.
HEADLINES = {
    "throughput": ("300 runs of 10 steps: steps a second", "steps_per_second"),
    "chain": ("One run of 100 steps: ms a step", "ms_per_step"),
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
        """The median, with the least and the most."""
        if label not in self.samples.get(workload, {}):
            return ""
        values = self.values(workload, label, measure)
        median = figure(statistics.median(values))
        return f"{median} ({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else median


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2f}"
