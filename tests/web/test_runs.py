"""Starting, watching and steering runs over HTTP, and who may."""

import json
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from tests.support.waiting import wait_until
from tests.web.desk import APPROVE, problem

STEERING = {"cancel": None, "resume": None, "signals/paid": 1, "resolve": {"step": "wire", "resolution": "fail"}}


def reaches(desk, path, headers, status):
    return wait_until(lambda: (run := desk.http.get(path, headers=headers).json())["status"] == status and run)


def messages(lines):
    fields = {}
    for line in lines:
        if line and not line.startswith(":"):
            fields.update([line.split(": ", 1)])
        elif fields:
            yield fields | {"data": json.loads(fields["data"])}
            fields = {}


def test_a_run_is_started_once_and_shown_with_its_steps(desk):
    manager, id = desk.token(), "orders/81 café?"
    body = f'{{"workflow": "main", "id": "{id}", "inputs": {{"amount": 0.1234567890123456789}}}}'
    for _ in range(2):
        started = desk.http.post("/api/runs", content=body, headers=manager)
        assert (started.status_code, started.json()["id"]) == (201, id)
    assert started.headers["location"] == f"/api/runs/{quote(id, safe='')}"
    problem(desk.http.post("/api/runs", json={"workflow": "main", "id": id}, headers=manager), 409)
    (step,) = reaches(desk, started.headers["location"], manager, "paused")["steps"]
    desk.http.post(f"/api/approvals/{step['approval']}", json=APPROVE, headers=desk.token("colleague"))
    assert reaches(desk, started.headers["location"], manager, "succeeded")["result"] == "paid 0.1234567890123456789"


def test_runs_are_filtered_and_come_in_pages(desk):
    token = desk.token(tenant="lister")
    for id in ("a_1", "ab1", "A_2", "c"):
        body = {"workflow": "unserved", "id": id, "labels": {"team": f"team-{id}"}, "delay": "1h"}
        assert desk.http.post("/api/runs", json=body, headers=token).json()["tenant"] == "lister"

    def listed(query):
        response = desk.http.get(f"/api/runs?{query}", headers=token)
        rest = listed(response.links["next"]["url"].partition("?")[2]) if response.links else []
        return [run["id"] for run in response.json()] + rest

    assert listed("limit=3") == listed("status=Queued,failed&search=") == ["c", "A_2", "ab1", "a_1"]
    assert listed("search=a_&limit=1") == ["A_2", "a_1"]
    assert listed("search=team-c") == listed("label=team=team-c") == ["c"]
    assert listed("search=%25") == listed("status=failed") == []
    for query in ("state=failed", "status=done", "limit=0", "limit=1001", "since=soon", "search=%00", "label=team"):
        problem(desk.http.get(f"/api/runs?{query}", headers=token), 422)


def test_a_tenant_neither_sees_nor_disturbs_another(desk):
    (run, approval), stranger = desk.pause(tenant="private"), desk.token(tenant="nosy")

    def answers(id):
        sent = [desk.http.post(f"/api/runs/{id}/{to}", json=body, headers=stranger) for to, body in STEERING.items()]
        sent += [
            desk.http.get(f"/api/runs{path}", headers=stranger) for path in (f"/{id}", f"/{id}/events", f"?after={id}")
        ]
        return [problem(response, 404)["detail"].replace(id, "") for response in sent]

    assert answers(run.id) == answers("no-such-run")
    problem(desk.http.get(approval, headers=stranger), 404)
    for path in ("runs", "runs?tenant=private", f"runs?search={run.id}", f"approvals?run={run.id}"):
        assert desk.http.get(f"/api/{path}", headers=stranger).json() == []
    for headers, tenant, runs in (
        (stranger, "private", []),
        (desk.token(), "private", [run.id]),
        (desk.token(), "x", []),
    ):
        listed = desk.http.get(f"/api/approvals?tenant={tenant}", headers=headers).json()
        assert [each["run"] for each in listed] == runs
    assert "ripstop_open_approvals 0" in desk.http.get("/metrics", headers=stranger).text
    clashes = [
        desk.http.post("/api/runs", json={"workflow": name, "id": run.id}, headers=stranger) for name in ("main", "x")
    ]
    assert {problem(clash, 409)["detail"] for clash in clashes} == {f"The id {run.id} is taken. Choose another."}
    problem(desk.http.post("/api/runs", json={"workflow": "main", "tenant": "private"}, headers=stranger), 403)
    assert run.status() == "paused"


def test_a_token_that_only_decides_steers_nothing(desk):
    (run, approval), approver = desk.pause(), desk.token(scope="decide")
    doubtful, _ = desk.pause("doubt")
    problem(desk.http.post("/api/runs", json={"workflow": "main"}, headers=approver), 403)
    for to, body in STEERING.items():
        problem(desk.http.post(f"/api/runs/{doubtful.id}/{to}", json=body, headers=approver), 403)
    assert desk.http.post(approval, json=APPROVE, headers=approver).status_code == 200
    assert run.result(30) == "paid 500"


def test_a_token_that_only_starts_settles_nothing_whatever_its_roles(desk):
    (paused, approval), service = desk.pause(), desk.token("shop", scope="start")
    started = desk.http.post("/api/runs", json={"workflow": "doubt"}, headers=service)
    reaches(desk, path := started.headers["location"], service, "in_doubt")
    for to, body in STEERING.items():
        problem(desk.http.post(f"{path}/{to}", json=body, headers=service), 403)
    assert "only start and read" in problem(desk.http.post(approval, json=APPROVE, headers=service), 403)["detail"]
    problem(desk.http.get("/api/approvals", headers=service), 403)
    assert desk.http.get(f"{path}/events?follow=false", headers=service).status_code == 200
    assert (desk.http.get(path, headers=service).json()["status"], paused.status()) == ("in_doubt", "paused")


def test_a_step_in_doubt_is_resolved_in_the_name_of_the_token(desk):
    (run, _), manager = desk.pause("doubt"), desk.token()
    reaches(desk, f"/api/runs/{run.id}", manager, "in_doubt")
    path, word = f"/api/runs/{run.id}/resolve", {"step": "wire", "resolution": "happened"}
    for wrong, status in (({"result": 1}, 422), ({"attempt": 2}, 409), ({"step": "pay"}, 404), ({"retry": True}, 422)):
        problem(desk.http.post(path, json=word | wrong, headers=manager), status)
    problem(desk.http.post(f"/api/runs/{run.id}/resume", headers=manager), 409)
    assert (
        desk.http.post(path, json=word | {"result": {"price": 12.5, "weight": 2}}, headers=manager).status_code == 200
    )
    assert run.result(30) == {"price": "12.5", "weight": 2}
    assert run.steps()[0].decision["resolved_by"] == "manager"


@pytest.mark.parametrize("header", ["Last-Event-ID", None])
def test_events_go_on_after_the_last_one_heard(desk, header):
    (run, approval), manager = desk.pause(), desk.token()
    path = f"/api/runs/{run.id}/events"

    def after(cursor):
        return {"headers": manager | {header: cursor}} if header else {"headers": manager, "params": {"after": cursor}}

    heard = list(messages(desk.http.get(f"{path}?follow=false", headers=manager).iter_lines()))
    with desk.http.stream("GET", path, **after(heard[-1]["id"])) as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        desk.http.post(approval, json=APPROVE, headers=manager)
        rest = list(messages(stream.iter_lines()))
    assert [each["event"] for each in heard + rest].count("step_settled") == 1
    assert heard[0]["event"] not in [each["event"] for each in rest]
    assert rest[-1]["data"]["data"]["status"] == "succeeded"
    assert desk.http.get(path, **after(rest[-1]["id"])).status_code == 204
    problem(desk.http.get(path, **after("nonsense")), 422)


def test_open_streams_leave_the_threads_to_requests(desk):
    (run, _), manager = desk.pause(), desk.token()
    with ExitStack() as streams:
        for _ in range(45):  # the server has 40 threads
            stream = streams.enter_context(desk.http.stream("GET", f"/api/runs/{run.id}/events", headers=manager))
            assert stream.status_code == 200
        assert desk.http.post(f"/api/runs/{run.id}/cancel", json={"reason": "late"}, headers=manager).status_code == 200
        assert list(messages(stream.iter_lines()))[-1]["data"]["data"]["status"] == "cancelled"
    assert "by manager: late" in run.info().error


def test_a_run_is_started_with_a_priority(desk):
    def start(priority):
        return desk.http.post("/api/runs", json={"workflow": "main", "priority": priority}, headers=desk.token())

    assert [start(each).json()["priority"] for each in (" Low", None)] == ["low", "normal"]
    assert "'high', 'normal' or 'low'" in problem(start("urgent"), 422)["detail"]
