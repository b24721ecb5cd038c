"""The web hook on a real server and PostgreSQL, with a real worker."""

import re
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from ripstop import Client
from ripstop.client.connection import Connection
from ripstop.journal import tokens
from ripstop.settings import Settings
from tests.support.processes import Processes
from tests.support.waiting import wait_until

SHOP = Path(__file__).parents[1] / "cli" / "shop.py"
APPROVE = {"decision": "approve"}


class Desk:
    def __init__(self, database_url, folder, http):
        self.database_url, self.folder, self.http = database_url, folder, http

    def token(self, name="manager", roles=("manager",), tenant=None):
        journal = Connection(Settings.load(database_url=self.database_url, broker_url=""), None).journal
        return {"Authorization": f"Bearer {tokens.create(journal, name, roles, tenant)}"}

    def pause(self, workflow="main", inputs=None, tenant=None):
        """A paused run, and the path of its approval."""
        run = Client(self.database_url, "", tenant=tenant).start(workflow, inputs)
        (step,) = wait_until(run.steps)
        return run, f"/api/approvals/{step.approval}"

    def listed(self, headers):
        return {approval["run"] for approval in self.http.get("/api/approvals", headers=headers).json()}


@pytest.fixture(scope="module")
def desk(postgres, tmp_path_factory):
    database_url, folder = postgres.start().new_database(), tmp_path_factory.mktemp("desk")
    env = {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_BROKER_URL": "", "RIPSTOP_MAX_PAYLOAD": "256KB"}
    with Processes(folder) as processes:
        processes.start("worker", SHOP, env=env, cwd=folder, ready=False)
        server = processes.serve("--port", 0, env=env)
        url = re.search(r"http://127\.0\.0\.1:\d+", server.output())[0]
        with httpx.Client(base_url=url, timeout=30, trust_env=False) as http:
            yield Desk(database_url, folder, http)
        assert server.terminate() == 0
        assert "Traceback" not in server.output() and "ripstop_" not in server.output()


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()


def test_an_edit_keeps_its_digits_and_the_token_names_the_decider(desk):
    (run, path), manager = desk.pause(), desk.token()
    body = '{"decision": "approve", "edit": {"amount": 0.1234567890123456780}, "by": "director"}'
    for _ in range(2):
        response = desk.http.post(path, content=body, headers=manager)
        assert (response.status_code, response.json()["decision"]["by"]) == (200, "manager")
    assert run.result(30) == "paid 0.1234567890123456780"
    assert problem(desk.http.post(path, json={"decision": "reject"}, headers=manager), 409)["by"] == "manager"


def test_no_refusal_harms_the_run(desk):
    (run, path), manager = desk.pause(), desk.token()
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic eDp5"}):
        response = desk.http.post(path, content="{not json", headers=headers)
        assert problem(response, 401) and response.headers["www-authenticate"].startswith("Bearer")
    problem(desk.http.post(path, json=APPROVE, headers=desk.token("clerk", ["clerk"])), 403)
    for unknown in ("ap-0", "%00", "x" * 500):
        problem(desk.http.post(f"/api/approvals/{unknown}", json=APPROVE, headers=manager), 404)
    problem(desk.http.post(path, content=iter([b" " * 150_000] * 2), headers=manager), 413)
    for body in (
        b"",
        b"\xff{",
        b"[]",
        b"[" * 100_000,
        b'{"decision": "perhaps"}',
        b'{"decision": "answer", "value": 1}',
        b'{"decision": "approve", "edits": {"amount": 1}}',
        b'{"decision": "approve", "value": {"amount": 1}}',
        b'{"decision": "approve", "edit": {"order": "9"}}',
        b'{"decision": "approve", "edit": {"amount": "\\ud800"}}',
        b'{"decision": "approve", "edit": {"amount": NaN}}',
        b'{"decision": "approve", "edit": {"amount": %b}}' % (b"[" * 500 + b"]" * 500),
    ):
        problem(desk.http.post(path, content=body, headers=manager), 422)
    assert desk.http.post(path, json={"decision": "Approve"}, headers=manager).status_code == 200
    assert run.result(30) == "paid 500"


def test_a_token_sees_only_its_roles_and_its_tenant(desk):
    (run, path), stranger = desk.pause("hostile", tenant="north"), desk.token(tenant="south")
    assert desk.listed(desk.token(tenant="north")) == {run.id} <= desk.listed(desk.token())
    assert desk.listed(stranger) == desk.listed(desk.token(roles=[], tenant="north")) == set()
    problem(desk.http.post(path, json=APPROVE, headers=stranger), 404)


def test_a_late_decision_is_gone(desk):
    run, path = desk.pause("hurried")
    wait_until(lambda: run.status() == "failed")
    problem(desk.http.post(path, json=APPROVE, headers=desk.token()), 410)


def test_a_malformed_answer_is_refused_and_a_good_one_works(desk):
    (run, path), clerk = desk.pause("survey"), desk.token("clerk", [])
    for given in ({}, {"value": "several"}, {"value": 1.5}, {"value": None}):
        problem(desk.http.post(path, json={"decision": "answer", **given}, headers=clerk), 422)
    assert desk.http.post(path, json={"decision": "answer", "value": 7}, headers=clerk).status_code == 200
    assert run.result(30) == 7


@pytest.mark.parametrize("verdicts", [["approve"] * 12, ["reject", "approve"] * 6], ids=["approvals", "mixed"])
def test_of_simultaneous_decisions_one_wins(desk, verdicts):
    amount = str(1000 + verdicts.count("approve"))
    run, path = desk.pause(inputs={"amount": amount})
    together = threading.Barrier(len(verdicts))

    def decide(number, verdict):
        headers = desk.token(f"manager-{number}")
        together.wait(30)
        return desk.http.post(path, json={"decision": verdict}, headers=headers)

    with ThreadPoolExecutor(len(verdicts)) as pool:
        responses = list(pool.map(decide, range(len(verdicts)), verdicts))
    (won,) = [response.json()["decision"] for response in responses if response.status_code == 200]
    assert {problem(response, 409)["by"] for response in responses if response.status_code != 200} == {won["by"]}
    approved, ledger = won["decision"] == "approve", desk.folder / "ledger"
    wait_until(lambda: run.status() == ("succeeded" if approved else "failed"))
    assert (ledger.read_text().split() if ledger.exists() else []).count(amount) == approved


def test_only_the_health_check_is_open(desk):
    assert desk.http.get("/healthz").json() == {"status": "ok"}
    problem(desk.http.get("/api/approvals"), 401)
    for path in ("/", "/docs", "/redoc", "/openapi.json"):
        problem(desk.http.get(path), 404)


def test_the_server_outlasts_its_database(desk, postgres):
    manager = desk.token()
    postgres.stop()
    try:
        assert "postgresql" not in problem(desk.http.get("/api/approvals", headers=manager), 503)["detail"]
    finally:
        postgres.start()
    assert desk.http.get("/api/approvals", headers=manager).status_code == 200


def test_a_token_is_printed_alone_and_stored_hashed():
    command = [sys.executable, "-m", "ripstop", "token", "create", "desk", "--role=b", "--role=a", "--tenant=north"]
    (token,) = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    journal = Connection(Settings.load(), None).journal
    assert tokens.find(journal, token) == tokens.Bearer("desk", ("a", "b"), "north")
    with closing(sqlite3.connect(".ripstop/journal.db")) as database:
        assert token not in "".join(database.iterdump())
