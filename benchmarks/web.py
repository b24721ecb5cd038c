"""How fast the inbox and the run list answer over HTTP, with many runs in PostgreSQL.

Real runs are copied in bulk, then spread over 30 days, 50 tenants and 10 roles.
From the repository's root: python -m benchmarks.web [RUNS]
"""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import httpx
import psycopg

from benchmarks.speed import seeding
from ripstop import App, Approval, Context
from ripstop.client.connection import Connection
from ripstop.journal import api_tokens
from ripstop.journal.search import indexing
from tests.support.processes import Processes
from tests.support.services import Postgres

TARGET_MS, REPEATS = 200, 15
SHARES = {"succeeded": 0.85, "paused": 0.1, "failed": 0.05}
_SPREAD = """
    UPDATE ripstop_runs SET tenant = 'tenant-' || abs(hashtext(id)) % 50, user_id = 'user-' || abs(hashtext(id)),
        created_at = created_at - abs(hashtext(id || 't')) % 2592000, began_at = began_at - 2592000 WHERE id LIKE '%-%';
    UPDATE ripstop_steps SET created_at = runs.created_at, role = 'role-' || abs(hashtext(run_id || 'r')) % 10
        FROM ripstop_runs runs WHERE runs.id = run_id AND approval_id IS NOT NULL;
    INSERT INTO ripstop_labels SELECT id, 'customer', 'customer-' || abs(hashtext(id)) % 20000 FROM ripstop_runs"""

EVERY_ROLE = [f"role-{number}" for number in range(10)]
BEARERS = {
    "all": (EVERY_ROLE, None),
    "one role": (["role-3"], None),
    "an idle role": (["auditor"], None),
    "one tenant": (EVERY_ROLE, "tenant-7"),
    "one role and tenant": (["role-3"], "tenant-7"),
}
DECIDERS = {f"{name}, deciding only": BEARERS[name] for name in ("all", "one role", "an idle role")}
PAGES = [
    *((bearer, path) for path in ("/api/runs", "/runs", "/runs?status=succeeded") for bearer in DECIDERS),
    *((bearer, path) for path in ("/api/approvals", "/") for bearer in BEARERS),
    *(("all", path) for path in ("/?role=role-3", "/?page=100", "/?q=paused-77", "/?q=nothing")),
    *(
        (bearer, path + query.replace("search=", search))
        for path, search in (("/api/runs", "search="), ("/runs", "q="))
        for bearer, query in (
            ("all", ""),
            ("all", "?status=failed"),
            ("all", "?status=stuck"),
            ("all", "?search=paused-77"),
            ("all", "?search=customer-77"),
            ("all", "?search=tick"),
            ("all", "?search=nothing"),
            ("all", "?status=succeeded&search=nothing"),
            ("one tenant", ""),
            ("one tenant", "?status=failed"),
            ("one tenant", "?search=nothing"),
        )
    ),
    ("all", "/api/runs?after=succeeded-1"),
]


def seed(database_url: str, runs: int) -> dict[str, str]:
    """Gives a token for each of BEARERS and DECIDERS."""
    app = App(database_url, "")

    summary = "Refund {amount} for order {order}"

    @app.step(approval=Approval(when=lambda amount: amount > 200, role="manager", editable=["amount"], summary=summary))
    def refund(order: str, amount: Decimal) -> str:
        if not amount:
            raise ValueError("nothing to refund")
        return f"Refunded {amount} for order {order}."

    @app.workflow
    async def ticket(ctx: Context, amount: Decimal) -> str:
        return await ctx.step(refund, "81", amount)

    with app.worker():
        for status, amount in zip(SHARES, (20, 500, 0), strict=True):
            assert app.client().start(ticket, {"amount": amount}, id=status).wait(60) == status
    for status, share in SHARES.items():
        seeding.copy_run(database_url, status, round(runs * share) - 1)
    with psycopg.connect(database_url) as database:
        database.execute(_SPREAD)
    journal = Connection(app.settings, None).journal
    sum(indexing.batches(journal))
    seeding.settle(database_url)
    deciding = {name: api_tokens.create(journal, name, *rights, scope="decide") for name, rights in DECIDERS.items()}
    return deciding | {name: api_tokens.create(journal, name, *rights) for name, rights in BEARERS.items()}


@contextmanager
def serving(database_url: str) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        server = processes.serve("--port", 0, env={"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_BROKER_URL": ""})
        (url, *_) = re.findall(r"http://127\.0\.0\.1:\d+", server.output())
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
            yield http


def log_in(http: httpx.Client, token: str) -> None:
    csrf = re.findall(r'name="csrf" value="(\w+)"', http.get("/login").text)[0]
    http.post("/login", data={"csrf": csrf, "token": token})


def milliseconds(http: httpx.Client, token: str, path: str) -> list[float]:
    """Of each request after a first one, which compiles queries and templates."""
    log_in(http, token)
    headers = {"Authorization": f"Bearer {token}"}
    times = []
    for _ in range(REPEATS + 1):
        began = time.perf_counter()
        http.get(path, headers=headers).raise_for_status()
        times.append((time.perf_counter() - began) * 1000)
    return times[1:]


def report(database_url: str, issued: dict[str, str]) -> bool:
    """Print a table, and give whether every median meets the target."""
    medians = []
    print("| Page | Token | Median ms | Slowest ms |\n|---|---|---|---|")
    with serving(database_url) as http:
        for bearer, path in PAGES:
            medians.append(statistics.median(times := milliseconds(http, issued[bearer], path)))
            print(f"| `{path}` | {bearer} | {medians[-1]:.0f} | {max(times):.0f} |", flush=True)
    return max(medians) < TARGET_MS


if __name__ == "__main__":
    with Postgres() as postgres:
        url = postgres.new_database()
        sys.exit(0 if report(url, seed(url, int(sys.argv[1]) if sys.argv[1:] else 100_000)) else 1)
