import signal
import socket
from pathlib import Path

import pytest

from ripstop import Client
from ripstop.journal import tokens
from tests.support.waiting import wait_until

MAIN = Path(__file__).parents[2] / "deploy/app/main.py"


def test_one_process_works_decides_and_shows_the_runs_of_others(processes, http):
    dev = processes.start("dev", MAIN, "--port", 0, "--flower-port", 0, env={"FLOWER_UNAUTHENTICATED_API": "true"})
    console, _, token = dev.wait_for("Console").split()[-1].partition("/login#")
    flower = dev.wait_for("Flower").split()[-1].removesuffix("/tasks")
    bearer, client = {"Authorization": f"Bearer {token}"}, Client()

    def states():
        return {row["name"]: row["state"] for row in http.get(f"{flower}/api/tasks").json().values()}

    run = client.start("hello", {})
    wait_until(lambda: states().get("run hello") == "WAITING")
    [approval] = http.get(f"{console}/api/approvals", headers=bearer).json()
    assert approval["role"] == "manager"
    http.post(f"{console}/api/approvals/{approval['id']}", json={"decision": "approve"}, headers=bearer)
    assert run.result(timeout=30) == "Hello, world"
    wait_until(lambda: states()["run hello"] == states().get("step greet") == "SUCCESS")

    client.start("elsewhere", {})  # no worker here touches it
    wait_until(lambda: "run elsewhere" in states())

    dev.send(signal.SIGINT)
    assert dev.wait() == 0
    assert len(dev.output().splitlines()) == 3
    assert tokens.listed(client._connection.journal) == []


@pytest.mark.parametrize("busy, free", [("--port", "--flower-port"), ("--flower-port", "--port")])
def test_a_busy_port_is_told_in_one_line(processes, busy, free):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        dev = processes.start("dev", MAIN, busy, taken.getsockname()[1], free, 0, ready=False)
        assert dev.wait() == 2
    [line] = dev.output().splitlines()
    assert line.endswith(f"Address already in use. Choose another {busy}.")
