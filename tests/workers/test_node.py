import logging
import random
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import celery
import pytest
from celery._state import task_join_will_block

from ripstop.runtime.dispatch import Bulletin, Hint, Job, Report
from ripstop_workers import connect, messages
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.events import run_row_id
from tests.support.waiting import wait_until

on_redis = pytest.mark.parametrize("settings", ["redis"], indirect=True)
embedded = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


def hint(step, queue="default"):
    return Hint("run-1", step, "tool", "refund", queue)


def publish(settings, *hints):
    wait_until(lambda: connect(settings).publish(hints))  # it rests for a moment after an outage


def test_hints_from_a_crowd_of_threads_each_run_once(settings, start_worker):
    workers = [start_worker(), start_worker()]
    publish(settings, hint("first"))
    with ThreadPoolExecutor(100) as crowd:
        assert all(crowd.map(lambda n: connect(settings).publish([hint(f"step#{n}")]), range(300)))
    wait_until(lambda: sum(len(worker.begun) for worker in workers) == 301)
    assert len({step for worker in workers for step in worker.steps()}) == 301


def test_a_worker_takes_only_its_own_queues(settings, start_worker):
    plain, special = start_worker(), start_worker(queues=["gpu", "mail"])
    publish(settings, hint("a", "gpu"), hint("b"), hint("c", "mail"))
    wait_until(lambda: plain.steps() == ["b"] and sorted(special.steps()) == ["a", "c"])


def test_a_full_worker_hoards_nothing(settings, start_worker):
    gate = threading.Event()
    full = start_worker(lambda job: gate.wait() and None)
    publish(settings, *(hint(f"step#{n}") for n in range(10)))
    wait_until(lambda: len(full.begun) == 2)
    other = start_worker()
    wait_until(lambda: len(other.begun) == 8)
    assert full.pool.free_slots() == 0
    full.pool.deliver(Job(hint("delivered")))
    assert full.pool.free_slots() == -1
    gate.set()
    wait_until(lambda: full.pool.free_slots() == 2)
    assert full.steps()[2:] == ["delivered"]


def test_each_hand_over_is_a_task_with_its_own_row(settings, monitor, start_worker):
    def script(job):
        number = int(job.hint.step)
        return Report("succeeded", successor=Job(hint(str(number + 1)))) if number < 1200 else Report("no", True)

    worker = start_worker(script)
    publish(settings, hint("1"))
    wait_until(lambda: len(worker.begun) == 1200 and getattr(monitor.tasks.get(worker.begun[-1][1]), "failed", None))
    assert len({thread for _, _, thread in worker.begun}) == 1
    rows = [monitor.tasks[task_id] for _, task_id, _ in worker.begun]
    assert [row.state for row in rows] == ["SUCCESS"] * 1199 + ["FAILURE"]
    assert {(row.name, row.root_id) for row in rows} == {("tool refund", run_row_id("run-1"))}


def test_a_bulletin_hides_secrets_and_is_no_workers_task(settings, monitor, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "very-secret-value")
    heard = []
    monitor.handlers["run"] = lambda _, event: heard.append(event)
    wait_until(lambda: connect(settings).announce(Bulletin("run-1", "ticket", "paused", "very-secret-value")) or heard)
    assert (heard[0]["run"], heard[0]["status"], heard[0]["reason"]) == ("run-1", "paused", "***")
    assert not monitor.workers and not monitor.tasks


def test_stopping_waits_for_running_steps_but_not_for_ever(settings, start_worker):
    gate, never = threading.Event(), threading.Event()
    worker = start_worker(lambda job: gate.wait() and None)
    publish(settings, hint("slow"))
    wait_until(lambda: worker.begun)
    threading.Timer(0.1, gate.set).start()
    assert worker.pool.stop(30)
    assert gate.is_set()

    stuck = start_worker(lambda job: never.wait() and None)
    publish(settings, hint("stuck"))
    wait_until(lambda: stuck.begun)
    assert not stuck.pool.stop(0.05)
    never.set()


def test_it_answers_celerys_remote_control(settings, start_worker):
    name = f"ripstop@{start_worker(concurrency=7).name}"
    inspect = CeleryApp(settings).control.inspect([name])
    assert wait_until(inspect.stats)[name]["pool"]["max-concurrency"] == 7
    assert inspect.registered() == {name: ["ripstop.work"]}


def test_the_users_own_celery_is_left_alone(settings, start_worker, monkeypatch, capfd, caplog):
    monkeypatch.setenv("CELERY_BROKER_URL", "unknown-transport://")
    monkeypatch.setenv("CELERY_RESULT_BACKEND", "unknown-backend://")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "no_such_module")
    caplog.set_level(logging.INFO)

    def surroundings():
        app = celery.current_app._get_current_object()
        return app, task_join_will_block(), signal.getsignal(signal.SIGTERM), list(logging.root.handlers)

    before = surroundings()
    worker = start_worker()
    publish(settings, hint("a"))
    wait_until(lambda: worker.begun)
    assert worker.pool.stop(30)
    assert surroundings() == before
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.name == "celery.app.trace"]


@embedded
def test_without_a_worker_here_nothing_piles_up(settings, start_worker):
    assert not connect(settings).publish([hint("early")])
    worker = start_worker()
    assert not connect(settings).publish([hint("elsewhere", "gpu"), hint("served")])
    wait_until(lambda: worker.steps() == ["served"])
    worker.pool.stop(30)
    assert not connect(settings).publish([hint("late")])


@on_redis
def test_a_plain_celery_message_is_understood_and_foreign_ones_are_dropped(settings, start_worker, redis):
    worker = start_worker()
    with redis.client() as client:
        client.lpush("ripstop.default", "not json", "{}", "[]")
    with celery.Celery(broker=settings.broker_url, set_as_current=False) as plain:
        plain.send_task("something.else", queue="ripstop.default")
        plain.send_task("ripstop.work", kwargs={"run": "incomplete"}, queue="ripstop.default")
        plain.send_task("ripstop.work", kwargs={**hint("a")._asdict(), "newer": 1}, queue="ripstop.default")
    wait_until(lambda: worker.steps() == ["a"])


@on_redis
def test_it_survives_a_flush_and_a_restart_while_holding_a_message(settings, start_worker, redis):
    gate = threading.Event()
    worker = start_worker(lambda job: job.hint.step == "held" and gate.wait() and None)
    publish(settings, hint("held"))
    wait_until(lambda: worker.begun)
    redis.flush()
    publish(settings, hint("after flush"))
    wait_until(lambda: "after flush" in worker.steps())
    redis.restart()
    gate.set()
    publish(settings, hint("after restart"))
    wait_until(lambda: "after restart" in worker.steps())


@on_redis
def test_it_starts_and_works_while_redis_is_down(settings, start_worker, redis):
    redis.stop()
    worker = start_worker()
    assert not connect(settings).publish([hint("lost")])
    worker.pool.deliver(Job(hint("delivered")))
    wait_until(lambda: worker.begun)
    redis.start()
    publish(settings, hint("published"))
    wait_until(lambda: worker.steps() == ["delivered", "published"])


@on_redis
def test_a_frozen_redis_holds_no_publisher_for_long(settings, redis):
    publish(settings, hint("before"))
    redis.process.send_signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(100) as crowd:
            assert not any(crowd.map(lambda n: connect(settings).publish([hint("a")]), range(500), timeout=20))
    finally:
        redis.process.send_signal(signal.SIGCONT)


@on_redis
def test_another_process_wakes_a_listener_also_after_a_restart(settings, redis, processes):
    woken = []
    connect(settings).listen(woken.append)
    redis.restart()
    with redis.client() as client:
        wait_until(lambda: client.pubsub_channels("ripstop.*"))
    code = f"""
import os, sys
from ripstop.runtime.dispatch import Bulletin
from ripstop.settings import Settings
from ripstop_workers import connect
broker = connect(Settings("", {settings.broker_url!r}))
broker.announce(Bulletin("busy", "ticket", "running"))
if os.fork():
    os.wait()
    broker.announce(Bulletin("parent", "ticket", "succeeded"))
else:
    broker.announce(Bulletin("child", "ticket", "paused"))
"""
    assert processes.python("-c", code).wait() == 0
    wait_until(lambda: woken == ["child", "parent"])


@on_redis
def test_the_brokers_threads_import_nothing_that_a_fork_could_cut_short(settings, processes):
    code = f"""
import sys
from ripstop.runtime.dispatch import Bulletin
from ripstop.settings import Settings
from ripstop_workers import connect
broker, loaded = connect(Settings("", {settings.broker_url!r})), set(sys.modules)
broker.listen(print)
broker.announce(Bulletin("run-1", "ticket", "paused"))
broker.flush()
print("imported:", sorted(set(sys.modules) - loaded))
"""
    assert processes.python("-c", code).wait_for("imported:").strip() == "imported: []"


def test_task_ids_are_uuids_that_a_step_cannot_make_repeat():
    ids, state = [], random.getstate()
    for _ in range(2):
        random.setstate(state)
        ids.append(messages.new_task_id())
    assert len({str(uuid.UUID(id, version=4)) for id in ids} & set(ids)) == 2
