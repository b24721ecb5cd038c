"""Real worker processes on PostgreSQL and Redis, and real faults."""

import signal

import pytest

from ripstop import Client, RunFailed
from ripstop.testing.scripted_model import ScriptedModel, call, say
from tests.support import bank
from tests.support.runs import open_approvals, step_named, wait_for_status
from tests.support.waiting import wait_until

LEASE = 1.5


@pytest.fixture
def client(postgres_url, redis_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", postgres_url)
    monkeypatch.setenv("RIPSTOP_BROKER_URL", redis_url)
    monkeypatch.setenv("RIPSTOP_LEASE", f"{LEASE}s")
    monkeypatch.setenv("RIPSTOP_IN_FLIGHT", "0.5s")
    return Client()


@pytest.fixture
def workers(client, processes):
    def start(count, env=None):
        started = [processes.worker(bank.__file__, env=env, ready=False) for _ in range(count)]
        for worker in started:
            worker.wait_for("ready")
        return started

    return start


def paying(step, fault, **inputs):
    return {"step": step, "arguments": {"fault": fault}, **inputs}


def test_sigkill_just_after_an_agent_pays_gives_one_payment_and_no_repeated_model_call(client, workers):
    with ScriptedModel([call("pay", {"fault": "after"}), say("Paid.")]) as model:
        started = workers(2, {**model.env, "RIPSTOP_MODEL": model.model})
        assert client.start("desk", {"prompt": "Pay"}).result(120) == "Paid."
    assert len(bank.lines("ledger")) == len(bank.lines("reconciled")) == 1
    assert len(model.requests) == 2
    assert {worker.popen.poll() for worker in started} == {None, -signal.SIGKILL}


def test_sigkill_just_before_paying_pays_once(client, workers):
    workers(2)
    assert client.start("call", paying("pay", "before")).result(60) == "receipt"
    assert len(bank.lines("ledger")) == 1


def test_without_reconcile_the_run_is_in_doubt_until_resolved(client, workers):
    workers(2)
    run = client.start("call", paying("pay_blind", "after"))
    assert run.wait(60) == "in_doubt"
    run.resolve("pay_blind", happened="seen in the ledger")
    assert run.result(60) == "seen in the ledger"
    assert len(bank.lines("ledger")) == 1


def test_a_frozen_worker_that_wakes_has_its_late_result_accepted(client, workers):
    (frozen,) = workers(1)
    run = client.start("call", paying("pay_blind", "hang"))
    wait_until(lambda: bank.lines("ledger"))
    frozen.stop()
    workers(1)
    wait_for_status(run, "in_doubt")
    bank.note("go", 1)
    frozen.resume()
    assert run.result(60) == "receipt"
    assert len(bank.lines("ledger")) == 1


def test_a_decision_made_while_the_broker_is_down_needs_no_second(client, workers, redis):
    workers(1)
    run = client.start("call", paying("pay", "none", approval=True))
    (approval,) = open_approvals(client, 1)
    redis.stop()
    client.approve(approval.id, by="manager")
    assert run.result(60) == "receipt"
    assert client.start("call", paying("pay", "none")).result(60) == "receipt"


def test_a_timer_fires_once_across_a_flushed_broker(client, workers, redis):
    workers(2)
    run = client.start("call", paying("pay", "none", after=1.5))
    wait_for_status(run, "sleeping")
    assert redis.client().keys("ripstop.default*") == []
    redis.flush()
    assert run.result(60) == "receipt"
    assert len(bank.lines("ledger")) == 1


@pytest.mark.parametrize("drain", ["30s", "0s"])
def test_another_worker_finishes_what_a_draining_one_leaves(client, workers, drain):
    (draining,) = workers(1, {"RIPSTOP_DRAIN": drain})
    run = client.start("call", paying("pay", "hang"))
    wait_until(lambda: bank.lines("ledger"))
    draining.send(signal.SIGTERM)
    later = [client.start("call", paying("pay", "none")) for _ in range(5)]
    workers(1)
    bank.note("go", 1)
    assert [each.result(60) for each in (run, *later)] == ["receipt"] * 6
    assert draining.wait() == 0
    assert len(bank.lines("ledger")) == len(set(bank.lines("ledger"))) == 6
    # The signal may also cut short some of the later payments, if the worker had begun them.
    reconciled = bank.lines("reconciled")
    assert len(reconciled) == len(set(reconciled))
    assert bank.lines("ledger")[0] in reconciled if drain == "0s" else reconciled == []


def test_every_run_is_recovered_though_the_database_restarts_during_recovery(client, workers, postgres):
    (doomed,) = workers(1)
    runs = [client.start("call", paying("pay", "hang")) for _ in range(20)]
    wait_until(lambda: len(bank.lines("ledger")) == 20)
    workers(1)
    doomed.kill()
    wait_until(lambda: bank.lines("reconciled"))
    postgres.restart()
    assert [run.result(60) for run in runs] == ["receipt"] * 20
    assert len(bank.lines("ledger")) == 20


def test_a_step_that_kills_its_worker_stops_after_three_tries_and_its_neighbours_finish(client, processes):
    neighbours = [client.start("call", {"step": "neighbour"}) for _ in range(3)]
    poisoned = client.start("call", {"step": "poison", "after": 0.1})

    def supervise():
        if not any(process.alive() for process in processes.started):
            processes.worker(bank.__file__, ready=False)
        return all(run.status() in ("succeeded", "failed") for run in (poisoned, *neighbours))

    wait_until(supervise, 120)
    with pytest.raises(RunFailed, match="a worker stopped 3 times"):
        poisoned.result()
    assert (len(bank.lines("poison")), step_named(poisoned, "poison#1").attempts) == (3, 3)
    assert [run.result() for run in neighbours] == ["fine"] * 3
