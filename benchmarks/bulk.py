"""Time and peak memory of `ripstop retry` over failed runs, on both databases and with no worker up.

From the repository's root: python -m benchmarks.bulk [--dry-run] [RUNS]
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time

from ripstop import App, Context
from tests.support.copies import copy_run
from tests.support.services import Postgres

shop = App()

# Linux counts the memory of the process that forked towards a child's peak, so a small one stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
"""


@shop.step(effect="once")
def pay() -> None: ...


@shop.step(effect="idempotent", retries=0)
def ship() -> None:
    raise KeyError("iban")


@shop.workflow
async def order(ctx: Context) -> None:
    await ctx.step(pay)
    await ctx.step(ship)


def fill(url: str, runs: int) -> None:
    """Copies the rows of one real run under new ids."""
    app = App(url, "")
    app.registry.include(shop.registry)
    with app.worker():
        assert app.client().start(order, id="order-0").wait(60) == "failed"
    copy_run(app.client()._connection.journal, "order-0", runs - 1)


def measure(url: str, runs: int, dry_run: bool) -> None:
    fill(url, runs)
    retry = [sys.executable, "-m", "ripstop", "retry", "--status", "failed", "--json", "--dry-run" if dry_run else "-y"]
    env, began = os.environ | {"RIPSTOP_DATABASE_URL": url, "RIPSTOP_BROKER_URL": ""}, time.monotonic()
    done = subprocess.run([sys.executable, "-c", MEASURE, *retry], capture_output=True, check=True, env=env)
    took, (cpu, peak) = time.monotonic() - began, map(float, done.stderr.split()[-2:])
    assert json.loads(done.stdout)["count" if dry_run else "done"] == runs
    figures = f"{took:5.1f} s  {cpu:5.1f} s of CPU  {peak / 1024:4.0f} MiB peak RSS"
    print(f"{url.partition(':')[0]:<10} {runs:>7,} runs  {figures}", flush=True)


def main(arguments: list[str]) -> None:
    logging.disable()
    runs = next((int(each) for each in arguments if each.isdecimal()), 1000)
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        for url in (f"sqlite:///{folder}/journal.db", server.new_database()):
            measure(url, runs, "--dry-run" in arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
