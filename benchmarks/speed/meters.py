"""What one load cost: time, CPU, database work and memory."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import psutil
import psycopg

from benchmarks.speed.deployment import Deployment
from benchmarks.speed.work import Load, Stamps

Sample = dict[str, float]
Parts = dict[str, list[int]]  # the ids of each part's processes
MB = 1024 * 1024
_WIND_DOWN, _IDLE_FOR = 0.2, 2.0  # seconds

# Unlike the statistics views, which lag, these two move at each commit.
_DATABASE_WORK = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_insert_lsn() - '0/0'"
_TABLES = """SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
             WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"""


def measure(deployment: Deployment, load: Load) -> Sample:
    """Run a load on workers that are awake."""
    steps = load.runs * load.steps
    commits, wal = query(deployment.postgres.url, _DATABASE_WORK)[0]
    sample = timed(deployment.run, load, parts_of(deployment))
    commits_after, wal_after = query(deployment.postgres.url, _DATABASE_WORK)[0]
    return sample | {
        "commits_per_step": (commits_after - commits) / steps,
        "wal_bytes_per_step": float(wal_after - wal) / steps,
        "worker_mb": worker_mb(deployment),
    }


def over_link(deployment: Deployment, load: Load) -> Sample:
    """Run one chain on workers that are awake, and count their trips between its first step and its last."""
    assert deployment.link
    idle_rate = _idle_trips(deployment)
    with cpu_meter(parts_of(deployment), load.steps) as cpu:
        ((first, last),) = deployment.run(load)
    trips = deployment.link.trips(first, last) - idle_rate * (last - first)
    return {
        "ms_per_step": 1000 * (last - first) / (load.steps - 1),
        "trips_per_step": trips / (load.steps - 1),
        "idle_trips_per_second": idle_rate,
        "link_ms": deployment.link.added_ms(),
        **cpu,
    }


@cache
def _idle_trips(deployment: Deployment) -> float:
    """The trips a second of workers that are awake and have nothing to do."""
    assert deployment.link
    time.sleep(_WIND_DOWN)
    began = time.time()
    time.sleep(_IDLE_FOR)
    return deployment.link.trips(began, began + _IDLE_FOR) / _IDLE_FOR


def timed(run: Callable[[Load], list[Stamps]], load: Load, parts: Parts) -> Sample:
    steps = load.runs * load.steps
    with cpu_meter(parts, steps) as cpu:
        began = time.time()
        stamps = run(load)
    if len(stamps) != load.runs:
        raise RuntimeError(f"{len(stamps)} of {load.runs} runs came back.")
    seconds, (first, last) = max(last for _, last in stamps) - began, stamps[0]
    return {
        "seconds": seconds,
        "steps_per_second": steps / seconds,
        "ms_per_step": 1000 * (last - first) / max(load.steps - 1, 1),
        **cpu,
    }


@contextmanager
def cpu_meter(parts: Parts, steps: int) -> Iterator[Sample]:
    """Fills the sample on leaving. CPU that neither `parts` nor this process used is noise."""
    sample: Sample = {}
    before, began = _cpu_seconds(parts), time.monotonic()
    yield sample
    used = {part: seconds - before[part] for part, seconds in _cpu_seconds(parts).items()}
    noise = used.pop("machine") - sum(used.values())
    sample |= {f"cpu_ms_{part}": 1000 * seconds / steps for part, seconds in used.items()}
    sample["noise_cores"] = max(noise, 0) / (time.monotonic() - began)


def parts_of(deployment: Deployment) -> Parts:
    servers = {"postgres": deployment.postgres.process, "redis": deployment.redis.process}
    workers = [worker.pid for worker in deployment.workers]
    link = {"link": [deployment.link.process.pid]} if deployment.link else {}
    return {"workers": workers, **link, **{name: [process.pid] for name, process in servers.items() if process}}


def worker_mb(deployment: Deployment) -> float:
    """The resident memory of the largest worker, with its children."""
    return max(_total([worker.pid], lambda process: process.memory_info().rss) for worker in deployment.workers) / MB


def connections(deployment: Deployment, application: str) -> int:
    sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s"
    return int(query(deployment.database_url, sql, [application])[0][0])


def stored_bytes(deployment: Deployment) -> int:
    """The size of every row in the engine's database, without indexes."""
    sizes = [
        f"(SELECT coalesce(sum(pg_column_size(each.*)), 0) FROM {table} AS each)"
        for (table,) in query(deployment.database_url, _TABLES)
    ]
    return int(query(deployment.database_url, f"SELECT {' + '.join(sizes)}")[0][0])


def query(url: str, sql: str, parameters: list[Any] | None = None) -> list[tuple[Any, ...]]:
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(sql, parameters).fetchall()


def _cpu_seconds(parts: Parts) -> Sample:
    used = {part: _total(pids, lambda process: sum(process.cpu_times()[:4])) for part, pids in parts.items()}
    machine = psutil.cpu_times()
    busy = machine.user + machine.nice + machine.system + getattr(machine, "steal", 0)
    return used | {"client": time.process_time(), "machine": busy}


def _total(pids: Iterable[int], read: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for parent in map(psutil.Process, pids):
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += read(process)
    return total
