import json
import signal
import socket
from pathlib import Path

import pytest

from ripstop import Client
from ripstop.journal import api_tokens
from tests.support.loopback import Site
from tests.support.waiting import wait_until

MAIN = Path(__file__).parents[2] / "deploy/app/main.py"


@pytest.fixture
def receiver():
    with Site("127.0.0.1", "127.0.0.1", None) as site:
        yield site
        site.shutdown()


@pytest.fixture(params=["nothing installed", "PostgreSQL and Redis"])
def services(request, monkeypatch):
    if request.param == "PostgreSQL and Redis":
        monkeypatch.setenv("RIPSTOP_DATABASE_URL", request.getfixturevalue("postgres_url"))
        monkeypatch.setenv("RIPSTOP_BROKER_URL", request.getfixturevalue("redis_url"))


def test_one_process_works_decides_and_shows_the_runs_of_others(services, processes, http, receiver):
    env = {"RIPSTOP_WEBHOOK_URL": receiver.url, "RIPSTOP_WEBHOOK_SECRET": "a" * 44}
    dev = processes.start(
        "dev", MAIN, "--port", 0, "--flower-port", 0, env=env | {"FLOWER_UNAUTHENTICATED_API": "true"}
    )
    console, _, token = dev.wait_for("Console").split()[-1].partition("/login#")
    flower = dev.wait_for("Flower").split()[-1].removesuffix("/tasks")
    bearer, client = {"Authorization": f"Bearer {token}"}, Client()

    def states():
        return {row["name"]: row["state"] for row in http.get(f"{flower}/api/tasks").json().values()}

    run = client.start("hello", {})
    wait_until(lambda: states().get("run hello") == "WAITING")
    [approval] = http.get(f"{console}/api/approvals", headers=bearer).json()
    assert approval["role"] == "manager"
    link = json.loads(wait_until(lambda: receiver.requests)[0].body)["data"]["url"]
    assert link.startswith(f"{console}/decide/") and "greet" in http.get(link).raise_for_status().text
    http.post(f"{console}/api/approvals/{approval['id']}", json={"decision": "approve"}, headers=bearer)
    assert run.result(timeout=30) == "Hello, world"
    wait_until(lambda: states()["run hello"] == states().get("step greet") == "SUCCESS")
    assert "<td>ripstop.default</td>" in http.get(f"{flower}/broker").text

    unserved = client.start("elsewhere", {})  # no worker here touches it
    wait_until(lambda: "run elsewhere" in states())

    with http.stream("GET", f"{console}/api/runs/{unserved.id}/events", headers=bearer) as following:
        assert following.status_code == 200
        dev.send(signal.SIGINT)
        assert dev.wait() == 0
    assert len([line for line in dev.output().splitlines() if "Created a new journal" not in line]) == 3
    assert api_tokens.listed(client._connection.journal) == []


@pytest.mark.parametrize("busy, free", [("--port", "--flower-port"), ("--flower-port", "--port")])
def test_a_busy_port_is_told_in_one_line(processes, busy, free):
    Client()  # makes the journal, which is told in a line of its own
    with socket.create_server(("127.0.0.1", 0)) as taken:
        dev = processes.start("dev", MAIN, busy, taken.getsockname()[1], free, 0, ready=False)
        assert dev.wait() == 2
    [line] = dev.output().splitlines()
    assert line.endswith(f"Address already in use. Choose another {busy}.")


def test_a_worker_stops_though_another_thread_is_given_the_signal(processes, tmp_path):
    (source := tmp_path / "flows.py").write_text(
        "import os, signal, threading, time\n"
        "from ripstop import App\n"
        "app = App()\n"
        "@app.workflow\n"
        "async def main(ctx): ...\n"
        "def take_the_signal():\n"
        "    while not os.path.exists('stop'):\n"
        "        time.sleep(0.05)\n"
        "    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)\n"
        "threading.Thread(target=take_the_signal, daemon=True).start()\n"
    )
    worker = processes.worker(source)
    Path("stop").touch()
    assert worker.wait() == 0
