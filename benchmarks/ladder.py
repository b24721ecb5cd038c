"""Times what a ledger adds to a case, with few cases in it and with many: python -m benchmarks.ladder [DATABASE_URL]

A case costs two transactions, one that routes it and one that records it. Nothing else depends on the ledger. The two
sizes take turns, so that a busy machine slows both alike. Give it a database that holds nothing else.
"""

import statistics
import sys
import tempfile
import time
from functools import partial
from typing import Any

from ripstop import Ladder, Rung
from ripstop.autonomy import store as ledger
from ripstop.autonomy.ladders import rules_of
from ripstop.autonomy.records import Case
from ripstop.autonomy.standing import Standing, guarded
from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.settings import Settings

SIZES, TIMED, BATCH = (1_000, 100_000), 300, 1_000
ACT = Rung(
    "act",
    "autonomous",
    climb="history.count >= 300 and history.rate(agrees).lower95 >= 97% and history.count(dangerous) == 0",
    slip=[
        "history.last(50).count(dangerous) > 1",
        "history.last(100).count(reversed) > 1",
        "history.rate(agrees) < 0.9",
    ],
    escalate=["case.amount > 200", "history.since(1d).count >= 1000000"],
)
RULES = rules_of("refund", ["yes", "no"], Ladder([Rung("watch", "blind"), ACT], automatic=True), remember=["amount"])
CASE = Case(
    agent="a",
    rung="watch",
    route="blind",
    task="A parcel came late. " * 10,
    values={"amount": 20},
    proposal="yes",
    confidence=None,
    verdict="yes",
    by="sam",
    dangerous=False,
)


@transaction
def make_group(tx: Transaction, group: str) -> None:
    sql = "INSERT INTO ripstop_standings (tenant, ladder, group_name, queue) VALUES ('', 'refund', :group, 'default')"
    tx.run(sql, group=group)


def change(journal: Journal, size: int, how: Any) -> Any:
    return ledger.update(journal, "", "refund", str(size), guarded(how))


def fill(size: int, first: int, standing: Standing) -> None:
    for number in range(first, first + BATCH):
        standing.ledger.append("case", CASE, f"{size}-{number}", f"run-{number}")


def decide(journal: Journal, size: int, id: str) -> tuple[float, float]:
    """Seconds by the clock, and of this process's CPU."""
    began, used = time.perf_counter(), time.process_time()
    route, _ = change(journal, size, lambda standing: standing.route(RULES, "a", 0, 1))
    case = CASE | {"route": route, "by": None if route == "autonomous" else "sam"}
    if objection := change(journal, size, lambda standing: standing.record(f"{size}-{id}", id, case)):
        raise SystemExit(objection)
    return time.perf_counter() - began, time.process_time() - used


def main(url: str) -> None:
    migrate(database := Database(url), upgrade=True)
    journal = Journal(database, Settings.load(database_url=url, ledger_key="k" * 32), lambda news: None)
    for size in SIZES:
        make_group(journal, str(size))
        for first in range(0, size, BATCH):
            decide(journal, size, f"between-{first}")  # keeps the totals running, as real cases do
            change(journal, size, partial(fill, size, first))
        for turn in range(2):
            decide(journal, size, f"warm-{turn}")
    samples = [[decide(journal, size, f"timed-{turn}") for size in SIZES] for turn in range(TIMED)]
    for size, own in zip(SIZES, zip(*samples, strict=True), strict=True):
        clock, cpu = (1000 * statistics.median(each) for each in zip(*own, strict=True))
        rung = change(journal, size, lambda standing: standing.rung["name"])
        print(f"{size:>7,} cases, on {rung}: a median of {clock:.1f} ms a case, {cpu:.1f} ms of it this process's CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/journal.db")
