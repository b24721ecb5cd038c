"""Time and peak memory of `ripstop check-deploy` over waiting runs on PostgreSQL.

From the repository's root: python -m benchmarks.check_deploy [RUNS...]
"""

import json
import os
import subprocess
import sys
import time

import psycopg

from ripstop import App, Context
from tests.support.services import Postgres

app = App()


@app.step(effect="read")
def look_up(order: int, page: int) -> dict[str, str]:
    return {"order": str(order), "notes": "x" * 1000}


@app.step(approval=True)
def refund(order: int, amount: int) -> int:
    return amount


@app.workflow
async def ticket(ctx: Context, order: int) -> int:
    for page in range(4):
        await ctx.step(look_up, order, page)
    return await ctx.step(refund, order, 500)


def copy_run(url: str, numbers: range) -> None:
    """Copies the rows of the one real run under new ids. Each copy is read and replayed in full."""
    with psycopg.connect(url, autocommit=True) as connection:
        for table, column in (("ripstop_runs", "id"), ("ripstop_steps", "run_id")):
            connection.execute(
                f"""INSERT INTO {table} SELECT copy.* FROM generate_series(%s::int, %s::int) AS n, {table} AS real,
                    jsonb_populate_record(real, jsonb_build_object(
                        '{column}', 'ticket-' || n, 'approval_id', to_jsonb(real) ->> 'approval_id' || n)) AS copy
                    WHERE real.{column} = 'ticket-0'""",
                (numbers.start, numbers.stop - 1),
            )


# Linux counts the memory of the process that forked towards a child's peak, so a small one stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def measure(runs: int) -> None:
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "ripstop", "check-deploy", __file__, "--json"]
    began = time.monotonic()
    done = subprocess.run(command, capture_output=True, check=True)
    took, peak = time.monotonic() - began, int(done.stderr.split()[-1]) / 1024
    assert json.loads(done.stdout) == {"problems": [], "checked": runs}
    print(f"{runs:>7,} runs  {took:5.1f} s  {peak:4.0f} MiB peak RSS", flush=True)


def main(sizes: list[int]) -> None:
    with Postgres() as server:
        os.environ.update(RIPSTOP_DATABASE_URL=(url := server.new_database()), RIPSTOP_BROKER_URL="")
        with app.worker():
            assert app.client().start(ticket, {"order": 81}, id="ticket-0").wait(60) == "paused"
        made = 1
        for size in sorted(sizes):
            copy_run(url, range(made, made := size))
            measure(size)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [1_000, 10_000])
