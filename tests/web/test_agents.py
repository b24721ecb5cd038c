"""The routes of stored agents and their catalogue."""

import re
import time
from dataclasses import replace

import pytest

from ripstop import App, Approval
from ripstop.journal import api_tokens
from ripstop.kernel.workflows import OVERRIDES
from ripstop.notices import links
from ripstop.tools import RestServer
from tests.web import billing
from tests.web.desk import APPROVE, problem
from tests.web.test_application import journal, mounted

FINDER = {"name": "finder", "description": "Find an invoice", "selection": "keyword"}
PAYER = FINDER | {"name": "payer", "description": "Send a refund, and pay a salary"}


@pytest.fixture
def server():
    with billing.serving() as started:
        yield started


@pytest.fixture
def app(server, monkeypatch):
    billing.script_the_model(monkeypatch)
    app, approve = App(), {"send_refund": Approval(), "pay_salary": Approval(role="treasurer")}
    app.use(RestServer("billing", server.url, effects=dict.fromkeys(billing.READS, "read"), approve=approve))
    return app


@pytest.fixture
def caller(app):
    def with_token(name="ana", roles=(), tenant=None, **options):
        http = mounted(app)
        http.headers["Authorization"] = f"Bearer {api_tokens.create(journal(app), name, roles, tenant, **options)}"
        return http

    return with_token


def create(http, body=FINDER, **more):
    """The new agent's path."""
    created = http.post("/api/agents", json=body | more)
    assert created.status_code == 201, created.text
    return created.headers["location"].removeprefix("/ops")


def names(response):
    return [each["name"] for each in response.json()]


def test_another_owners_agent_is_not_found(caller):
    http = caller()
    path, own = create(http, ownerId="ann"), create(http, ownerId="bo")
    assert http.get("/api/agents/finder?ownerId=bo").json() == http.get(own).json()
    for response in (
        *(http.get(f"{path}{route}?ownerId=bo") for route in ("", "/config")),
        *(http.delete(f"{path}{route}ownerId=bo") for route in ("?", "/session?sessionId=s&")),
        http.post(f"{path}/run", json={"query": "Hello", "ownerId": "bo"}),
    ):
        problem(response, 404)
    problem(http.get("/api/agents/finder?ownerId="), 422)


def test_an_agent_is_created_once_then_listed_shown_and_deleted(caller):
    http = caller()
    path = create(http, ownerId=7, tenant_id="north")
    agent = http.get(path).json()
    assert (agent["owner"], agent["tenant"], agent["permissions"]) == ("7", "north", ["read"])
    assert [(tool["name"], bool(tool["reason"])) for tool in agent["tools"]] == [("find_invoice", True)]
    again = http.post("/api/agents", json=FINDER | {"name": "other", "tenantId": "north", "ownerId": "7"})
    assert (again.status_code, again.json()["id"]) == (200, agent["id"])
    assert "invoice" in http.get(f"{path}/config").json()["instructions"]

    create(http, PAYER, owner_id="bo")
    for query in ("ownerId=7", "owner_id=7", "owner=7", "tenantId=north", "tenant_id=north&status=Active"):
        assert names(http.get(f"/api/agents?{query}")) == ["finder"]
    first = http.get("/api/agents?limit=1")
    assert (names(first), names(http.get(first.links["next"]["url"]))) == (["payer"], ["finder"])

    assert http.delete(path).json()["status"] == "deleted"
    problem(http.post(f"{path}/run", json={"query": "Hello"}), 404)
    assert (names(http.get("/api/agents")), names(http.get("/api/agents?status=deleted"))) == (["payer"], ["finder"])


def test_what_is_refused_names_the_cause_and_creates_nothing(app, caller):
    http = caller()
    for wrong, cause in (
        ({"description": "Juggle flaming torches"}, "tool"),
        ({"description": " "}, "Describe"),
        ({"ownerId": "a", "owner_id": "b"}, "twice"),
        ({"onwerId": "a"}, "onwerId"),
        ({"kind": "lively"}, "static"),
    ):
        assert cause in problem(http.post("/api/agents", json=FINDER | wrong), 422)["detail"]
    assert http.get("/api/agents?status=all").json() == []
    problem(http.get("/api/agents?onwer=a"), 422)
    path = create(http)
    for wrong in ({"query": ""}, {"wait": "2m"}, {"maxIterations": 0}, {"autoApprove": "false"}, {"userId": "\0"}):
        problem(http.post(f"{path}/run", json={"query": "Hello"} | wrong), 422)
    assert app.client().runs() == []


def test_a_run_is_queued_once_and_may_be_waited_for(app, caller, server):
    path, service = create(caller()), caller("shop", scope="start")
    asked = {"query": "use-find_invoice", "run_id": "ask/1", "maxIterations": 3, "priority": "High"}
    queued = service.post(f"{path}/run", json=asked | {"wait": 0.01})
    assert (queued.status_code, queued.headers["location"]) == (201, "/ops/api/runs/ask%2F1")
    assert queued.json()["priority"] == "high"
    assert queued.json()["result"] is None and "worker" in queued.json()["warning"]
    with app.worker():
        answered = service.post(f"{path}/run", json=asked | {"wait": "60s"}).json()
    assert (answered["id"], answered["status"], len(server.calls)) == ("ask/1", "succeeded", 1)
    assert "did find_invoice" in answered["result"]
    assert answered.keys() - {"warning"} == service.get("/api/runs").json()[0].keys()
    problem(service.post(f"{path}/run", json=asked | {"query": "Something else"}), 409)


def test_a_session_with_an_open_turn_conflicts(app, caller):
    path, who = create(http := caller(), PAYER), {"userId": "u1", "sessionId": "s1"}
    with app.worker():
        paused = http.post(f"{path}/run", json=who | {"query": "use-send_refund", "wait": 60}).json()
        assert paused["status"] == "paused"
        problem(http.post(f"{path}/run", json=who | {"query": "Hello"}), 409)
        problem(http.delete(f"{path}/session", params=who), 409)
        assert (paused["started_by"], paused["user"]) == ("ana", "u1")
        approval = f"/api/approvals/{http.get('/api/approvals').json()[0]['id']}"
        for involved in (http, caller("u1")):
            problem(involved.post(approval, json=APPROVE), 403)
        caller("bo").post(approval, json=APPROVE)
        app.client().get(paused["id"]).result(60)
    assert "sessionId" in problem(http.delete(f"{path}/session"), 422)["detail"]
    problem(http.delete(f"{path}/session?user_id=u2&session_id=s1"), 409)
    assert http.request("DELETE", f"{path}/session", json=who).json() == {"turns": 1}
    assert http.delete(f"{path}/session", params=who).json() == {"turns": 0}


def test_auto_approval_needs_its_role_is_recorded_and_leaves_other_roles_their_steps(app, caller, server):
    path, asked = create(plain := caller(), PAYER), {"query": "use-send_refund", "autoApprove": True, "wait": 60}
    assert "role auto-approve" in problem(plain.post(f"{path}/run", json=asked), 403)["detail"]
    assert app.client().runs() == []
    robot = caller("robot", ["auto-approve"])
    with app.worker():
        done = robot.post(f"{path}/run", json=asked).json()
        held = robot.post(f"{path}/run", json=asked | {"query": "use-pay_salary"}).json()
    assert (done["status"], held["status"]) == ("succeeded", "paused")
    assert [call["name"] for call in server.calls] == ["send_refund"]
    assert "robot" in plain.get(f"/api/runs/{done['id']}").text
    problem(plain.post("/api/runs", json={"workflow": done["workflow"], "inputs": {OVERRIDES: {}}}), 422)


def test_the_tenant_of_the_token_wins(caller):
    operator, north, south = caller(), caller(tenant="north"), caller(tenant="south")
    theirs, ours = create(north), create(south, tenantId="north")
    assert [agent["tenant"] for agent in south.get("/api/agents?tenantId=north").json()] == ["south"]
    for stranger, tenant in ((south, "north"), (operator, "south")):
        for method, to in (("GET", ""), ("GET", "/config"), ("DELETE", ""), ("DELETE", "/session")):
            problem(stranger.request(method, theirs + to, params={"tenantId": tenant}), 404)
        problem(stranger.post(f"{theirs}/run", json={"query": "Hello", "tenantId": tenant}), 404)
    problem(south.get("/api/agents", params={"after": theirs.rpartition("/")[2]}), 404)
    assert south.post(f"{ours}/run", json={"query": "Hello", "tenantId": "north"}).json()["tenant"] == "south"
    assert operator.post(f"{theirs}/run", json={"query": "Hello"}).json()["tenant"] == "north"
    problem(south.post("/api/tools/refresh"), 403)


def test_narrow_tokens_and_links_get_only_their_routes(app, caller):
    app.settings = replace(app.settings, signing_key="k" * 32)
    id = create(caller()).rpartition("/")[2]
    approver, service = caller(roles=["auto-approve"], scope="decide"), caller(scope="start")
    link = {"Authorization": f"Bearer {links.make(app.settings, 'ap-1', 'link:ana', time.time() + 60)}"}
    paths = service.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if re.match("/api/(agents|tools)", path) for method in paths[path]]
    assert len(routes) == 10
    for method, path in routes:
        problem(approver.request(method, url := path.format(id=id)), 403)
        problem(service.request(method, url, headers=link), 401)
        expected = 200 if method == "get" else 422 if path.endswith("/run") else 403
        assert service.request(method, url).status_code == expected


def test_a_services_requests_ask_the_server_for_its_tools_once(caller, server):
    service = caller(scope="start")
    before = names(service.get("/api/tools"))
    server.schema = 200, [{"name": "list_customers"}]
    assert names(service.get("/api/tools")) == before != []


def test_the_catalogue_is_grouped_and_refreshed(caller, server):
    http = caller()
    assert [(each["tools"], each["problem"]) for each in http.post("/api/tools/refresh").json()] == [(4, None)]
    categories = http.get("/api/tools/categories").json()
    assert sorted(tool["name"] for tools in categories.values() for tool in tools) == sorted(billing.TOOLS)
    for category, tools in categories.items():
        assert http.get("/api/tools", params={"category": category}).json() == tools
    server.schema = 200, [{"name": name} for name in billing.TOOLS] + [{"name": "list_customers"}]
    assert "list_customers" not in names(http.get("/api/tools"))
    http.post("/api/tools/refresh")
    assert "list_customers" in names(http.get("/api/tools"))
