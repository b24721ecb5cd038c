"""The web hook inside a user's own ASGI app, with their code at hand, and its limits."""

import re
from decimal import Decimal
from urllib.parse import quote

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from limits import parse

from ripstop import App, Approval, Client, Context, OutcomeUnknown
from ripstop.journal import api_tokens
from ripstop.journal.db.transactions import transaction
from ripstop.journal.schedules import ticks
from ripstop.web import create_app, events, limits, server
from tests.support.refunds import Refunds
from tests.support.runs import wait_for_status
from tests.support.waiting import wait_until
from tests.web.desk import APPROVE, problem


@pytest.fixture
def app(tmp_path):
    app = App(f"sqlite:///{tmp_path / 'journal.db'}")

    @app.step(approval=Approval(role="treasurer"))
    def wire() -> None:
        raise OutcomeUnknown("the bank hung up")

    @app.workflow
    async def payment(ctx: Context) -> None:
        await ctx.step(wire)

    @app.workflow
    async def payroll(ctx: Context) -> None:
        await ctx.child(payment, {})

    @app.workflow
    async def delivery(ctx: Context, parcels: int) -> list:
        return [await ctx.receive("arrived") for _ in range(parcels)]

    return app


def mounted(app):
    site = FastAPI()
    site.mount("/ops", create_app(app))
    return TestClient(site, base_url="http://127.0.0.1/ops")


def journal(app):
    return app.client()._connection.journal


def token(app, name="ana", *roles):
    return {"Authorization": f"Bearer {api_tokens.create(journal(app), name, roles)}"}


def test_a_mounted_app_checks_inputs_at_once_and_keeps_its_prefix(app):
    http, ana = mounted(app), token(app)
    for body, cause in (({"workflow": "delivry"}, "Did you mean 'delivery'"), ({"workflow": "delivery"}, "parcels")):
        assert cause in problem(http.post("/api/runs", json=body, headers=ana), 422)["detail"]
    assert app.client().runs() == []
    for id in "ab":
        started = http.post("/api/runs", json={"workflow": "delivery", "inputs": {"parcels": 2}, "id": id}, headers=ana)
    assert started.headers["location"] == "/ops/api/runs/b"
    assert http.get("/api/runs?limit=1", headers=ana).links["next"]["url"].endswith("/ops/api/runs?limit=1&after=b")
    assert http.get("/openapi.json", headers=ana).json()["servers"] == [{"url": "/ops"}]

    once, path = ana | {"Idempotency-Key": "first"}, "/api/runs/b/signals/arrived"
    assert [http.post(path, json={"kg": 1.5}, headers=once).json()["new"] for _ in range(2)] == [True, False]
    http.post(path, headers=ana)
    with app.worker():
        assert app.client().get("b").result(30) == [{"kg": 1.5}, None]


def test_a_step_with_a_role_is_settled_only_by_that_role(app):
    http, manager, treasurer = mounted(app), token(app, "ana", "manager"), token(app, "bo", "treasurer")
    with app.worker():
        parent = app.client().start("payroll")
        (approval,) = wait_until(app.client().approvals)
        for run in (parent.id, approval.run):
            assert "role treasurer" in problem(http.post(f"/api/runs/{run}/cancel", headers=manager), 403)["detail"]
        http.post(f"/api/approvals/{approval.id}", json=APPROVE, headers=treasurer)
        wait_until(lambda: app.client().runs("in_doubt"))
        path = f"/api/runs/{approval.run}/resolve"
        for step in ("wire", approval.step):
            problem(http.post(path, json={"step": step, "resolution": "retry"}, headers=manager), 403)
        assert http.post(path, json={"step": "wire", "resolution": "happened"}, headers=treasurer).status_code == 200
        assert parent.result(30) is None


def test_a_key_is_released_only_by_its_tenant_and_role_also_after_pruning(app):
    bank, http, acme = Refunds(app), mounted(app), app.client(tenant="acme")
    path = f"/api/keys/{quote('refund:a/b?', safe='')}"

    def bearer(*roles, tenant="acme", **options):
        return {"Authorization": f"Bearer {api_tokens.create(journal(app), 'ana', roles, tenant, **options)}"}

    with app.worker():
        run = acme.start("pay", {"order": "a/b?", "amount": 500})
        (approval,) = wait_until(acme.approvals)
        assert "in use" in problem(http.post(f"{path}/release", headers=bearer("manager")), 409)["detail"]
        acme.approve(approval.id, by="bo")
        run.result(30)
        assert acme.prune("0s").runs == 1
        assert http.get(path, headers=bearer(scope="start")).json()["result"] == "re_1"
        for stranger in (bearer("manager", tenant="bolt"), bearer("manager", tenant=None)):
            problem(http.get(path, headers=stranger), 404)
            problem(http.post(f"{path}/release", headers=stranger), 404)
        problem(http.post(f"{path}/release?tenant=acme", headers=bearer("manager", tenant="bolt")), 404)
        for lacking in (bearer("clerk"), bearer("manager", scope="decide"), bearer("manager", scope="start")):
            problem(http.post(f"{path}/release", headers=lacking), 403)
        problem(http.post(f"{path}/release", json={"coment": "x"}, headers=bearer("manager")), 422)

        once = bearer("manager", tenant=None) | {"Idempotency-Key": "event-7"}
        for state in ("free", "done"):
            key = http.post(f"{path}/release?tenant=acme", json={"comment": "Failed"}, headers=once).json()
            assert (key["state"], [(each["by"], each["comment"]) for each in key["releases"]]) == (
                state,
                [("ana", "Failed")],
            )
            acme.start("pay", {"order": "a/b?"}).result(30)
    assert len(bank.ledger) == 2


def test_only_the_health_check_is_open(app):
    http = mounted(app)
    assert http.get("/healthz").json() == {"status": "ok"}
    paths = http.get("/openapi.json", headers=token(app)).json()["paths"]
    assert paths.pop("/healthz") and len(paths) > 10
    for path, methods in paths.items():
        for method in methods:
            refused = http.request(method, re.sub(r"\{\w+\}", "x", path))
            assert problem(refused, 401) and "default-src 'none'" in refused.headers["content-security-policy"]
    problem(http.get("/docs"), 404)


def test_a_revoked_token_is_refused_and_its_stream_ends(app, monkeypatch):
    http, ana, run = mounted(app), token(app), app.client().start("payment")
    stream = events.stream
    monkeypatch.setattr(events, "RECHECK_AFTER", -1)
    monkeypatch.setattr(
        events, "stream", lambda *args, **kw: api_tokens.revoke(journal(app), "ana") and stream(*args, **kw)
    )
    followed = http.get(f"/api/runs/{run.id}/events", headers=ana)
    assert (followed.status_code, followed.text) == (200, "")
    problem(http.get("/api/runs", headers=ana), 401)


def test_guessing_is_refused_and_locks_out_no_right_token(app):
    http = mounted(app)
    for guess in [0] * 5 + list(range(limits.WRONG_TOKENS.amount)) + [0]:
        problem(http.get("/api/runs", headers={"Authorization": f"Bearer {guess}"}), 401)
    refused = http.get("/api/runs", headers={"Authorization": "Bearer another"})
    assert problem(refused, 429) and 0 < int(refused.headers["retry-after"]) <= 60
    assert http.get("/api/runs", headers=token(app)).status_code == 200


def test_a_stuck_run_is_resumed_in_the_name_of_the_token(app):
    http, changed = mounted(app), App(app.settings.database_url)

    @changed.workflow
    async def delivery(ctx: Context, parcels: int) -> None:
        await ctx.sleep("1h")

    with app.worker():
        run = app.client().start("delivery", {"parcels": 1})
        wait_until(run.steps)
    with changed.worker():
        run.signal("arrived", 7)
        assert run.wait(30) == "stuck"
    resumed = http.post(f"/api/runs/{run.id}/resume", headers=token(app))
    assert resumed.status_code == 200 and resumed.json()["status"] != "stuck"
    with app.worker():
        assert run.result(30) == [7]
    assert [event.data["by"] for event in run.events() if event.type == "operation"] == ["ana"]


def test_streams_are_limited_for_each_tenant_and_a_closed_one_frees_its_place(app, monkeypatch):
    monkeypatch.setattr(events, "MOST_STREAMS", 1)
    run = Client.from_settings(app.settings, tenant="north").start("payment")
    north = {"Authorization": f"Bearer {api_tokens.create(journal(app), 'bo', (), 'north')}"}
    with (
        server.listen("127.0.0.1", 0) as listener,
        server.in_background(create_app(app), listener),
        httpx.Client(base_url=f"{server.url_of(listener)}/api/runs/{run.id}", trust_env=False) as http,
    ):
        with http.stream("GET", "/events", headers=north) as stream:
            lines = stream.iter_lines()
            assert next(lines)
            problem(http.get("/events?follow=false", headers=north), 429)
            assert http.get("/events?follow=false", headers=token(app)).status_code == 200
            lines.close()
        wait_until(lambda: http.get("/events?follow=false", headers=north).status_code == 200)


def test_the_limits_cover_the_console(app, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS", parse("2 per hour"))
    http = mounted(app)
    assert http.post("/login", content=b"x" * (app.settings.max_payload + 1)).status_code == 413
    assert http.get("/login").headers["x-frame-options"] == "DENY"
    problem(http.get("/login"), 429)


def test_a_tenant_cannot_stop_a_schedule_by_taking_its_next_id(app):
    Client.from_settings(app.settings, tenant="nosy").start("payment", id="nightly-next")
    owner = Client.from_settings(app.settings, tenant="north")
    owner.schedule("nightly", "payment", every="1d")
    transaction(lambda tx: ticks.start(tx, ticks.lock(tx, "north", "nightly"), "nightly-next", 0))(journal(app))
    (run,) = owner.runs()
    assert run.id.startswith("nightly-next-") and owner.schedules()[0].last_run == run.id


def test_a_signal_is_held_to_the_schema_of_the_receive_that_waits(app):
    @app.workflow
    async def till(ctx):
        return str(await ctx.receive("paid", schema=Decimal))

    http, ana, path = mounted(app), token(app), "/api/runs/t/signals/paid"
    with app.worker():
        wait_for_status(run := app.client().start(till, id="t"), "sleeping")
        assert "signal paid is" in problem(http.post(path, json="much", headers=ana), 422)["detail"]
        http.post(path, content="12.50", headers=ana | {"Content-Type": "application/json"})
        assert run.result(30) == "12.50"
