"""One run of the benchmark: its deployments and its samples."""

import json
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from benchmarks.speed.deployment import Deployment, Options
from benchmarks.speed.meters import Sample
from benchmarks.speed.work import Variant
from tests.support.services import Postgres

# By name, so that a peer that is left out need not be installed.
ENGINES = {
    "ripstop": "benchmarks.speed.peers.ripstop_peer:Ripstop",
    "dbos": "benchmarks.speed.peers.dbos_peer:Dbos",
    "langgraph": "benchmarks.speed.peers.langgraph_peer:LangGraph",
    "celery": "benchmarks.speed.peers.celery_peer:PlainCelery",
}
# Those who take turns. ripstop takes two, on the same workers: one for each of these variants of its step.
VARIANTS: dict[str, Variant] = {"payment": "payment", "bare": "bare"}
PEERS = {**dict.fromkeys(VARIANTS, "ripstop"), **{name: name for name in ENGINES if name != "ripstop"}}

Samples = dict[str, dict[str, list[Sample]]]  # by workload, then by peer or variant


@dataclass
class Bench:
    postgres: Postgres
    stack: ExitStack
    peers: Sequence[str]
    repeats: int | None  # in place of each workload's usual number
    quick: bool
    overrides: Mapping[str, Options]
    workload: str = ""
    samples: Samples = field(default_factory=dict)
    options: dict[str, dict[str, Options]] = field(default_factory=dict)
    _kept: dict[str, Deployment] = field(default_factory=dict)

    @property
    def variants(self) -> list[Variant]:
        return [variant for peer, variant in VARIANTS.items() if peer in self.peers]

    def size(self, full: int) -> int:
        return max(full // 10, 2) if self.quick else full

    def rounds(self, usual: int) -> range:
        return range(self.repeats or (1 if self.quick else usual))

    def fresh(self, engine: str, workers: int = 2, round_trip: float = 0.0, **options: Any) -> Deployment:
        """A deployment for the caller to enter, at the engine's best setting for the current workload."""
        kind: type[Deployment] = pkgutil.resolve_name(ENGINES[engine])
        best = {**kind.defaults, **kind.by_workload.get(self.workload, {})}
        chosen = self.options.setdefault(self.workload, {})[engine] = best | {
            **self.overrides.get(engine, {}),
            **options,
        }
        return kind(self.postgres, workers, chosen, round_trip)

    def kept(self, engine: str, round_trip: float = 0.0) -> Deployment:
        """Two workers that stay for every workload that wants the same options."""
        deployment = self.fresh(engine, round_trip=round_trip)
        if (key := json.dumps([engine, round_trip, deployment.options], sort_keys=True)) not in self._kept:
            self._kept[key] = self.stack.enter_context(deployment)
        return self._kept[key]

    def record(self, label: str, sample: Sample) -> None:
        self.samples.setdefault(self.workload, {}).setdefault(label, []).append(sample)
        figures = " ".join(f"{name}={value:.4g}" for name, value in sample.items())
        print(f"{self.workload} {label}: {figures}", flush=True)
