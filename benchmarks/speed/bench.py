"""One run of the benchmark: its deployments and its samples."""

import json
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from benchmarks.speed.deployment import Deployment, Options
from benchmarks.speed.meters import Sample
from tests.support.services import Postgres

# By name, so that a peer that is left out need not be installed.
PEERS = {
    "ripstop": "benchmarks.speed.peers.ripstop_peer:Ripstop",
    "dbos": "benchmarks.speed.peers.dbos_peer:Dbos",
    "langgraph": "benchmarks.speed.peers.langgraph_peer:LangGraph",
    "celery": "benchmarks.speed.peers.celery_peer:PlainCelery",
}

Samples = dict[str, dict[str, list[Sample]]]  # by workload, then by peer or variant


@dataclass
class Bench:
    postgres: Postgres
    stack: ExitStack
    peers: Sequence[str]
    repeats: int
    quick: bool
    overrides: Mapping[str, Options]
    workload: str = ""
    samples: Samples = field(default_factory=dict)
    options: dict[str, dict[str, Options]] = field(default_factory=dict)
    _kept: dict[str, Deployment] = field(default_factory=dict)

    def size(self, full: int) -> int:
        return max(full // 10, 2) if self.quick else full

    def rounds(self, most: int | None = None) -> range:
        return range(min(self.repeats, most or self.repeats))

    def fresh(self, peer: str, workers: int = 2, **options: Any) -> Deployment:
        """A deployment for the caller to enter, at the peer's best setting for the current workload."""
        kind: type[Deployment] = pkgutil.resolve_name(PEERS[peer])
        chosen = {**kind.defaults, **kind.by_workload.get(self.workload, {}), **self.overrides.get(peer, {}), **options}
        self.options.setdefault(self.workload, {})[peer] = chosen
        return kind(self.postgres, workers, chosen)

    def kept(self, peer: str) -> Deployment:
        """Two workers that stay for every workload that wants the same options."""
        deployment = self.fresh(peer)
        if (key := json.dumps([peer, deployment.options], sort_keys=True)) not in self._kept:
            self._kept[key] = self.stack.enter_context(deployment)
        return self._kept[key]

    def record(self, label: str, sample: Sample) -> None:
        self.samples.setdefault(self.workload, {}).setdefault(label, []).append(sample)
        figures = " ".join(f"{name}={value:.4g}" for name, value in sample.items())
        print(f"{self.workload} {label}: {figures}", flush=True)
