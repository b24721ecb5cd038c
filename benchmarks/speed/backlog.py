"""How long urgent work waits while the workers are busy with a backlog of runs."""

import time
from typing import cast

from benchmarks.speed import flows
from benchmarks.speed.bench import Bench
from benchmarks.speed.meters import cpu_meter, parts_of, query
from benchmarks.speed.peers.ripstop_peer import PATIENCE, Ripstop
from ripstop import Client, Run

URGENT = {
    "timer": "a due timer",
    "approval": "an approved step",
    "priority": "a high-priority run",
    "tenant": "another tenant's run",
}
_QUEUED = 25_000  # so that 20,000 are left at the end
_SLEEP = 0.5


def backlog(bench: Bench) -> None:
    inputs = {"steps": 10, "pause": 0, "variant": bench.variants[0]}
    with cast(Ripstop, bench.fresh("ripstop")) as deployment:
        client, quiet = deployment.client, Client(deployment.database_url, deployment.redis.url, tenant="quiet")
        with deployment.awake(bench.variants[0]):
            waiting = [(client.start(flows.napper, {"seconds": _SLEEP}), _paused(client)) for _ in bench.rounds(7)]
        for _ in range(bench.size(_QUEUED)):
            client.start(flows.chain, inputs)
        with deployment.thawed():
            for napper, paused in waiting:
                with cpu_meter(parts_of(deployment), steps=1) as cpu:
                    waits = {
                        "timer": _late_by(napper),
                        "approval": _after_approval(client, paused),
                        "priority": _after_start(client, inputs, priority="high"),
                        "tenant": _after_start(quiet, inputs),
                    }
                ((queued,),) = query(deployment.database_url, "SELECT count(*) FROM ripstop_runs WHERE applied < 0")
                sample = {f"{name}_ms": 1000 * seconds for name, seconds in waits.items()}
                bench.record("ripstop", sample | {"queued": queued, "noise_cores": cpu["noise_cores"]})


def _paused(client: Client) -> Run[float]:
    run = client.start(flows.paused)
    run.wait(PATIENCE)
    return run


def _late_by(napper: Run[float]) -> float:
    napper.signal("sleep")
    ran_at = napper.result(PATIENCE)
    (timer,) = (step for step in napper.steps() if step.kind == "timer")
    return ran_at - timer.created_at.timestamp() - _SLEEP


def _after_approval(client: Client, paused: Run[float]) -> float:
    (approval,), began = client.approvals(paused.id), time.time()
    client.approve(approval.id, by="manager")
    return paused.result(PATIENCE) - began


def _after_start(client: Client, inputs: dict[str, object], priority: str = "normal") -> float:
    began = time.time()
    first, _ = client.start(flows.chain, inputs, priority=priority).result(PATIENCE)
    return first - began
