"""What a sweep costs does not depend on how much work waits for a time, a person or code that the worker lacks."""

import time
from collections import Counter

import pytest

from ripstop import App
from ripstop.journal import pruning
from ripstop.journal.db.apps import open_app
from ripstop.journal.db.statements import Statements
from ripstop.journal.db.transactions import Journal, Transaction, statement
from ripstop.journal.tables import Table
from ripstop.runtime import feeder
from ripstop.testing.inline_worker import JobQueue, inline_worker

MANY = 2000
DUE, LATER = {"due_at": "number"}, {"due_at": "1e10 + number"}
READY = {"status": "'ready'", "due_at": "number"}
ASKING = {"status": "'in_doubt'", "due_at": "NULL", "ask_at": "number"}
STUCK = {"status": "'stuck'", "stuck_at": "number"}
OTHER_WORKFLOW, OTHER_QUEUE, OTHER_STEP = {"workflow": "'other'"}, {"queue": "'other'"}, {"handler": "'other'"}
# The columns of the runs, and of their steps, that differ from those of a run that the worker does serve.
UNSERVED = {
    "runs of another workflow": (DUE | OTHER_WORKFLOW, None),
    "runs of as many workflows": (DUE | {"workflow": "'other' || number"}, None),
    "runs of another version": (DUE | {"version": "2"}, None),
    "runs on another queue": (DUE | OTHER_QUEUE, None),
    "stuck runs of another workflow": (STUCK | OTHER_WORKFLOW, None),
    "stuck runs of another version": (STUCK | {"version": "2"}, None),
    "steps of another workflow": (OTHER_WORKFLOW, READY | OTHER_WORKFLOW),
    "steps of another version": ({"version": "2"}, READY | OTHER_STEP),
    "steps on another queue": ({}, READY | OTHER_QUEUE),
    "steps that name another queue": (OTHER_WORKFLOW, READY | OTHER_QUEUE | OTHER_STEP | {"workflow": "NULL"}),
    "inquiries of another workflow": (OTHER_WORKFLOW, ASKING | OTHER_WORKFLOW),
    "inquiries of another step": ({}, ASKING | OTHER_STEP),
    "inquiries on another queue": ({}, ASKING | OTHER_QUEUE),
    "delayed runs": (LATER, None),
    "runs with deadlines": ({"deadline_at": LATER["due_at"]}, None),
    "sleeps": ({}, LATER | {"status": "'waiting'", "waits_for": "'time'"}),
    "approvals": ({}, {"status": "'held'"}),
    "approvals that will expire": ({}, LATER | {"status": "'held'"}),
}
# Buffers, or instructions of SQLite's machine. A deeper index and a few more look-ups fit, and 2,000 rows do not.
ALLOWANCE = {False: 40, True: 400}
BUFFERS = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relname ~ '^ripstop_'"


class Shop:
    """A worker that is driven by hand, on a journal with one finished run to make copies of."""

    def __init__(self, url, workflow="order"):
        app = App(url)

        @app.step
        def pay() -> None: ...

        @app.workflow(name=workflow)
        async def order(ctx) -> None:
            await ctx.step(pay)

        self.client, self.queue = app.client(), JobQueue()
        settings, database = open_app(app.settings, to_work=True)
        self.journal = Journal(database, settings, lambda news: None)
        self.worker = inline_worker(app.registry, self.journal, self.queue, time.monotonic)

    def sweep(self):
        """The hints of the work that it found."""
        self.worker.sweeper.sweep()
        return [self.queue.jobs.popleft().hint for _ in range(len(self.queue.jobs))]

    def finish(self, id):
        run = self.client.start("order", id=id)
        self.worker.sweeper.sweep()
        job = self.queue.jobs.popleft()
        while job:
            job = self.worker.work(job).successor
        return run.status()

    def copy(self, prefix, count, run, step):
        id = f"'{prefix}-' || number"
        self._copy("ripstop_runs", "id", count, {"id": id, "status": "'running'", "ended_at": "NULL"} | run)
        if step:
            self._copy("ripstop_steps", "run_id", count, {"run_id": id, "seq": "NULL"} | step)

    def _copy(self, table, owner, count, changes):
        columns = [column.name for column in Table.metadata.tables[table].columns]
        self.run(
            f"""WITH RECURSIVE numbers (number) AS (
                    SELECT 1 UNION ALL SELECT number + 1 FROM numbers WHERE number < {count})
                INSERT INTO {table} ({", ".join(columns)}) SELECT {", ".join(changes.get(it, it) for it in columns)}
                FROM numbers, {table} WHERE {owner} = 'model'"""
        )

    def run(self, sql):
        statement(Transaction.run)(self.journal, sql)


@pytest.fixture
def shop(empty_database_url, monkeypatch):
    monkeypatch.setattr(feeder, "_REVIEW_EVERY", 0)
    shop = Shop(empty_database_url)
    assert shop.finish("model") == "succeeded"
    for _ in range(12):  # so that PostgreSQL settles on its plans while the tables are small
        shop.sweep()
    return shop


def cost_of(work):
    """Buffers on PostgreSQL, and instructions on SQLite."""
    cost, run = Counter(), Statements.run

    def counted(tx, sql, /, **values):
        connection = tx.cursor.connection
        if tx.database.is_sqlite:
            connection.set_progress_handler(lambda: cost.update([sql]), 1)
            return run(tx, sql, **values)
        with connection.transaction():  # the counters are not reset within one
            (before,) = connection.execute(BUFFERS).fetchone()
            changed = run(tx, sql, **values)
            cost[sql] += int(connection.execute(BUFFERS).fetchone()[0] - before)
        return changed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Statements, "run", counted)
        work()
    return cost.total()


@pytest.mark.parametrize("kind", UNSERVED)
def test_a_sweep_passes_over_work_that_it_cannot_do(shop, kind):
    shop.copy("first", 1, *UNSERVED[kind])
    shop.sweep()
    most = cost_of(shop.sweep) + ALLOWANCE[shop.journal.database.is_sqlite]

    shop.copy("other", MANY, *UNSERVED[kind])
    assert shop.sweep() == []
    assert cost_of(shop.sweep) <= most
    if not shop.journal.database.is_sqlite:  # which never gathers statistics by itself
        shop.run("ANALYZE")
        shop.sweep()
        assert cost_of(shop.sweep) <= most


def test_pruning_passes_over_old_runs_that_are_still_open(shop):
    def prune():
        assert not any(batch.total() for batch in pruning.batches(shop.journal, 3600, None))

    for _ in range(12):
        prune()
    most = cost_of(prune) + ALLOWANCE[shop.journal.database.is_sqlite]
    shop.copy("other", MANY, DUE | OTHER_WORKFLOW | {"created_at": "number"}, None)
    assert cost_of(prune) <= most


def test_its_own_work_is_found_in_one_sweep_behind_all_the_rest(shop):
    for number, columns in enumerate(UNSERVED.values()):
        shop.copy(f"other{number}", 300, *columns)
    assert shop.sweep() == []
    now = repr(time.time() - 0.5)
    shop.copy("run", 1, {"due_at": now}, None)
    shop.copy("stuck", 1, STUCK | {"stuck_at": now}, None)
    shop.copy("step", 1, {}, READY | {"due_at": now})
    shop.copy("named", 1, OTHER_WORKFLOW, READY | {"due_at": now, "workflow": "NULL"})
    shop.copy("inquiry", 1, {}, ASKING | {"ask_at": now})

    found = shop.sweep()

    assert sorted(hint.run for hint in found) == ["inquiry-1", "named-1", "run-1", "step-1", "stuck-1"]
    assert [hint.run for hint in found if hint.inquiry] == ["inquiry-1"]


def test_a_worker_that_gains_the_code_takes_the_oldest_runs_at_once(shop, empty_database_url):
    shop.copy("other", MANY, DUE | OTHER_WORKFLOW, None)
    assert shop.sweep() == []
    deployed = Shop(empty_database_url, workflow="other")
    assert {hint.run for hint in deployed.sweep()} == {f"other-{number}" for number in range(1, 201)}


def test_a_take_costs_the_same_however_long_the_backlog(shop, monkeypatch):
    monkeypatch.setattr(feeder, "_IN_RESERVE", 0)

    def fill(prefix, count):
        for name, tenant in (("one", "''"), ("many", f"'{prefix}' || number")):
            shop.copy(f"{prefix}-{name}-run", count, DUE | {"tenant": tenant}, None)
            shop.copy(f"{prefix}-{name}-step", count, {}, READY | {"run_tenant": tenant})

    shop.queue.slots = 2
    fill("first", 100)
    for _ in range(12):
        assert len(shop.sweep()) >= 2
    most = 2 * max(cost_of(shop.sweep) for _ in range(3))
    fill("more", MANY)
    assert cost_of(shop.sweep) <= most


def test_its_runs_that_wait_on_a_step_that_it_lacks_are_replayed_once_each(shop):
    shop.copy("renamed", 1500, {}, READY | OTHER_STEP)
    replayed = Counter(hint.run for _ in range(4) for hint in shop.sweep())
    assert (len(replayed), replayed.total()) == (1500, 1500)


def test_a_timer_overtakes_a_crowd_of_older_ones_but_not_one_of_its_own_run(shop):
    sleep, now = {"status": "'waiting'", "waits_for": "'time'"}, repr(time.time())
    shop.copy("crowd", 900, {}, sleep | DUE)
    shop.copy("fresh", 1, {}, sleep | {"due_at": now})
    shop._copy(
        "ripstop_steps", "run_id", 1, sleep | {"run_id": "'crowd-900'", "key": "'b'", "seq": "NULL", "due_at": now}
    )
    shop.sweep()
    assert [step.status for step in shop.client.get("fresh-1").steps()] == ["succeeded"]
    assert [step.status for step in shop.client.get("crowd-900").steps()] == ["waiting", "waiting"]
