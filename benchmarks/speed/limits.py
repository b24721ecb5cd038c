"""The workloads that ripstop runs alone, to show how it grows. Its steps are payments, unless those are left out."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, cast

from benchmarks.speed import flows, seeding
from benchmarks.speed.bench import Bench
from benchmarks.speed.comparisons import ROUND_TRIP
from benchmarks.speed.meters import connections, cpu_meter, measure, over_link, parts_of, timed, worker_mb
from benchmarks.speed.peers.ripstop_peer import PATIENCE, Ripstop, run_through
from benchmarks.speed.work import Load, Variant
from ripstop import App, Client

SCALING_WORKERS = (1, 4, 8)
_COUNTED: tuple[Variant, ...] = ("bare", "rate", "concurrency", "child")
_REQUESTS = 7
_IDLE = 0.05  # seconds of quiet before each timed request


def trips(bench: Bench) -> None:
    """The round trips of a step under a limit and of a child run. The bare step is what a child's own step costs."""
    deployment = bench.kept("ripstop", ROUND_TRIP)
    for variant in _COUNTED:
        with deployment.awake(variant):
            for _ in bench.rounds(3):
                bench.record(variant, over_link(deployment, Load(runs=1, steps=30, variant=variant)))


def long(bench: Bench) -> None:
    with bench.fresh("ripstop", workers=4) as deployment, deployment.awake(bench.variants[0]):
        for _ in bench.rounds(5):
            bench.record("short", measure(deployment, _load(bench, runs=1, steps=200)))
        bench.record("long", measure(deployment, _load(bench, runs=1, steps=bench.size(10_000))))


def journal(bench: Bench) -> None:
    load = _load(bench, runs=bench.size(300), steps=10)
    with _ripstop(bench) as empty, _ripstop(bench) as full:
        with full.awake():
            finished = full.client.start("chain", {"steps": 100, "pause": 0, "variant": load.variant})
            paused = full.client.start("paused")
            finished.result(PATIENCE)
            paused.wait(PATIENCE)
        with ThreadPoolExecutor() as threads:
            copy = partial(seeding.copy_run, full.database_url)
            list(threads.map(copy, (finished.id, paused.id), (bench.size(10_000), bench.size(100_000))))
        seeding.settle(full.database_url)
        for deployment in (full, empty):  # so that their memory shows whatever a worker reads as it starts
            deployment.renew_workers()
        # Neither is frozen between rounds, so that no background work is put off until a measurement.
        with full.awake(load.variant), empty.awake(load.variant):
            for _ in bench.rounds(3):
                bench.record("empty", measure(empty, load))
                bench.record("full", measure(full, load))


def latency(bench: Bench) -> None:
    deployment = cast(Ripstop, bench.kept("ripstop"))
    with deployment.awake(bench.variants[0]):
        for _ in bench.rounds(5):
            with cpu_meter(parts_of(deployment), steps=2 * _REQUESTS) as cpu:
                submits = [_submit_to_step(deployment.client, bench.variants[0]) for _ in range(_REQUESTS)]
                approvals = [_approval_to_step(deployment.client) for _ in range(_REQUESTS)]
            medians = {"submit_ms": statistics.median(submits), "approval_ms": statistics.median(approvals)}
            bench.record("ripstop", medians | cpu)


def soak(bench: Bench) -> None:
    """One worker, through ten batches of as many runs as it has slots."""
    load = _load(bench, runs=250, steps=bench.size(40))
    with _ripstop(bench, workers=1) as deployment, deployment.awake(bench.variants[0]), ThreadPoolExecutor(1) as thread:
        deployment.client = Client(f"{deployment.database_url}?application_name=client", deployment.redis.url)
        for _ in range(10):
            batch, most_connections, most_mb = thread.submit(measure, deployment, load), 0, 0.0
            while wait([batch], timeout=0.5).not_done:
                most_connections = max(most_connections, connections(deployment, "ripstop"))
                most_mb = max(most_mb, worker_mb(deployment))
            sample = batch.result()
            peaks = {"connections": most_connections, "peak_mb": max(most_mb, sample["worker_mb"])}
            bench.record("ripstop", sample | peaks)


def scaling(bench: Bench) -> None:
    """Slots are the limit here, not CPU. Each worker has the same share of runs, so the ideal time is constant."""
    for workers in SCALING_WORKERS:
        with bench.fresh("ripstop", workers, slots=8) as deployment, deployment.awake(bench.variants[0]):
            bench.record(str(workers), measure(deployment, _load(bench, runs=16 * workers, steps=4, pause=0.5)))


def embedded(bench: Bench) -> None:
    """No servers: a worker in this process, on a SQLite file."""
    with tempfile.TemporaryDirectory(prefix="ripstop-bench-") as folder:
        app = App(f"sqlite:///{folder}/journal.db", broker_url="")
        app.registry.include(flows.app.registry)
        with app.worker():
            run = partial(run_through, app.client())
            run(_load(bench, runs=4, steps=3))
            for _ in bench.rounds(3):
                bench.record("chain", timed(run, _load(bench, runs=1, steps=100), {}))
                bench.record("throughput", timed(run, _load(bench, runs=bench.size(50), steps=10), {}))


def _load(bench: Bench, runs: int, steps: int, pause: float = 0.0) -> Load:
    return Load(runs, steps, pause=pause, variant=bench.variants[0])


def _ripstop(bench: Bench, **options: Any) -> Ripstop:
    return cast(Ripstop, bench.fresh("ripstop", **options))


def _submit_to_step(client: Client, variant: Variant) -> float:
    time.sleep(_IDLE)
    began = time.time()
    first, _ = client.start(flows.chain, {"steps": 1, "pause": 0, "variant": variant}).result(PATIENCE)
    return 1000 * (first - began)


def _approval_to_step(client: Client) -> float:
    run = client.start(flows.paused)
    run.wait(PATIENCE)
    (approval,) = client.approvals(run.id)
    time.sleep(_IDLE)
    began = time.time()
    client.approve(approval.id, by="manager")
    return 1000 * (run.result(PATIENCE) - began)
