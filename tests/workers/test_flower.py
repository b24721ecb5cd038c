"""The command `ripstop flower`, with real workers, Redis and PostgreSQL."""

import re
import socket
from pathlib import Path
from urllib.parse import unquote

import httpx
import pytest

from ripstop import Client
from ripstop.errors import UsageError
from ripstop.runtime.dispatch import Bulletin, Hint, Report
from ripstop_workers import connect, run_flower
from ripstop_workers.events import run_row_id
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

APP = Path(__file__).with_name("flower_app.py")
CARD = "4111-not-for-flower"
FLOWER = """
import sys
from ripstop.settings import Settings
from ripstop_workers import run_flower
run_flower(Settings("sqlite:///none.db", sys.argv[1]), port=0)
"""


class Flower:
    def __init__(self, processes, *options, prefix="", **env):
        env |= {"FLOWER_UNAUTHENTICATED_API": "true", "RIPSTOP_ENCRYPTION_KEYS": ""}
        self.process = processes.start("flower", "--port", 0, *options, env=env)
        self.url = self.process.wait_for("ready").split()[-1] + prefix
        self._http = httpx.Client(trust_env=False, timeout=30, limits=httpx.Limits(max_keepalive_connections=0))

    def get(self, path, **query):
        return self._http.get(self.url + path, params=query)

    def page(self, run):
        """It answers 503 while the journal is slow, as on a busy machine."""
        return wait_until(lambda: (page := self.get(f"/task/{run_row_id(run)}")).status_code != 503 and page)

    def rows(self, **query):
        return self.get("/api/tasks", **query).json()

    def states(self):
        """By "run" or "run:step". It names no run, so none is looked up for it."""
        rows = {id: row for id, row in self.rows().items() if id.startswith("run:")}
        return {unquote(id.split(":", 2)[2].replace("~", "%")): row["state"] for id, row in rows.items()}

    def shows(self, expected):
        def differences():
            states = self.states()
            return {name: states.get(name) for name, state in expected.items() if states.get(name) != state}

        try:
            wait_until(lambda: not differences())
        except TimeoutError:
            assert differences() == {}
        return True

    def workers(self):
        return [(each["status"], each["active"]) for each in self.get("/workers", json=1).json()["data"]]

    def warning(self):
        return self.get("/warning").json()["warning"]

    def stop(self):
        assert self.process.terminate() == 0
        assert not re.search("Traceback|was destroyed", self.process.output())


@pytest.fixture
def deployment(postgres_url, redis_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", postgres_url)
    monkeypatch.setenv("RIPSTOP_BROKER_URL", redis_url)
    monkeypatch.setenv("RIPSTOP_LEASE", "3s")
    monkeypatch.setenv("_SILENCE_ALLOWED", "1.5")  # so that a killed worker is soon offline
    monkeypatch.setenv("RIPSTOP_APP_NAME", "default")
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", "k" * 43)  # which Flower is not given


def test_it_agrees_with_the_journal_after_kills_of_workers_redis_and_itself(deployment, processes, redis):
    flower, worker, client = Flower(processes), processes.worker(APP), Client()
    with_card = {name: name for name in ("asking", "failing", "halting")} | {"cancel": "asking", "end": "asking"}
    runs = {id: client.start(workflow, {"card": CARD}, id=id) for id, workflow in with_card.items()}
    runs |= {id: client.start(id, {}, id=id) for id in ("sleeping", "continuing", "changing", "unserved", "paying")}
    expected = {"asking": "WAITING", "asking:ask#1": "WAITING", "cancel": "WAITING", "end": "WAITING"}
    expected |= {"failing": "FAILURE", "failing:look#1": "SUCCESS", "failing:check#1": "FAILURE", "halting": "HALTED"}
    expected |= {"sleeping": "SLEEPING", "continuing": "SUCCESS", "changing": "SLEEPING", "unserved": "PENDING"}
    expected |= {"paying": "RUNNING", "paying:pay#1": "STARTED"}
    assert flower.shows(expected)
    wait_until(lambda: flower.workers() == [(True, 1)] and Path("began").exists())

    redis.stop()
    wait_until(lambda: "cannot hear the broker" in flower.warning())
    runs["cancel"].cancel(reason=CARD)
    runs["end"].terminate(reason=CARD)
    client.answer(client.approvals(run="asking")[0].id, CARD, by="ann")
    runs["failing"].fork(id="fork")
    wait_until(lambda: client.get("fork").status() == "failed")
    Path("fixed").touch()
    runs["failing"].retry()
    expected |= {"asking": "SUCCESS", "asking:ask#1": "SUCCESS", "cancel": "CANCELLED", "end": "CANCELLED"}
    expected |= {"failing": "SUCCESS", "failing:check#1": "SUCCESS", "failing:retried:1/check#1": "SUPERSEDED"}
    expected |= {"fork": "FAILURE"}
    assert flower.shows(expected)
    redis.start()
    wait_until(lambda: flower.warning() == "" and flower.workers() == [(True, 1)])

    worker.kill()
    expected |= {"paying:pay#1": "LOST"}
    assert flower.shows(expected)
    wait_until(lambda: flower.workers() == [(False, None)])
    assert re.findall(r"^flower_worker_online\S+ (.*)", flower.get("/metrics").text, re.MULTILINE) == ["0.0"]
    worker = processes.worker(APP)
    runs["changing"].signal("word")
    expected |= {"paying": "WAITING", "paying:pay#1": "WAITING", "changing": "WAITING"}
    assert flower.shows(expected)
    worker.kill()

    assert APP.name in client.get("fork").info().traceback
    assert not re.search(f"{CARD}|{APP.name}", flower.get("/api/tasks").text + flower.process.output())
    flower.process.kill()
    flower = Flower(processes)
    assert all(flower.page(id).status_code == 200 for id in runs)
    steps = {f"{id}:{step.key}" for id in (*runs, "fork") for step in client.get(id).steps() if step.kind != "cancel"}
    wait_until(lambda: flower.states().keys() == {*runs, "fork", *steps})
    assert flower.shows(expected)
    rows = {id: flower.rows()[run_row_id(id)] for id in (*runs, "fork")}
    assert all(row["result"].partition(":")[0] == client.get(id).status() for id, row in rows.items())
    assert rows["paying"]["result"] == "in_doubt: the outcome of pay"
    assert "'forked_from': 'failing'" in rows["fork"]["kwargs"] and "'generation': 2" in rows["continuing"]["kwargs"]
    assert (rows["failing"]["retries"], len(rows["failing"]["children"])) == (1, 3)
    assert flower.workers() == [] and "flower_events_total{" not in flower.get("/metrics").text

    client.erase(run="asking")
    wait_until(lambda: run_row_id("asking") not in flower.get("/api/tasks").text)
    client.prune("0s")
    wait_until(lambda: {name.partition(":")[0] for name in flower.states()} == {run.id for run in client.runs()})
    assert "pruned or erased" in (gone := flower.page("asking")).text and gone.status_code == 404
    flower.stop()


def test_it_says_when_the_journal_is_away_and_keeps_its_rows(deployment, postgres_url, processes):
    client = Client()
    client.start("unserved", {}, id="early")
    with Proxy(postgres_url) as proxy, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        options = "--url_prefix=ops", "--persistent", "--db=state"
        flower = Flower(processes, *options, prefix="/ops", RIPSTOP_DATABASE_URL=proxy.url)
        assert flower.shows({"early": "PENDING"}) and "cannot read" not in flower.get("/tasks").text
        flower.stop()
        proxy.lead_to(refusing.getsockname()[1])
        flower = Flower(processes, *options, prefix="/ops", RIPSTOP_DATABASE_URL=proxy.url)
        wait_until(lambda: "cannot read the journal" in flower.warning())
        client.start("unserved", {}, id="late")
        assert "cannot read the journal" in flower.get(f"/task/{run_row_id('early')}").raise_for_status().text
        assert flower.get(f"/task/{run_row_id('late')}").status_code == 503
        assert "flower_journal_readable 0.0" in flower.get("/metrics").text
        client.get("early").terminate()
        proxy.lead_to(httpx.URL(postgres_url).port)
        assert flower.shows({"early": "CANCELLED", "late": "PENDING"})
        wait_until(lambda: flower.warning() == "")
        flower.stop()


def test_a_step_in_the_users_own_worker_is_corrected_too(deployment, redis_url, processes):
    attach = f"import celery\napp.attach(host := celery.Celery(broker={redis_url!r}))"
    Path("host.py").write_text(APP.read_text() + attach)
    flower, options = Flower(processes), ["--task-events", "--pool=threads", "--without-mingle", "--without-gossip"]
    worker = processes.python("-m", "celery", "-A", "host:host", "worker", "--hostname=theirs@here", *options)
    wait_until(flower.workers)
    Client().start("paying", {}, id="r")
    wait_until(lambda: Path("began").exists() and flower.rows(workername="theirs@here", taskname="step pay"))
    worker.kill()
    assert flower.shows({"r:pay#1": "LOST"})
    wait_until(lambda: not flower.rows(state="STARTED"))


@pytest.mark.parametrize("settings", ["redis"], indirect=True)
def test_with_no_journal_it_shows_events_and_counts_only_tasks(settings, start_worker, processes):
    flower = Flower(processes, RIPSTOP_BROKER_URL=settings.broker_url, RIPSTOP_DATABASE_URL=settings.database_url)
    outcomes = iter(["succeeded", "already taken", "left for another worker", "advanced"])
    start_worker(lambda job: Report(next(outcomes)), concurrency=1)
    wait_until(flower.workers)
    hints = [Hint("run-1", key, "tool", "lookup", "default") for key in ("lookup#1", "lookup#1", "lookup#2")]
    wait_until(lambda: connect(settings).publish([*hints, Hint("run-1", None, "workflow", "ticket", "default")]))
    connect(settings).announce(Bulletin("run-1", "ticket", "paused", "approval of refund"))

    def shown():
        return sorted((row["name"], row["result"] or "") for row in flower.rows(search="kwargs:run=run-1").values())

    run = ("run ticket", "paused: approval of refund")
    wait_until(lambda: shown() == [("advance ticket", "advanced"), run, ("tool lookup", "succeeded")])
    [worker] = flower.get("/workers", json=1).json()["data"]
    assert (worker["task-received"], worker["task-succeeded"]) == (4, 4)
    assert "There is no journal at" in flower.process.wait_for("RIPSTOP_DATABASE_URL")
    assert not Path("journal.db").exists()


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_without_a_broker_it_says_what_to_set(settings):
    with pytest.raises(UsageError, match="RIPSTOP_BROKER_URL"):
        run_flower(settings)
