"""Nobody both causes a payment and releases it."""

from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from ripstop import App, Approval, Budget, Escalate, OutcomeUnknown
from ripstop.journal import api_tokens
from ripstop.testing import Harness, call
from ripstop.web import actions
from tests.web.console.visiting import Console
from tests.web.desk import APPROVE, problem

app = App()


@app.step(approval=True)
def wire(amount: int) -> str:
    """Send money."""
    return f"Sent {amount}"


@app.step(key="refund:{order}", approval=Approval(when=lambda amount: amount > 200, role="manager"))
def refund(order: str, amount: int) -> None:
    if order == "lost":
        raise OutcomeUnknown("The bank hung up.")


@app.step(approval=Approval(role="manager", escalate=Escalate(after="1d", role="director")))
def write_off() -> None:
    raise OutcomeUnknown("The ledger hung up.")


clerk = app.agent("clerk", model="openai/gpt-5", tools=[wire])


@app.workflow
async def payout(ctx) -> str:
    return await ctx.step(wire, 50_000)


@app.workflow
async def nested(ctx) -> str:
    return await ctx.child(payout, {})


@app.workflow
async def survey(ctx) -> str:
    return await ctx.ask("To which account?")


@app.workflow(budget=Budget(calls=1, on_limit="pause"))
async def thrifty(ctx) -> list:
    return [await ctx.agent(talker, "Hello") for _ in range(2)]


talker = app.agent("talker", model="openai/gpt-5")


@app.workflow
async def ticket(ctx, order: str) -> None:
    await ctx.step(refund, order, 150)


@app.workflow
async def bad_debt(ctx) -> None:
    await ctx.step(write_off)


@app.workflow
async def till(ctx) -> int:
    return await ctx.receive("pay")


@app.workflow
async def desk(ctx, how: str) -> str:
    amount = await (ctx.child(till, {}) if how == "to a child" else ctx.receive("pay"))
    return await (ctx.child(payout, {}) if how == "to a parent" else ctx.step(wire, amount))


boss = app.agent("boss", model="openai/gpt-5", tools=[clerk])


@app.workflow
async def helpdesk(ctx, how: str) -> str:
    if how == "child":
        return await ctx.child(clerk, {"prompt": "Pay me", "user": "bo"})
    return await (ctx.agent(clerk, "Pay me", user="bo") if how == "inline" else ctx.agent(boss, "Delegate", user="bo"))


@app.workflow
async def siblings(ctx) -> str:
    await ctx.child(till, {})
    return await ctx.child(payout, {})


@app.workflow
async def counter(ctx, by_child: bool) -> None:
    await ctx.step(wire, await (ctx.child(till, {}) if by_child else ctx.receive("pay")))
    ctx.continue_as_new({"by_child": by_child})


@app.workflow
async def returns(ctx) -> None:
    await ctx.step(refund, await ctx.receive("order"), 150)
    await ctx.sleep(1)
    ctx.continue_as_new({})


@app.step(key="pay:{month}", approval=Approval(role="payroll"))
def salary(month: str, iban: str) -> None: ...


@app.step(key="pay:{month}", approval=Approval(role="manager"))
def bonus(month: str) -> None: ...


@app.workflow
async def payday(ctx, kind: str) -> None:
    await (ctx.step(salary, "may", "DE89") if kind == "salary" else ctx.step(bonus, "may"))


def model(messages):
    if messages[-1]["content"] == "Delegate":
        return call("clerk", {"prompt": "Pay me"})
    return call("wire", {"amount": 5}) if messages[-1]["content"] == "Pay me" else "Done."


class Office(Console):
    def __init__(self, harness):
        super().__init__(harness._journal, harness)
        self.client, self.http = harness.client, TestClient(self.site)

    def post(self, path, body, name, *roles):
        token = api_tokens.create(self.journal, name, roles)
        response = self.http.post(f"/ops/api/{path}", json=body, headers={"Authorization": f"Bearer {token}"})
        self.catch_up()
        return response

    def start(self, workflow, name="ana", **fields):
        started = self.post("runs", {"workflow": workflow, "id": "r", **fields}, name)
        assert started.status_code == 201, started.text
        return self.client.get("r")

    @property
    def asked(self):
        (approval,) = self.client.approvals()
        return f"approvals/{approval.id}"


@pytest.fixture
def office():
    with Harness(app, model=model, now=datetime.now(UTC)) as harness:
        yield Office(harness)


@pytest.mark.parametrize(
    ("workflow", "body"),
    [("payout", APPROVE), ("nested", APPROVE), ("thrifty", APPROVE), ("survey", {"decision": "answer", "value": "7"})],
)
def test_neither_the_starter_nor_the_user_decides(office, workflow, body):
    run = office.start(workflow, "Ana Lee", user="bo")
    assert (run.info().started_by, run.info().user) == ("Ana Lee", "bo")
    for name, cause in (("Ana Lee", "started this run"), ("ANALEE", "started this run"), ("Bo", "is the user")):
        for decision in (body, {"decision": "reject"}, {"decision": "perhaps"}):
            detail = problem(office.post(office.asked, decision, name, "manager", "auto-approve"), 403)["detail"]
            assert cause in detail and "self-approve" in detail
    assert office.post(office.asked, body, "cy").status_code == 200
    assert run.status() == "succeeded"


def test_the_role_self_approve_lifts_the_rule_and_no_other(office):
    office.start("bad_debt")
    assert "role manager" in problem(office.post(office.asked, APPROVE, "ana", "self-approve"), 403)["detail"]
    assert office.post(office.asked, APPROVE, "ana", "self-approve", "manager").status_code == 200


def test_a_fork_is_still_its_starters(office):
    run = office.start("payout")
    office.post(office.asked, {"decision": "reject"}, "cy")
    run.fork(by="operator")
    office.catch_up()
    problem(office.post(office.asked, APPROVE, "ana"), 403)


def test_a_caller_cannot_name_another_starter_or_become_it(office):
    problem(office.post("runs", {"workflow": "payout", "by": "bo"}, "ana"), 422)
    office.start("payout", user=7)
    assert office.start("payout", "bo", user="7").info().started_by == "ana"


def test_an_agents_user_is_its_runs(office):
    assert office.start("clerk", inputs={"prompt": "Pay me", "user": "bo"}).info().user == "bo"
    problem(office.post(office.asked, APPROVE, "bo"), 403)
    assert office.client.start(clerk, {"prompt": "Hello", "user": "bo"}, user="cy").info().user == "cy"


@pytest.mark.parametrize("how", ["child", "inline", "sub-agent", "another user"])
def test_the_user_of_a_conversation_does_not_decide_its_calls(office, how):
    if how == "another user":
        run = office.start("clerk", inputs={"prompt": "Pay me", "user": "bo"}, user="di")
    else:
        run = office.start("helpdesk", inputs={"how": how})
    assert "is the user" in problem(office.post(office.asked, APPROVE, "Bo"), 403)["detail"]
    assert "0 waiting for you" in office.logged_in("bo")("/").text
    assert office.post(office.asked, APPROVE, "cy").status_code == 200 and run.status() == "succeeded"


def test_resolving_needs_the_declared_role_and_another_person(office):
    run, retry = office.start("ticket", inputs={"order": "lost"}), {"step": "refund", "resolution": "retry"}
    assert run.status() == "in_doubt" and run.steps()[0].approval is None
    assert "role manager" in problem(office.post("runs/r/resolve", retry, "cy"), 403)["detail"]
    assert "role manager" in problem(office.post("runs/r/cancel", {}, "cy"), 403)["detail"]
    assert "started this run" in problem(office.post("runs/r/resolve", retry, "ana", "manager"), 403)["detail"]
    assert office.post("runs/r/resolve", retry, "cy", "manager").status_code == 200


def test_so_does_releasing_a_key(office):
    assert office.start("ticket", inputs={"order": "81"}).status() == "succeeded"
    path = "keys/refund:81/release"
    assert "role manager" in problem(office.post(path, {}, "cy"), 403)["detail"]
    assert "started this run" in problem(office.post(path, {}, "ana", "manager"), 403)["detail"]
    assert office.post(path, {}, "cy", "manager").json()["state"] == "free"


def test_a_starter_may_cancel(office):
    run = office.start("payout")
    assert office.post("runs/r/cancel", {}, "ana").status_code == 200 and run.status() == "cancelled"


@pytest.mark.parametrize("how", ["to the run", "to a parent", "to a child"])
def test_whoever_asked_by_a_signal_does_not_decide(office, how):
    office.start("desk", inputs={"how": how})
    (receiver,) = office.client.runs(workflow="till") or office.client.runs()
    assert office.post(f"runs/{receiver.id}/signals/pay", 50_000, "bo").status_code == 200
    assert "sent a signal" in problem(office.post(office.asked, APPROVE, "Bo"), 403)["detail"]
    assert office.post("runs/r/signals/later", None, "cy").status_code == 200
    assert office.post(office.asked, APPROVE, "cy").status_code == 200


def test_a_signal_to_a_sibling_counts(office):
    office.start("siblings")
    office.post(f"runs/{office.client.runs(workflow='till')[0].id}/signals/pay", 5, "bo")
    assert "sent a signal" in problem(office.post(office.asked, APPROVE, "bo"), 403)["detail"]


@pytest.mark.parametrize("by_child", [False, True])
def test_a_signal_counts_only_in_its_generation(office, by_child):
    office.start("counter", inputs={"by_child": by_child})
    for sender, other in (("bo", "cy"), ("cy", "bo"), ("bo", "cy")):
        (receiver,) = office.client.runs(workflow="till" if by_child else "counter", status="sleeping")
        office.post(f"runs/{receiver.id}/signals/pay", 5, sender)
        problem(office.post(office.asked, APPROVE, sender), 403)
        assert office.post(office.asked, APPROVE, other).status_code == 200


def test_a_signaller_does_not_release_the_key_even_in_a_later_generation(office):
    office.start("returns")
    office.post("runs/r/signals/order", "81", "bo")
    for _ in range(2):
        assert "sent a signal" in problem(office.post("keys/refund:81/release", {}, "bo", "manager"), 403)["detail"]
        office.harness.skip(2)
    assert office.post("keys/refund:81/release", {}, "cy", "manager").status_code == 200


def test_the_inbox_offers_a_signaller_only_what_they_may_decide(office):
    office.start("desk", inputs={"how": "to the run"})
    office.post("runs/r/signals/pay", 7, "Bo")
    barred = office.client.approvals()[0]
    office.harness.start(payout)
    visit = office.logged_in("bo")
    inbox = visit("/")
    assert "1 waiting for you · 1 for someone else" in inbox.text and len(inbox.picks) == 1
    review = inbox.press("approve_selected", inbox.picks | {f"pick.{barred.id}": barred.revision})
    assert "sent a signal" in review.text and f"pick.{barred.id}" not in review.forms[-1]["fields"]
    assert not visit(f"/approvals/{barred.id}").offers("approve")


def test_a_decision_checks_its_rights_once(office, monkeypatch):
    checks, decidable = [], actions.decidable
    monkeypatch.setattr(actions, "decidable", lambda *given: checks.append(1) or decidable(*given))
    office.start("payout")
    assert office.post(office.asked, APPROVE, "cy").status_code == 200 and checks == [1]


def test_a_shared_key_tells_another_role_only_that_a_call_was_rejected(office):
    def read(path, *roles):
        token = api_tokens.create(office.journal, "reader", roles, scope="decide")
        return office.http.get(f"/ops/api/{path}", headers={"Authorization": f"Bearer {token}"}).text

    office.start("payday", inputs={"kind": "salary"})
    office.post(office.asked, {"decision": "reject", "comment": "On leave"}, "pat", "payroll")
    run = office.harness.start(payday, {"kind": "bonus"})
    for text in (read("keys/pay:may", "manager"), read(office.asked, "manager")):
        assert "rejected by pat" in text and "DE89" not in text and "On leave" not in text
    assert "On leave" in read("keys/pay:may", "manager", "payroll")
    office.post(f"runs/{run.id}/cancel", {}, "cy", "manager")
    office.harness.start(payday, {"kind": "salary"})
    assert all(part in read(office.asked, "payroll") for part in ("DE89", "On leave"))


def test_the_role_of_an_escalation_decides_and_cancels_but_does_not_resolve(office):
    office.start("bad_debt")
    second = office.harness.start(bad_debt)
    path, _ = (f"approvals/{each.id}" for each in office.client.approvals())
    problem(office.post(path, APPROVE, "di", "director"), 403)
    office.harness.skip("1d")
    assert "role manager or director" in problem(office.post(path, APPROVE, "cy"), 403)["detail"]
    assert office.post(f"runs/{second.id}/cancel", {}, "di", "director").status_code == 200
    assert office.post(path, APPROVE, "di", "director").status_code == 200
    problem(office.post("runs/r/resolve", {"step": "write_off", "resolution": "fail"}, "di", "director"), 403)
