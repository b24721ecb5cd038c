"""How fast a search and the overview answer, with many runs in SQLite and in PostgreSQL.

Three real runs are copied in bulk over 30 days. Each copy has its own order, key, user, labels and prompt.
From the repository's root: python -m benchmarks.search [RUNS] [--words N] [--only sqlite|postgresql]
"""

import argparse
import logging
import random
import statistics
import string
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import accumulate
from typing import Any

import psutil

from ripstop import App, Client, Context
from ripstop.features import SCHEMA
from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.search import finding, indexing
from ripstop.journal.tables import RunRow
from tests.support.services import Postgres

TARGET_MS, REPEATS, PAGE = 200, 7, 50
BEHIND = indexing.BATCH - 1  # as many runs as an idle worker leaves out of the index
_ORDER, _FIRST_ORDER = "9999999", 1_000_000  # the first is replaced in each copy
_FILL = ("template", "run", "number", "prompt", "who", "customer", "campaign")
_FRESH = {
    "id": "run",
    "run_id": "run",
    "user_id": "who",
    "created_at": "at",
    "inputs": f"replace(replace(inputs, '{_ORDER}', number), 'PROMPT', prompt)",
    **{column: f"replace({column}, '{_ORDER}', number)" for column in ("error", "business_key")},
}
SEARCHES: dict[str, dict[str, Any]] = {
    "An order's number": {"search": "1004711"},
    "A business key": {"search": "refund:1004711"},
    "Words of a prompt": {"search": "order 1004711"},
    "Part of a label": {"search": "ÜLLER-4711"},
    "A user": {"user": "user-4711@example.com"},
    "A word of every run": {"search": "refund"},
    "A label of the oldest tenth": {"search": "spring"},
    "A word of every run, among the failed": {"search": "refund", "status": "failed"},
    "No hit": {"search": "nowhere"},
    "No hit, among the succeeded": {"search": "nowhere", "status": "succeeded"},
}


def seed(url: str, runs: int, words: int) -> Client:
    app = App(url, "")

    @app.step(key="refund:{order}")
    def refund(order: int, amount: int) -> str:
        return "refunded"

    @app.workflow
    async def ticket(ctx: Context, order: dict[str, int], text: str) -> str:
        if order["amount"] < 0:
            raise ValueError(f"Order {order['id']} has no IBAN.")
        with suppress(Exception):  # the second template is refused the first one's key
            await ctx.step(refund, order["id"], order["amount"])
        return "done"

    client = app.client()
    with app.worker():
        for id, amount in (("paid", 20), ("refused", 30), ("failed", -1)):
            inputs = {"order": {"id": int(_ORDER), "amount": amount}, "text": f"Refund order {_ORDER}. PROMPT"}
            client.start(ticket, inputs, id=id).wait(60)
    with client._connection.journal.database.connection() as connection:
        _copy(client._connection.journal, connection, runs - 3, words)
    return client


def _copies(count: int, words: int) -> Iterator[tuple[Any, ...]]:
    draw, now = random.Random(0), time.time()
    vocabulary = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(20_000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
    for n in range(count):
        template = "failed" if n % 20 == 0 else "refused" if n % 20 == 1 else "paid"
        prompt = " ".join(draw.choices(vocabulary, cum_weights=zipf, k=words))
        about = f"user-{n % 30_000}@example.com", f"Müller-{n % 20_000}", "spring" if n < count / 10 else "summer"
        at = now - (count - n) / count * 30 * 86400
        yield template, f"ticket-{draw.randbytes(8).hex()}", str(_FIRST_ORDER + n), prompt, *about, at


def _copy(journal: Journal, connection: Any, count: int, words: int) -> None:
    connection.execute(f"CREATE TEMPORARY TABLE fill ({' text, '.join(_FILL)} text, at float8)")
    if journal.database.is_sqlite:
        connection.execute("BEGIN")
        connection.executemany(f"INSERT INTO fill VALUES ({'?, ' * len(_FILL)} ?)", _copies(count, words))
        connection.commit()
    else:
        with connection.cursor().copy("COPY fill FROM STDIN") as copy:
            for row in _copies(count, words):
                copy.write_row(row)
    with journal.database.however_long(connection):
        for table, owner in (("ripstop_runs", "id"), ("ripstop_steps", "run_id")):
            columns = SCHEMA.tables[table].columns.keys()
            connection.execute(
                f"""INSERT INTO {table} ({", ".join(columns)}) SELECT {", ".join(_FRESH.get(it, it) for it in columns)}
                    FROM fill JOIN {table} ON {owner} = template ORDER BY at"""
            )
        for label in ("customer", "campaign"):
            connection.execute(f"INSERT INTO ripstop_labels SELECT run, '{label}', {label} FROM fill")


def index(client: Client) -> None:
    """It leaves the index as far behind as an idle worker would."""
    sum(indexing.batches(journal := client._connection.journal))
    newest = f"SELECT id FROM ripstop_runs ORDER BY created_at DESC LIMIT {BEHIND}"
    with journal.database.connection() as connection, journal.database.however_long(connection):
        connection.execute(f"DELETE FROM ripstop_search WHERE run_id IN ({newest})")
        connection.execute(f"UPDATE ripstop_runs SET indexed_revision = 0 WHERE id IN ({newest})")
        if not journal.database.is_sqlite:
            connection.execute("VACUUM ANALYZE")


@transaction
def _encrypt_newest(tx: Transaction) -> None:
    """A search reads no other inputs, and a whole rotation would take minutes."""
    sql = f"SELECT id, inputs FROM ripstop_runs ORDER BY created_at DESC LIMIT {2 * finding.DECRYPTED}"
    tx.run_many("UPDATE ripstop_runs SET inputs = :inputs WHERE id = :id", map(vars, tx.all(RunRow, sql)))


def _cpu_clock(client: Client) -> Callable[[], float]:
    """The seconds of CPU that this process and the database's own have used. Other load on the machine adds none."""
    database = client._connection.journal.database
    if database.is_sqlite:
        return time.process_time
    with database.connection() as connection:  # the pool gives the same one to each call
        server = psutil.Process(connection.execute("SELECT pg_backend_pid()").fetchone()[0])
    return lambda: time.process_time() + sum(server.cpu_times()[:2])


def report(title: str, client: Client) -> bool:
    """Print a table, and give whether every median meets the target."""
    cpu = _cpu_clock(client)
    began = cpu()
    index(client)
    print(f"\n{title}: indexed in {cpu() - began:.0f} s of CPU\n\n| Call | Median ms | CPU ms |\n|---|---|---|")
    searches = SEARCHES | {"A group of failures": {"error": client.overview().failures[0].id}}
    calls = {name: partial(client.runs, **filters, limit=PAGE) for name, filters in searches.items()}
    medians = []
    for name, call in {**calls, "The overview": client.overview}.items():
        call()  # it compiles the queries
        began, times = cpu(), timeit.repeat(call, number=1, repeat=REPEATS)
        medians.append(statistics.median(times) * 1000)
        print(f"| {name} | {medians[-1]:.0f} | {(cpu() - began) / REPEATS * 1000:.0f} |", flush=True)
    return max(medians) < TARGET_MS


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=100_000)
    parser.add_argument("--words", type=int, default=30, help="in each prompt")
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    logging.getLogger("ripstop.failure").disabled = True  # one run fails on purpose
    given, met = parser.parse_args(), []
    for kind in [given.only] if given.only else ["sqlite", "postgresql"]:
        with ExitStack() as stack:
            if kind == "sqlite":
                url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/journal.db"
            else:
                url = stack.enter_context(Postgres()).new_database()
            met.append(report(kind, seed(url, given.runs, given.words)))
            encrypted = App(url, "", encryption_keys=new_key()).client()
            _encrypt_newest(encrypted._connection.journal)
            met.append(report(f"{kind}, encrypted", encrypted))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
