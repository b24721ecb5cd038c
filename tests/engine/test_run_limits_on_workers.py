"""Concurrency limits of workflows, on worker processes."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator

from ripstop import Client, Conflict
from ripstop.journal.db.transactions import Transaction, query
from tests.engine import accounts_app
from tests.support.bank import lines
from tests.support.waiting import wait_until


@pytest.fixture
def cluster(database_url, redis_url, processes):
    """Starts workers, and gives them and a client."""

    def start(count):
        env = {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_BROKER_URL": redis_url, "RIPSTOP_LEASE": "3s"}
        client = Client(database_url, redis_url)
        workers = [processes.worker(accounts_app.__file__, env=env, ready=False) for _ in range(count)]
        for worker in workers:
            worker.wait_for("ready")
        return workers, client

    return start


def turns(account):
    """The runs of an account in the order of their notes. One that overlapped another comes twice."""
    notes = [line.split() for line in lines("notes")]
    return [run for run, _ in groupby(run for each, run, _ in notes if each == account)]


def seats_taken(client):
    return query(Transaction.value)(client._connection.journal, int, "SELECT sum(seated) FROM ripstop_lanes")


def test_a_run_keeps_its_seat_when_its_worker_is_killed(cluster):
    workers, client = cluster(2)
    Path("hold-first").touch()
    first = client.start("post", {"account": "a"}, id="first")
    wait_until(lambda: turns("a"))
    line = [client.start("post", {"account": "a"}, id=each, priority=each) for each in ("low", "normal", "high")]
    wait_until(lambda: all(run.info().waits_for == "seat" for run in line))
    assert client.start("post", {"account": "b"}).wait(30) == "succeeded"

    next(worker for worker in workers if f"-{worker.pid}-" in first.steps()[0].worker).kill()
    wait_until(lambda: first.steps()[0].attempts == 2)
    assert turns("a") == ["first"]
    Path("hold-first").unlink()
    assert [run.wait(30) for run in line] == ["succeeded"] * 3
    assert (turns("a"), seats_taken(client)) == (["first", "high", "normal", "low"], 0)


def test_runs_that_were_started_with_no_worker_up_go_in_order(cluster):
    _, client = cluster(0)
    runs = [client.start("post", {"account": "a"}, id=str(n), priority="high" if n >= 17 else None) for n in range(20)]
    Path("hold-17").touch()  # a seat that came free sooner could only go to a run that had joined the line
    cluster(2)
    wait_until(lambda: sum(run.info().waits_for == "seat" for run in runs) == 19)
    Path("hold-17").unlink()
    assert {run.wait(60) for run in runs} == {"succeeded"}
    assert turns("a") == [str(n) for n in (17, 18, 19, *range(17))]


def test_a_validator_that_loops_parks_its_own_run_and_takes_no_seat(new_app):
    app = new_app(advance_timeout="0.5s")

    def check(account):
        while account == "endless":
            pass
        return account

    @app.workflow(concurrency=1)
    async def main(ctx, account: Annotated[str, AfterValidator(check)]): ...

    client = app.client()
    with app.worker():
        assert (bad := client.start("main", {"account": "endless"})).wait(30) == "stuck"
        assert client.start("main", {"account": "a"}).wait(30) == "succeeded"
    assert "test_run_limits_on_workers.py, line" in bad.info().error


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_no_runs_overlap_and_none_is_forgotten_while_many_are_started_and_stopped(cluster):
    workers, client = cluster(3)

    def use(seed):
        chance, runs = random.Random(seed), []
        for n in range(40):
            workflow, priority = chance.choice(["post", "post", "through_child"]), chance.choice(["high", "low", None])
            runs.append(client.start(workflow, {"account": chance.choice("abc")}, priority=priority))
            with suppress(Conflict):
                chance.choice(runs).signal("noise")
                if n % 4 == 0:
                    chance.choice(runs).cancel()
            if (seed, n) == (0, 20):
                workers[0].kill()
        return runs

    with ThreadPoolExecutor(4) as pool:
        runs = [run for some in pool.map(use, range(4)) for run in some]
    assert {run.wait(120) for run in runs} == {"succeeded", "cancelled"}
    succeeded = {run.id for run in client.runs("succeeded", workflow="post", limit=1000)}
    for account in "abc":
        assert len(turns(account)) == len(set(turns(account))) > 10
    assert succeeded <= {run for account in "abc" for run in turns(account)} and seats_taken(client) == 0
    assert not [worker for worker in workers if "deadlock" in worker.output() or "Could not" in worker.output()]
