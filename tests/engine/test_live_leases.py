"""A live worker keeps its leases on a bad link to PostgreSQL, while a second worker on a good one sweeps."""

import fcntl
import gc
import time
from pathlib import Path

import psycopg
import pytest

from ripstop import App, Client
from ripstop.journal.db.database import Database
from tests.engine import leased_app
from tests.support.bank import lines
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

LEASE = 2.0


class Calls:
    """Payments that stay in flight on one worker, which reaches the database through `link`."""

    def __init__(self, url, link, processes, gate, database, lease):
        self.client, self.link, self.lease = Client(url), link, lease
        self._url, self._processes, self._gate, self._database = url, processes, gate, database
        self._runs = {}

    def start(self, runs, each=1):
        """With `in_flight` at zero, a call that is taken for dead is repeated at once."""
        env = {"RIPSTOP_LEASE": f"{self.lease}s", "RIPSTOP_IN_FLIGHT": "0s"}
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        self._workers = [
            self._processes.worker(leased_app.__file__, *options, env=env | {"RIPSTOP_DATABASE_URL": url})
            for url, options in [
                (self.link.url, ["--concurrency", runs * each + 32]),
                (self._url, ["--queue", "unused"]),
            ]
        ]
        for number in range(runs):
            payments = [f"{number}-{part}" for part in range(each)]
            self._runs[self.client.start("payout", {"payments": payments}, id=f"payout-{number}")] = payments
        wait_until(lambda: len(lines("calls")) >= runs * each, 120)

    def outlast_a_lease(self):
        """Wait until every lease has been renewed after the time at which the latest of them now ends."""
        latest = max(self._lease_ends())
        wait_until(lambda: min(self._lease_ends()) > latest + self.lease, 120)

    def lock_the_table_past_every_lease(self):
        with psycopg.connect(self._url) as locker:
            locker.execute("LOCK TABLE ripstop_steps IN SHARE MODE")
            until = max(self._lease_ends()) + self.lease
            wait_until(
                lambda: locker.execute("SELECT date_part('epoch', clock_timestamp()) > %s", [until]).fetchone()[0]
            )

    def finish(self):
        self._gate.close()
        assert [run.result(120) for run in self._runs] == list(self._runs.values())
        assert lines("reconciled") == []
        assert sorted(lines("calls")) == sorted(set(lines("ledger")))
        assert not any("went silent" in worker.output() for worker in self._workers)

    def _lease_ends(self):
        rows = self._database.execute("SELECT due_at, status, crashes FROM ripstop_steps WHERE run_id LIKE 'payout-%'")
        ends, statuses, crashes = zip(*rows, strict=True)
        assert (set(statuses), sum(crashes)) == ({"running"}, 0), "Live calls were taken for dead."
        return ends


@pytest.fixture
def calls(postgres, migrated_postgres_url, redis_url, processes, monkeypatch):
    monkeypatch.setenv("RIPSTOP_BROKER_URL", redis_url)
    with (
        postgres.scratch_database(like=migrated_postgres_url) as url,
        psycopg.connect(url, autocommit=True) as database,
        Proxy(url) as link,
        Path("gate").open("a") as gate,
    ):
        yield Calls(url, link, processes, gate, database, LEASE)


def test_while_another_run_stores_keyed_steps_and_one_of_its_steps_times_out(calls):
    calls.start(runs=10)
    calls.link.round_trip = 0.005
    crowd = calls.client.start("crowd", {"orders": 200, "timeout": 1})
    wait_until(lambda: len(steps := crowd.steps()) > 200 and steps[0].status != "running", 120)
    calls.outlast_a_lease()
    calls.link.heal()
    calls.finish()
    assert crowd.result(120) == 200
    assert lines("calls").count("overdue") == 1


def test_while_each_connection_in_turn_is_silent(calls):
    calls.start(runs=10)
    began = time.monotonic()
    calls.outlast_a_lease()
    for connection in calls.link.used_since(began + LEASE / 2):  # the others lie idle in a pool
        calls.link.silence(connection)
        calls.outlast_a_lease()
        calls.link.heal()
    assert calls.link.held()
    calls.finish()


def test_while_the_renewing_connection_goes_silent_for_good_and_so_does_the_next(calls):
    calls.start(runs=10)
    for _ in range(2):
        held = calls.link.held()
        calls.link.silence_next(b"payout-0")  # only a renewal names a run whose one step is in its call
        wait_until(lambda held=held: calls.link.held() > held)
        calls.outlast_a_lease()
    calls.finish()


def test_with_hundreds_of_calls_in_flight_on_a_slow_link(calls):
    calls.start(runs=10, each=30)
    calls.link.round_trip = 0.02
    calls.outlast_a_lease()
    calls.finish()


def test_when_a_silent_commit_keeps_a_step_locked_for_longer_than_its_lease(calls):
    """The timer makes the sweepers wait for the same lock, so they are first in line when it goes."""
    calls.start(runs=1)
    run = calls.client.start("beside_timer", {"timeout": 1.5, "pause": 4})
    wait_until(lambda: "overdue" in lines("calls"))
    calls.link.silence_next(b"COMMIT")  # of the deadline, which locks the run and the step
    wait_until(lambda: run.steps()[1].status == "succeeded")
    calls.outlast_a_lease()
    assert calls.link.held()
    calls.link.heal()
    calls.finish()


def test_while_an_index_is_built_for_longer_than_a_lease(calls):
    calls.start(runs=3)
    calls.lock_the_table_past_every_lease()
    calls.outlast_a_lease()
    calls.finish()


def test_a_result_is_recorded_though_its_connection_goes_silent_for_good(calls):
    calls.start(runs=1)
    calls.link.silence_next(b'\\"0-0\\"')  # the result, as JSON within JSON
    calls.finish()
    assert calls.link.held()


def test_the_renewing_connection_is_open_from_a_workers_start_to_its_end(postgres_url, monkeypatch, request):
    made, apart = [], Database.apart
    monkeypatch.setattr(Database, "apart", lambda self: made.append(apart(self)) or made[-1])
    gc.disable()
    request.addfinalizer(gc.enable)
    with App(postgres_url).worker():
        wait_until(lambda: made and made[0].engine.pool.checkedin() == 1)
    wait_until(lambda: made[0].engine.pool.checkedin() == 0)
