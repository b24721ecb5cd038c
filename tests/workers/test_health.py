"""Real workers that cannot work say so, once, and say when they can again."""

import time
from pathlib import Path

import psycopg
import pytest

from ripstop import Client
from ripstop.errors import UsageError
from ripstop_workers.health import clear_file
from tests.support.services import Redis
from tests.support.waiting import wait_until

APP = Path(__file__).with_name("ailing_app.py")
HEALTH = Path("health")


@pytest.fixture
def start(processes, postgres_url):
    def start(slots=4, ready=True, **env):
        env = {"RIPSTOP_DATABASE_URL": postgres_url, **env}
        return processes.worker(APP, "--concurrency", slots, "--health-file", HEALTH, env=env, ready=ready)

    return start


@pytest.fixture
def client(postgres_url):
    return Client(postgres_url)


@pytest.fixture
def own_redis(redis):  # `redis` skips where the program is missing
    with Redis() as server, server.client() as admin:
        admin.execute_command(*["ACL", "SETUSER", "shop", "on", ">hunter-two", "~*", "&*", "+@all"])
        yield server, admin, f"redis://shop:hunter-two@127.0.0.1:{server.port}/0"


def looks(count=3):
    """Wait until the worker has written its file that many times more. Gives the file's dates."""
    seen = {}
    wait_until(lambda: seen.update({(it := HEALTH.stat()).st_ctime_ns: it.st_mtime}) or len(seen) > count)
    return set(seen.values())


def assert_unhealthy(worker, words):
    line = worker.wait_for(words)
    wait_until(lambda: HEALTH.exists() and words in HEALTH.read_text())
    assert " ERROR " in line and HEALTH.read_text().startswith("unhealthy\n")
    assert len(looks()) == 1  # its date stands still
    assert worker.output().count(words) == 1
    return line


def assert_recovers(worker, words):
    worker.wait_for(words)
    since = time.time()
    wait_until(lambda: HEALTH.read_text() == "healthy\n" and HEALTH.stat().st_mtime > since)
    assert worker.output().count(words) == 1


def test_an_exit_on_the_shared_loop_ends_only_its_own_step(start, client):
    worker = start()
    neighbour = client.start("call", {"step": "neighbour"})
    wait_until(Path("began").exists)
    exits = dict.fromkeys(["awaited task", "gather", "group", "forgotten task", "callback", "timer"], "SystemExit")
    kinds = exits | {"interrupt": "KeyboardInterrupt", "stop": "LoopStopped", "stop later": "LoopStopped"}
    for how, kind in kinds.items():
        run = client.start("call", {"step": "harm", "arguments": {"how": how}})
        wait_until(lambda run=run: run.info().status == "failed")
        assert [step.error.partition(":")[0] for step in run.steps()] == [kind], how

    payment = client.start("call", {"step": "pay_and_exit"})
    wait_until(lambda: payment.info().status == "in_doubt")
    assert client.start("call", {"step": "exit_afterwards"}).result(30) == "paid"
    assert "tried to end the shared event loop" in worker.wait_for('step="exit_afterwards#1"')
    Path("go").touch()
    assert neighbour.result(30) == "finished"
    assert [step.attempts for step in neighbour.steps()] == [1]
    assert HEALTH.read_text() == "healthy\n"


def test_a_blocked_loop_names_its_step_and_line(start, client):
    worker = start(_NO_ANSWER_AFTER="2")
    run = client.start("call", {"step": "block"})
    line = assert_unhealthy(worker, "is blocked")
    assert f"'block#1' of run '{run.id}'" in line and ".py:" in line
    Path("go").touch()
    assert_recovers(worker, "async-steps runs again")
    assert run.result(30) == "finished"


def test_slots_that_are_all_past_their_timeouts(start, client):
    worker = start(slots=2)
    first = client.start("call", {"step": "overrun"})
    wait_until(lambda: first.info().status == "in_doubt")
    assert len(looks()) > 1
    client.start("call", {"step": "overrun"})
    assert "(overrun)" in assert_unhealthy(worker, "every slot is in a call past its timeout")
    Path("go").touch()
    assert_recovers(worker, "A slot is free")


def test_long_calls_with_no_timeout_only_warn(start, client):
    worker = start(slots=1, _LONG_CALL="0.2")
    run = client.start("call", {"step": "long"})
    assert " WARNING " in worker.wait_for("takes no new work")
    assert len(looks()) > 1 and HEALTH.read_text().startswith("healthy\nThis worker takes no new work")
    Path("go").touch()
    assert run.result(30) == "finished"


@pytest.mark.parametrize(("fault", "words"), [("stall", "has stalled"), ("exit", "keeps failing with SystemExit")])
def test_a_background_thread_that_gets_nowhere(start, client, fault, words):
    worker = start(_STALLED_AFTER="2")
    Path(fault).touch()
    assert_unhealthy(worker, f"sweeper thread {words}")
    Path(fault).unlink()
    assert_recovers(worker, "sweeper thread goes on again")
    assert client.start("nothing").result(30) == "done"


def test_leases_that_cannot_be_renewed(start, client):
    worker = start(_STALLED_AFTER="2", RIPSTOP_LEASE="2s")
    Path("no-renewal").touch()
    run = client.start("call", {"step": "long"})
    assert_unhealthy(worker, "cannot renew its leases")
    Path("no-renewal").unlink()
    assert_recovers(worker, "Leases are renewed again")
    Path("go").touch()
    assert run.result(30) == "finished"


def test_a_database_that_is_away(start, postgres):
    worker = start()
    postgres.stop()
    assert "RIPSTOP_DATABASE_URL" in assert_unhealthy(worker, "This worker cannot work")
    postgres.start()
    assert_recovers(worker, "The database takes writes again")


def test_a_read_only_database_at_the_start_and_later(start, postgres, postgres_url):
    def set_read_only(value):
        name = postgres_url.rpartition("/")[2]
        with psycopg.connect(postgres.url, autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    worker = start()
    set_read_only("on")
    assert_unhealthy(worker, "This worker cannot work")
    wait_until(lambda: "read-only" in HEALTH.read_text())
    set_read_only("off")
    assert_recovers(worker, "The database takes writes again")
    assert worker.terminate() == 0 and not HEALTH.exists()

    set_read_only("on")
    worker = start(ready=False)
    worker.wait_for("read-only")
    assert "is ready" not in worker.output()


@pytest.mark.parametrize("rule", ["resetpass >another", "-brpop", "-lpush", "-sadd", "resetkeys", "resetchannels"])
def test_a_broker_that_refuses_from_the_start(start, client, own_redis, rule):
    _, admin, url = own_redis
    admin.execute_command(*f"ACL SETUSER shop {rule}".split())
    worker = start(ready=False, RIPSTOP_BROKER_URL=url)
    assert "RIPSTOP_BROKER_URL" in assert_unhealthy(worker, "The broker refuses this worker")
    assert HEALTH.stat().st_mtime == 0
    assert client.start("nothing").result(30) == "done"
    assert "is ready" not in worker.output() and "hunter" not in worker.output() + HEALTH.read_text()
    admin.execute_command(*["ACL", "SETUSER", "shop", ">hunter-two", "~*", "&*", "+@all"])
    assert_recovers(worker, "The broker no longer refuses")
    worker.wait_for("ready")
    assert "Cannot use the broker" not in worker.output()
    assert not admin.exists("ripstop.default")  # the probe pushes nothing


def test_a_password_that_changes_under_open_connections(start, own_redis):
    _, admin, url = own_redis
    worker = start(RIPSTOP_BROKER_URL=url)
    admin.execute_command(*["ACL", "SETUSER", "shop", "resetpass", ">another"])
    assert_unhealthy(worker, "The broker refuses this worker")


@pytest.mark.parametrize("fault", ["away", "read-only"])
def test_a_broker_that_is_out_of_use_only_warns(start, client, own_redis, fault):
    server, admin, _ = own_redis
    server.stop() if fault == "away" else admin.replicaof("127.0.0.1", server.port)
    worker = start(RIPSTOP_BROKER_URL=server.url)
    assert " WARNING " in worker.wait_for("Cannot use the broker")
    assert client.start("nothing").result(30) == "done"
    assert len(looks(15)) > 1 and "The broker is back" not in worker.output()
    server.start() if fault == "away" else admin.replicaof("NO", "ONE")
    assert_recovers(worker, "The broker is back")
    assert worker.output().count("Cannot use the broker") == 1


def test_dev_is_not_ready_while_its_broker_refuses(processes, own_redis):
    env = {"RIPSTOP_BROKER_URL": own_redis[2].replace("hunter-two", "hunter-one")}
    dev = processes.start("dev", APP, "--port", 0, "--flower-port", 0, env=env, ready=False)
    dev.wait_for("The broker refuses this worker")
    assert "is ready" not in dev.output() and "hunter" not in dev.output()


@pytest.mark.parametrize("kind", ["background", "attached"])
def test_other_kinds_of_worker_log_their_health(processes, postgres_url, redis_url, client, kind):
    Path("proj.py").write_text(f"""
from celery import Celery
from tests.workers.ailing_app import app as ailing
app = Celery("proj", broker={redis_url!r})
ailing.attach(app)
if __name__ == "__main__":
    with ailing.worker():
        ailing.client().start("call", {{"step": "neighbour"}}).result()
""")
    env = {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": redis_url, "_NO_ANSWER_AFTER": "2"}
    command = "proj.py" if kind == "background" else "-m celery -A proj worker --without-mingle -c 1"
    worker = processes.python(*command.split(), env=env | {"PYTHONPATH": str(APP.parents[2])})
    client.start("call", {"step": "block"})
    assert "'block#1'" in worker.wait_for("is blocked")


def test_a_file_that_was_left_is_removed_and_a_bad_path_is_refused():
    HEALTH.touch()
    with pytest.raises(UsageError, match="Cannot write"):
        clear_file(HEALTH / "below")
    clear_file(HEALTH)
    assert not HEALTH.exists()
