"""A caller who only decides reads only the runs in which their roles have a say."""

import re
import time
from contextlib import suppress
from itertools import product
from urllib.parse import quote, urlencode

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient
from limits import parse
from pydantic import BaseModel, TypeAdapter, ValidationError

from ripstop import App, Approval, Escalate, OutcomeUnknown
from ripstop.journal import api_tokens
from ripstop.journal.db.transactions import transaction
from ripstop.journal.reads import views
from ripstop.web import Identity, create_app, limits
from tests.support.waiting import wait_until
from tests.web.desk import problem

MANAGERS = {"refund", "refunded", "asking", "escalated", "lead"}  # and the child of batch
OTHERS = {"payroll", "paid", "small", "doubt", "batch", "stuck"}  # and the child of lead


def office(database_url):
    app = App(database_url, "")

    @app.step(key="refund:{order}", approval=Approval(when=lambda amount: amount > 200, role="manager"))
    def refund(order: str, amount: int) -> None:
        if order == "lost":
            raise OutcomeUnknown("The bank hung up.")

    @app.step(key="salary:{iban}", approval=Approval(role="payroll"))
    def salary(iban: str) -> None: ...

    @app.step(approval=Approval(role="payroll", escalate=Escalate(after=0.01, role="manager")))
    def bonus() -> None: ...

    @app.workflow
    async def ticket(ctx, order: str, amount: int = 500) -> None:
        await ctx.step(refund, order, amount)

    @app.workflow
    async def wages(ctx, iban: str) -> None:
        await ctx.step(salary, iban)

    @app.workflow
    async def survey(ctx) -> str:
        return await ctx.ask("Which carrier?")

    @app.workflow
    async def reward(ctx) -> None:
        await ctx.step(bonus)

    @app.workflow
    async def batch(ctx, iban: str) -> None:
        await ctx.child(ticket, {"order": "3"})

    @app.workflow
    async def lead(ctx) -> None:
        await ctx.step(refund, "4", 500)
        await ctx.child(wages, {"iban": "an input of the parent's own step"})

    return app


@pytest.fixture
def app(database_url):
    app = office(database_url)
    client = app.client()
    with app.worker():
        for id, workflow, inputs in (
            ("refund", "ticket", {"order": "1"}),
            ("refunded", "ticket", {"order": "2"}),
            ("small", "ticket", {"order": "small", "amount": 5}),
            ("doubt", "ticket", {"order": "lost", "amount": 5}),
            ("payroll", "wages", {"iban": "DE01"}),
            ("paid", "wages", {"iban": "DE02"}),
            ("stuck", "wages", {"iban": "DE05"}),
            ("asking", "survey", {}),
            ("escalated", "reward", {}),
            ("batch", "batch", {"iban": "DE03"}),
            ("lead", "lead", {}),
        ):
            client.start(workflow, inputs, id=id, labels={"team": id})
        for id in ("refunded", "paid", "lead"):
            client.approve(wait_until(lambda id=id: client.approvals(id))[0].id, by="bo")
        wait_until(lambda: len(client.approvals()) == 7 and len(client.approvals(roles=["manager"])) == 4)
        wait_until(lambda: len(client.runs(["succeeded", "in_doubt"])) == 4)
    client.release_key("salary:DE02", by="bo")
    changed = App(database_url, "")

    @changed.workflow
    async def wages(ctx, iban: str) -> None:
        await ctx.sleep("1h")

    with changed.worker():
        client.reject(client.approvals("stuck")[0].id, by="bo")
        wait_until(lambda: client.runs("stuck"))
    return app


def child_of(app, parent):
    return app.client().runs(parent=parent)[0].id


def change(app, *statements):
    transaction(lambda tx: [tx.run(sql) for sql in statements])(app.client()._connection.journal)


def caller(app, scope="decide"):
    return TestClient(create_app(app, authenticate=lambda request: Identity("mia", ["manager"], scope=scope)))


def takes_text(annotation):
    """A number, a flag or a choice is refused by its type, and can name nothing."""
    for text in ("payroll", ["payroll"]):
        with suppress(ValidationError):
            return TypeAdapter(annotation).validate_python(text)
    return False


def parameters(dependant):
    for parameter in dependant.query_params:
        model = parameter.field_info.annotation
        if isinstance(model, type) and issubclass(model, BaseModel):
            yield from ((name, field.annotation) for name, field in model.model_fields.items())
        else:
            yield parameter.alias, model
    for inner in dependant.dependencies:
        yield from parameters(inner)


def requests(route, probes, one_by_one):
    """Paths and queries, with each probe in the path and in each parameter, alone and beside a step's key.

    Unless `one_by_one`, the parameters are probed all at once: that is for a route that refuses the rest anyway.
    """
    types = dict(parameters(route.dependant))
    plain = {"follow": "false"} if "follow" in types else {}
    names = [name for name, annotation in types.items() if takes_text(annotation)]
    groups = [[name] for name in names] if one_by_one else [names]
    for probe, base in product(probes, [plain, *[plain | {"step": "salary#1"}] * ("step" in types)]):
        yield path_of(route, probe), urlencode(base)
        for group in groups:
            yield path_of(route, "lead"), urlencode(dict.fromkeys(group, probe) | base)


def path_of(route, probe):
    return re.sub(r"\{\w+\}", quote(probe, safe=""), route.path_format)


@pytest.fixture
def ask(app, monkeypatch):
    """Gives the status and the text of an answer."""
    now = re.compile(r'(?<="status_changed", "time": )"[^"]*"')
    monkeypatch.setattr(views, "now", lambda journal: 2e9)
    monkeypatch.setattr(time, "time", lambda: 2e9)
    monkeypatch.setattr(limits, "REQUESTS", parse("100000 per second"))
    with caller(app) as http:
        csrf = re.search(r'name="csrf" value="(\w+)"', http.get("/").text)[1]

        def ask(method, path, query, form=()):
            body = {"json": {}} if path.startswith("/api") else {"data": {"csrf": csrf, **dict(form)}}
            answer = http.request(method, f"{path}?{query}", **({} if method == "GET" else body))
            return answer.status_code, now.sub("now", answer.text)

        ask.routes = list(iter_route_contexts(http.app.routes))
        yield ask


def questions(ask, probes):
    for route in ask.routes:
        for method in route.methods:
            query = "follow=false" * ("follow" in dict(parameters(route.dependant)))
            status, text = ask(*(plain := (method, path_of(route, "lead"), query)))
            if status == 403 and "may only decide approvals" in text:  # the scope is checked before all else
                yield from (plain, (method, path_of(route, "payroll"), ""))
            else:
                one_by_one = status == 200 or (method == "GET" and "{" not in route.path_format)
                yield from ((method, *each) for each in set(requests(route, probes, one_by_one)))
    for probe in probes:  # the one form that names what it reads
        yield "POST", "/selection", "", (("review", "approve_selected"), (f"pick.{probe}", ""))


def test_no_route_tells_whether_the_other_runs_exist(app, ask):
    """A new route is covered as it is: its answers must not change when those runs are removed."""
    (approval,) = app.client().approvals("payroll")
    mine = [app.client().approvals(id)[0].id for id in ("refund", child_of(app, "batch"))]
    probes = ["payroll", "batch", "lead", child_of(app, "batch"), "wages", "team=payroll", approval.id, *mine]
    probes += ["salary:DE01", "salary:DE02", "refund:small", "stuck"]
    before = {asked: ask(*asked) for asked in questions(ask, probes)}
    assert [asked for asked, (_, text) in before.items() if "DE0" in text and "DE0" not in str(asked)] == []
    assert "DE01" in caller(app, "all").get("/api/runs/payroll").text
    others = f"IN {(*OTHERS, child_of(app, 'lead'))}"
    change(
        app,
        *(f"DELETE FROM ripstop_{table} WHERE run_id {others}" for table in ("steps", "entries", "labels", "keys")),
        f"DELETE FROM ripstop_runs WHERE id {others}",
        "DELETE FROM ripstop_releases",
    )
    after = {asked: ask(*asked) for asked in before}
    assert {asked: answer for asked, answer in before.items() if answer != after[asked]} == {}
    assert {status for status, _ in after.values()} >= {200, 403, 404} and len(after) > 300


def test_a_say_is_an_approval_for_the_role_an_escalation_to_it_or_a_request_for_anyone(app):
    journal, http = app.client()._connection.journal, TestClient(create_app(app))

    def token(*roles, scope="decide", **options):
        return {"Authorization": f"Bearer {api_tokens.create(journal, 'mia', roles, scope=scope, **options)}"}

    def listed(headers):
        return {run["id"] for run in http.get("/api/runs", headers=headers).json()}

    manager = token("manager")
    assert listed(manager) == MANAGERS | {child_of(app, "batch")}
    assert listed(token()) == {"asking"} and listed(token("manager", tenant="north")) == set()
    assert listed(token("manager", scope="all")) == listed(token(scope="start")) > MANAGERS | OTHERS
    assert http.get("/api/keys/refund:2", headers=manager).json()["state"] == "done"
    assert len(http.get("/api/keys/salary:DE02", headers=token("payroll")).json()["releases"]) == 1
    problem(http.get("/api/keys/salary:DE02", headers=manager), 404)
    problem(http.get(f"/api/runs/{child_of(app, 'lead')}/events", headers=manager), 404)
    assert "metrics" in problem(http.get("/metrics", headers=manager), 403)["detail"]
