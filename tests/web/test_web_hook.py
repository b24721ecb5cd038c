"""Deciding approvals over HTTP, and the tokens that allow it."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from typer.testing import CliRunner

from ripstop.cli.admin import commands
from ripstop.client.connection import Connection
from ripstop.errors import Conflict, NotFound, UsageError
from ripstop.journal import api_tokens
from ripstop.settings import Settings
from tests.support.waiting import wait_until
from tests.web.desk import APPROVE, problem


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


@pytest.mark.parametrize("verdicts", [["approve"] * 50, ["reject", "approve"] * 25], ids=["approvals", "mixed"])
def test_of_50_simultaneous_decisions_one_wins(desk, verdicts):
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


def test_of_50_simultaneous_approvers_two_are_taken_and_one_payment_is_made(desk):
    run, path = desk.pause("large", {"amount": "7002"})
    together = threading.Barrier(50)

    def approve(number):
        headers = desk.token(f"manager-{number}")
        together.wait(30)
        return desk.http.post(path, json=APPROVE, headers=headers)

    with ThreadPoolExecutor(50) as pool:
        responses = list(pool.map(approve, range(50)))
    taken = {f"manager-{number}" for number, response in enumerate(responses) if response.status_code == 200}
    assert len(taken) == 2 and [response.status_code for response in responses].count(409) == 48
    assert set(run.result(30)) == taken == set(desk.http.get(path, headers=desk.token()).json()["approved_by"])
    assert (desk.folder / "ledger").read_text().split().count("7002") == 1


def test_a_call_stays_open_for_its_second_approver_who_must_have_seen_the_edit(desk):
    (run, path), ana, bo = desk.pause("large", {"amount": "7003"}), desk.token("ana"), desk.token("bo")
    stale = {"revision": desk.http.get(path, headers=bo).json()["revision"]}
    edited = desk.http.post(path, json=APPROVE | stale | {"edit": {"amount": 9003}}, headers=ana)
    now = edited.json()
    assert (edited.status_code, now["open"], now["decision"], now["approved_by"]) == (200, True, None, ["ana"])
    for decision in ("approve", "reject"):
        problem(desk.http.post(path, json={"decision": decision} | stale, headers=bo), 409)
    fresh = APPROVE | {"revision": now["revision"]}
    assert desk.http.post(path, json=fresh, headers=desk.token("Ana")).json()["approved_by"] == ["ana"]
    wait_until(lambda: not desk.http.get(path, headers=bo).json()["in_review"])  # until then it stays open
    assert desk.http.post(path, json=fresh, headers=bo).json()["open"] is False
    assert run.result(30) == ["ana", "bo"]

    document = desk.http.get("/openapi.json", headers=bo).json()
    assert document["components"]["schemas"]["ApprovalInfo"]["properties"].keys() == now.keys()
    assert "revision" in str(document["paths"]["/api/approvals/{id}"]["post"]["requestBody"])


def test_approvals_come_in_pages_even_as_they_are_decided(desk):
    waiting, manager = [desk.pause(tenant="paged")[1] for _ in range(3)], desk.token(tenant="paged")
    first = desk.http.get("/api/approvals?limit=2", headers=manager)
    assert desk.http.post(waiting[1], json={"decision": "reject"}, headers=manager).status_code == 200
    second = desk.http.get(first.links["next"]["url"], headers=manager)
    assert [f"/api/approvals/{each['id']}" for each in first.json() + second.json()] == waiting
    assert not second.links
    assert desk.http.get(waiting[1], headers=manager).json()["open"] is False
    problem(desk.http.get(waiting[0], headers=desk.token(roles=[])), 403)


def test_the_server_outlasts_its_database(desk, postgres):
    manager = desk.token()
    postgres.stop()
    try:
        assert "postgresql" not in problem(desk.http.get("/api/approvals", headers=manager), 503)["detail"]
    finally:
        postgres.start()
    assert desk.http.get("/api/approvals", headers=manager).status_code == 200


def token_command(*words):
    return CliRunner().invoke(commands, ["token", *words], catch_exceptions=False).stdout


def test_a_token_is_printed_alone_and_stored_hashed():
    (token,) = token_command("create", "desk", "--role=b", "--role=a", "--tenant=north").split()
    journal = Connection(Settings.load(), None).journal
    assert api_tokens.find(journal, token) == api_tokens.Bearer("desk", ("a", "b"), "north")
    with closing(sqlite3.connect(".ripstop/journal.db")) as database:
        assert token not in "".join(database.iterdump())


def test_tokens_are_listed_and_revoked_by_id_name_or_themselves():
    north, south, other = (
        json.loads(token_command("create", *words.split(), "--json"))
        for words in ("ana --tenant=north", "ana --tenant=south --start-only", "bo --decide-only")
    )
    assert [each["scope"] for each in (north, south, other)] == ["all", "start", "decide"]
    assert all(state in token_command("list") for state in ("active", "starts only", "decides only"))
    assert "ripstop_" not in token_command("list", "--json")
    with pytest.raises(UsageError, match="not both"):
        token_command("create", "cy", "--start-only", "--decide-only")
    with pytest.raises(Conflict, match="several tenants"):
        token_command("revoke", "ana")
    with pytest.raises(NotFound, match="Did you mean 'ana'"):
        token_command("revoke", "anna")
    journal = Connection(Settings.load(), None).journal
    for made, which in ((north, north["id"].upper()), (south, "ana"), (other, f"{other['token']}\r\n")):
        assert api_tokens.find(journal, made["token"])
        assert made["id"] in token_command("revoke", which)
        assert api_tokens.find(journal, made["token"]) is None
    assert all(each["revoked_at"] for each in json.loads(token_command("list", "--json")))
