"""The console and the API under the login of the application that mounts them."""

import json
import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI, HTTPException, Request
from fastapi.testclient import TestClient
from starlette.authentication import UnauthenticatedUser
from starlette.middleware.sessions import SessionMiddleware

from ripstop import App, Approval, Context
from ripstop.errors import UsageError
from ripstop.journal import api_tokens
from ripstop.web import Identity, create_app, events, server
from tests.support.waiting import wait_until
from tests.web.desk import APPROVE, problem

ANA = {"name": "ana", "roles": ["manager"], "tenant": None}


@pytest.fixture
def app(database_url):
    app = App(database_url, "")

    @app.step(approval=Approval(role="manager"))
    def pay() -> str:
        return "paid"

    @app.workflow
    async def payment(ctx: Context) -> str:
        return await ctx.step(pay)

    return app


def from_session(request):
    return request.session.get("user")


def host(app, authenticate=from_session):
    """Each call stands for another server process."""
    site = FastAPI()
    site.add_middleware(SessionMiddleware, secret_key="of the host")

    @site.post("/session")
    async def set_session(request: Request):
        request.session["user"] = await request.json()

    site.mount("/ops", create_app(app, authenticate=authenticate))
    return site


def browser(app, user=ANA, **options):
    http = TestClient(host(app, **options), base_url="https://shop.test", follow_redirects=False)
    http.post("/session", content=json.dumps(user))
    return http


def held(app, tenant=None):
    with app.worker():
        run = app.client(tenant=tenant).start("payment")
        (approval,) = wait_until(lambda: app.client().approvals(run.id))
    return approval


def csrf_in(http):
    return re.search(r'name="csrf" value="(\w+)"', http.get("/ops/runs").text)[1]


def test_the_session_gives_the_name_roles_and_tenant(app):
    ours, theirs, http = held(app, "north"), held(app, "south"), browser(app, ANA | {"tenant": "north"})
    assert [each["id"] for each in http.get("/ops/api/approvals").json()] == [ours.id]
    assert http.get(f"/ops/runs/{theirs.run}").status_code == 404
    clerk = browser(app, ANA | {"roles": ["clerk"]})
    assert "role manager" in problem(clerk.post(f"/ops/api/approvals/{ours.id}", json=APPROVE), 403)["detail"]
    assert http.post(f"/ops/api/approvals/{ours.id}", json=APPROVE).json()["decision"]["by"] == "ana"


async def awaited(identity, request):
    return identity


@pytest.mark.parametrize(
    "authenticate",
    [
        lambda request: Identity("ana", {"manager"}),
        lambda request: SimpleNamespace(name=" ana ", roles=("manager",), tenant=None, email="ana@shop.test"),
        partial(awaited, ANA),
    ],
    ids=["identity", "object", "async"],
)
def test_a_caller_may_be_given_in_several_ways(app, authenticate):
    approval, http = held(app), browser(app, authenticate=authenticate)
    assert http.post(f"/ops/api/approvals/{approval.id}", json=APPROVE).json()["decision"]["by"] == "ana"


def test_an_unclear_caller_gets_nothing(app, caplog):
    approval, given = held(app), []
    http = browser(app, authenticate=lambda request: given[-1])
    for wrong in (
        True,
        False,
        "ana",
        {},
        ("ana", ["manager"], None),
        {"name": "ana"},
        {"name": "ana", "roles": [], "tenant_id": "north"},
        SimpleNamespace(name="ana", roles=["manager"], tenantId="north"),
        ANA | {"scopes": ["decide"]},
        SimpleNamespace(name="ana", roles=["manager"], org_id="north"),
        SimpleNamespace(**ANA, is_authenticated=lambda: False),
        Identity("ana", "manager"),
        *(ANA | {"name": name} for name in ("", 7, None)),
        *(ANA | {"roles": roles} for roles in ("manager", {"manager": False}, True, [None], [["manager"]])),
        *(ANA | {"tenant": tenant} for tenant in ("", 0, False)),
        *(ANA | {"scope": scope} for scope in ("openid email", None, ["all"])),
    ):
        given.append(wrong)
        problem(http.post(f"/ops/api/approvals/{approval.id}", json=APPROVE), 500)
        assert http.get("/ops/").status_code == 500
    assert 'Give a list of names, such as ["manager"]' in caplog.text
    for no_roles in (ANA | {"roles": None}, api_tokens.Bearer("ana", None, None)):
        given.append(no_roles)
        problem(http.post(f"/ops/api/approvals/{approval.id}", json=APPROVE), 403)
    with pytest.raises(UsageError, match="must be a function"):
        create_app(app, authenticate=ANA)


def test_a_user_who_is_not_authenticated_is_nobody(app):
    for stranger in (SimpleNamespace(**ANA, is_authenticated=False), UnauthenticatedUser()):
        problem(browser(app, authenticate=partial(awaited, stranger)).get("/ops/api/runs"), 401)


def test_a_scope_narrows_a_caller_as_it_does_a_token(app):
    problem(browser(app, ANA | {"scope": "decide"}).post("/ops/api/runs", json={"workflow": "payment"}), 403)
    service = browser(app, ANA | {"scope": "start"})
    assert service.post("/ops/api/runs", json={"workflow": "payment"}).status_code == 201
    assert service.get("/ops/").status_code == 403


def test_the_console_has_no_login_of_its_own(app):
    page = browser(app).get("/ops/")
    assert "ana" in page.text and "Log out" not in page.text and "ripstop" not in page.headers.get("set-cookie", "")
    stranger, journal = browser(app, None), app.client()._connection.journal
    login = api_tokens.begin_login(journal, api_tokens.create(journal, "bo"), 60)
    refused = stranger.get("/ops/", headers={"Cookie": f"ripstop_login={login}"})
    assert refused.status_code == 401 and "Log in to the application" in refused.text and "<form" not in refused.text
    assert stranger.get("/ops/login").status_code == stranger.post("/ops/login").status_code == 404
    problem(stranger.get("/ops/api/runs"), 401)


def test_the_host_may_send_a_stranger_to_its_own_login(app):
    def redirect(request):
        raise HTTPException(303, headers={"Location": f"/sign-in?next={request.url.path}"})

    http = browser(app, authenticate=redirect)
    for path in ("/ops/runs", "/ops/api/runs"):
        assert (http.get(path).status_code, http.get(path).headers["location"]) == (303, f"/sign-in?next={path}")
    assert http.get("/ops/healthz").status_code == 200
    ended = http.post("/ops/selection", data={"decision": "approve"})
    assert ended.status_code == 401 and "location" not in ended.headers
    assert "Your login has ended, so nothing was done" in ended.text
    assert 'href="/sign-in?next=/ops/selection"' in ended.text


def test_a_ripstop_token_stands_for_itself_and_any_other_is_the_hosts(app):
    approval, journal = held(app), app.client()._connection.journal
    http, path = browser(app), f"/ops/api/approvals/{approval.id}"
    revoked, service = api_tokens.create(journal, "old", ["manager"]), api_tokens.create(journal, "desk", ["manager"])
    api_tokens.revoke(journal, "old")
    problem(http.get(path, headers={"Authorization": f"Bearer {revoked}"}), 401)
    assert http.get(path, headers={"Authorization": "Bearer a.jwt.of-the-host"}).status_code == 200
    decided = http.post(path, content=json.dumps(APPROVE), headers={"Authorization": f"Bearer {service}"})
    assert decided.json()["decision"]["by"] == "desk"


def test_the_api_refuses_what_another_site_could_send(app):
    approval, http = held(app), browser(app)
    path, as_json = f"/ops/api/approvals/{approval.id}", {"Content-Type": "application/json; charset=utf-8"}
    for headers in (
        {},
        {"Content-Type": "text/plain; application/json"},
        {"Content-Type": "application/x-www-form-urlencoded"},
        *(as_json | {"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")),
        *(as_json | {"Origin": origin} for origin in ("null", "https://other.test", "https://shop.test:8443")),
    ):
        problem(http.post(path, content=json.dumps(APPROVE), headers=headers), 403)
        problem(http.post(f"/ops/api/runs/{approval.run}/cancel", headers=headers), 403)
    problem(http.delete("/ops/api/agents/x", headers={"Sec-Fetch-Site": "cross-site"}), 403)
    assert app.client().approval(approval.id).open
    for headers in ({"Origin": "https://shop.test"}, {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.test"}):
        assert http.post(path, content=json.dumps(APPROVE), headers=as_json | headers).status_code == 200


def test_behind_a_proxy_that_rewrites_host_the_public_url_names_the_origin(app):
    path, behind = f"/ops/api/approvals/{held(app).id}", {"Origin": "http://ops.test"}
    assert "RIPSTOP_PUBLIC_URL" in problem(browser(app).post(path, json=APPROVE, headers=behind), 403)["detail"]
    http = browser(replace(app.settings, public_url="http://Ops.test:80/ops"))
    for other in ({"Origin": "http://ops.test:81"}, {"Origin": "null"}, behind | {"Sec-Fetch-Site": "same-site"}):
        problem(http.post(path, json=APPROVE, headers=other), 403)
    assert http.post(path, json=APPROVE, headers=behind).status_code == 200


def test_a_signaller_is_found_in_a_real_journal(app):
    @app.workflow
    async def order(ctx: Context) -> str:
        await ctx.receive("go")
        return await ctx.child("payment", {})

    http = browser(app)
    with app.worker():
        assert http.post(f"/ops/api/runs/{app.client().start('order').id}/signals/go", json=1).status_code == 200
        (approval,) = wait_until(app.client().approvals)
    assert "sent a signal" in problem(http.post(f"/ops/api/approvals/{approval.id}", json=APPROVE), 403)["detail"]
    assert "0 waiting for you" in http.get("/ops/").text


def test_a_form_works_on_any_server_process_and_only_for_its_person(app):
    approval, first, second = held(app), browser(app), browser(app)
    path, form = f"/ops/runs/{approval.run}", {"operation": "cancel", "csrf": csrf_in(first)}
    for csrf in ("", *(csrf_in(browser(app, ANA | other)) for other in ({"name": "bo"}, {"tenant": "north"}))):
        assert second.post(path, data=form | {"csrf": csrf}).status_code == 403
    assert second.post(path, data=form, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert "nothing was done" in browser(app, None).post(path, data=form).text
    assert app.client().approval(approval.id).open
    assert second.post(path, data=form).status_code == 303


@pytest.mark.parametrize("change", ["logged out", "redirected", "demoted", "only in its cookie"])
def test_a_stream_ends_with_its_login(app, monkeypatch, change):
    approval, user = held(app), [ANA]
    monkeypatch.setattr(events, "RECHECK_AFTER", -1)
    if change == "only in its cookie":
        monkeypatch.setattr(events, "HOSTS_STREAM_LASTS", -1)

    def authenticate(request):
        if user[-1] == "redirected":
            raise HTTPException(303, headers={"Location": "/sign-in"})
        return user[-1]

    with (
        server.listen("127.0.0.1", 0) as listener,
        server.in_background(host(app, authenticate), listener),
        httpx.stream("GET", f"{server.url_of(listener)}/ops/api/runs/{approval.run}/events", trust_env=False) as stream,
    ):
        lines = stream.iter_lines()
        if change != "only in its cookie":
            assert "event: status_changed" in lines
            user.append({"logged out": None, "demoted": ANA | {"roles": []}}.get(change, change))
        app.client().approve(approval.id, by="bo")
        assert stream.status_code == 200 and "event: decision" not in list(lines)
