"""Timers that are all due in the same second, on PostgreSQL, Redis and two worker processes.

Each timer is in a run of its own, which then adds its number to a file. The runs sleep for a day; once all are
asleep, their due times are moved into one second. From the repository's root: python -m benchmarks.timers [TIMERS]
"""

import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psycopg

from ripstop import App, Client, Context

app = App()


@app.step
def ring(path: str, number: int) -> None:
    with Path(path).open("a") as file:
        file.write(f"{number}\n")


@app.workflow
async def alarm(ctx: Context, path: str, number: int) -> None:
    await ctx.sleep("1d")
    await ctx.step(ring, path, number)


@dataclass(frozen=True)
class Measured:
    """Times are seconds from the start of the second in which the timers were due."""

    rung: list[int]
    first_fired: float
    last_fired: float
    last_ended: float


def measure(timers: int, database_url: str, broker_url: str, folder: Path) -> Measured:
    from tests.support.processes import Processes  # workers load this file too, from anywhere

    rung, client = folder / "rung", Client(database_url, broker_url)
    env = {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_BROKER_URL": broker_url}
    with Processes(folder) as processes, psycopg.connect(database_url, autocommit=True) as database:

        def wait_for_all(status: str) -> None:
            deadline = time.monotonic() + 50 + timers / 10
            while database.execute("SELECT count(*) FROM ripstop_runs WHERE status = %s", [status]).fetchall() != [
                (timers,)
            ]:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Not every run is {status}.")
                time.sleep(0.25)

        for _ in range(2):
            processes.worker(__file__, env=env, ready=False)
        for number in range(timers):
            client.start("alarm", {"path": str(rung), "number": number})
        wait_for_all("sleeping")
        due = time.time() + 1
        database.execute("UPDATE ripstop_steps SET due_at = %s + random() WHERE kind = 'timer'", [due])
        wait_for_all("succeeded")
        (times,) = database.execute(
            """SELECT min(settled_at), max(settled_at), (SELECT max(ended_at) FROM ripstop_runs)
               FROM ripstop_steps WHERE kind = 'timer'"""
        )
    return Measured(sorted(map(int, rung.read_text().split())), *(at - due for at in times))


def main(timers: int) -> int:
    from tests.support.services import Postgres, Redis

    with Postgres(durable=True) as postgres, Redis() as redis, tempfile.TemporaryDirectory() as folder:
        measured = measure(timers, postgres.new_database(), redis.url, Path(folder))
    each_once = measured.rung == list(range(timers))
    print(f"{timers:,} timers, {len(measured.rung):,} rang, {'each once' if each_once else 'NOT each once'}")
    print(f"first fired after {measured.first_fired:.2f} s, last after {measured.last_fired:.1f} s")
    print(f"last run ended after {measured.last_ended:.1f} s; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(not each_once)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
