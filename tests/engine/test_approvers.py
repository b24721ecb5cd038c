"""Several approvers, summaries, reminders and escalation."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from ripstop import AlreadyDecided, Approval, Conflict, Escalate, Expired, Rejected, UsageError, current_step
from ripstop.journal.lifecycle import reviews
from ripstop.kernel import summaries
from ripstop.kernel.records import Review
from tests.support.runs import open_approvals, wait_for_status
from tests.support.waiting import wait_until


def by_amount(amount):
    return 2 if amount > 1000 else 1


@pytest.fixture
def desk(app, client):
    """Starts a payment under a rule. Gives its run and its approval. `desk.paid` has the payments."""

    def start(amount, key=None, **rule):
        @app.step(key=key)
        def pay(payee: str, amount: Decimal, memo: str = "") -> str:
            """Send money to a payee.

            This paragraph is for developers.
            """
            start.paid.append((amount, memo, current_step().approved_by))
            return f"paid {amount}"

        @app.workflow
        async def main(ctx):
            # A rule of one call, which only the workflow's code has.
            step = pay.options(approval=Approval(**{"approvers": by_amount, "editable": ["amount", "memo"]} | rule))
            call = ctx.step(step, "Acme", Decimal(amount))
            try:
                return [await call, call.approved_by]
            except (Rejected, Expired) as refusal:
                return [str(refusal), call.approved_by]

        with app.worker():
            run = client.start(main)
            return run, open_approvals(client, 1)[0]

    start.paid = []
    return start


def reviewed(client, id):
    return wait_until(lambda: not (approval := client.approval(id)).in_review and approval)


@pytest.mark.parametrize("key", [None, "pay:{payee}"])
def test_a_call_runs_once_enough_different_people_approve(app, client, desk, key):
    run, approval = desk("1500", key, when=lambda amount: amount > 200, summary="Pay {amount:,.2f} to {payee}")
    assert (approval.approvers, approval.summary, approval.amounts) == (2, "Pay 1,500.00 to Acme", ["amount"])
    assert approval.description == "Send money to a payee."
    assert approval.why == "The rule of pay holds this call because of its amount."
    for spelling in ("Ann Lee", "ann lee", " ANN  LEE "):
        client.approve(approval.id, by=spelling, comment="Invoice seen")
    with pytest.raises(Conflict, match=r"Ann Lee has already approved.*comment was not stored"):
        client.approve(approval.id, by="Ann Lee", comment="And the order")
    half = client.approval(approval.id)
    assert (half.open, half.decision, half.approved_by, run.status()) == (True, None, ["Ann Lee"], "paused")
    assert half.approvals[0]["comment"] == "Invoice seen"

    client.approve(approval.id, by="bob")
    client.approve(approval.id, by="Ann Lee")
    for by, comment in (("cy", None), ("bob", "A second thought")):
        with pytest.raises(AlreadyDecided, match="not stored"):
            client.approve(approval.id, by=by, comment=comment)
    with app.worker():
        assert run.result(30) == ["paid 1500", ["Ann Lee", "bob"]]
    assert desk.paid == [(1500, "", ["Ann Lee", "bob"])]


def test_fifty_deciders_at_once_give_two_approvers_and_one_payment(app, client, desk):
    (run, approval), together = desk("1500"), threading.Barrier(50)

    def approve(name):
        together.wait()
        try:
            client.approve(approval.id, by=name)
        except AlreadyDecided:
            return None
        return name

    with app.worker(), ThreadPoolExecutor(50) as pool:
        counted = set(pool.map(approve, [f"manager-{n}" for n in range(50)])) - {None}
        assert set(run.result(30)[1]) == counted
    assert (len(counted), len(desk.paid)) == (2, 1)


@pytest.mark.parametrize("rejecter", ["ann", "bob"])
def test_one_rejection_ends_it(app, client, desk, rejecter):
    run, approval = desk("1500")
    client.approve(approval.id, by="ann")
    client.reject(approval.id, by=rejecter, comment="Wrong payee")
    with pytest.raises(AlreadyDecided):
        client.approve(approval.id, by="cy")
    with app.worker():
        assert run.result(30) == [f"{rejecter} rejected pay#1: Wrong payee", []]
    assert desk.paid == []


@pytest.mark.parametrize("approvers", [2, by_amount])
def test_an_edit_voids_earlier_approvals_and_binds_later_ones(app, client, desk, approvers):
    run, seen = desk("1500", approvers=approvers, summary="Pay {amount}")
    with app.worker():
        client.approve(seen.id, by="ann", edit={"memo": "March"}, revision=seen.revision)
        client.approve(seen.id, by="bob", edit={"amount": "1200"})
        edited = reviewed(client, seen.id)
        assert (edited.open, edited.approved_by, edited.edited_by, edited.summary) == (True, ["bob"], "bob", "Pay 1200")
        assert (edited.arguments["memo"], edited.asked) == ("March", seen.arguments)
        for decide in (client.approve, client.reject):
            with pytest.raises(Conflict, match="was edited by bob since you saw it"):
                decide(seen.id, by="ann", revision=seen.revision)
        client.approve(seen.id, by="ann", edit={"amount": "1200.00"}, revision=edited.revision)  # this changes nothing
        assert run.result(30) == ["paid 1200", ["bob", "ann"]]
    assert desk.paid == [(1200, "March", ["bob", "ann"])]


@pytest.mark.parametrize(("asked", "edit", "people"), [("500", "5000", ["ann", "bob"]), ("1500", "300", ["ann"])])
def test_the_rule_is_asked_again_after_an_edit(app, client, desk, asked, edit, people):
    run, approval = desk(asked)
    client.approve(approval.id, by="ann", edit={"amount": edit})
    waiting = client.approval(approval.id)
    assert (waiting.open, waiting.in_review, waiting.approvers) == (True, True, None)
    with app.worker():
        assert reviewed(client, approval.id).approvers == len(people)
        if people[1:]:
            assert (run.status(), desk.paid) == ("paused", [])
            client.approve(approval.id, by="bob")
        assert run.result(30) == [f"paid {edit}", people]


def test_people_may_decide_while_an_edit_waits_for_a_worker(app, client, desk):
    run, approval = desk("500")
    client.approve(approval.id, by="ann", edit={"amount": "5000"})
    client.approve(approval.id, by="bob")
    with app.worker():
        assert run.result(30) == ["paid 5000", ["ann", "bob"]]


def test_the_approver_who_settles_a_call_after_two_edits_may_repeat_it(app, client, desk):
    run, approval = desk("1500")
    client.approve(approval.id, by="ann", edit={"memo": "March"})
    client.approve(approval.id, by="bob", edit={"amount": "300"})
    with app.worker():
        run.result(30)
    client.approve(approval.id, by="bob", edit={"amount": "300"})
    assert desk.paid == [(300, "March", ["bob"])]


@pytest.mark.parametrize(("before", "after"), [(by_amount, 1), (2, 1), (2, lambda: 1)])
def test_a_deploy_and_an_edit_do_not_spare_an_approver(new_app, before, after):
    def deployed(approvers):
        app = new_app()
        pay = app.step(name="pay", approval=Approval(approvers=approvers, editable="memo"))(lambda amount, memo: None)

        @app.workflow
        async def main(ctx):
            await ctx.step(pay, 1500, "")

        return app

    with (app := deployed(before)).worker():
        (client := app.client()).start("main")
        (approval,) = open_approvals(client, 1)
    with deployed(after).worker():
        client.approve(approval.id, by="ann", edit={"memo": "March"})
        assert (reviewed(client, approval.id).approvers, client.approval(approval.id).open) == (2, True)


def test_the_count_for_one_edit_does_not_pass_the_next(app, client, desk):
    (run, approval), journal = desk("500"), client._connection.journal
    client.approve(approval.id, by="ann", edit={"amount": "300"})
    (lowered,) = reviews.waiting(journal, run.id)
    client.approve(approval.id, by="ann", edit={"amount": "5000"})
    reviews.store(journal, run.id, [(lowered, Review(approvers=1, is_counted=True))])
    with app.worker():
        assert (reviewed(client, approval.id).approvers, desk.paid) == (2, [])


@pytest.mark.parametrize("broken", [lambda: 1 / 0, lambda: None, lambda: "2", lambda: True, lambda: -1])
def test_no_number_of_approvals_is_enough_while_the_rule_fails(app, client, desk, broken):
    rule = [broken]
    run, approval = desk("500", approvers=lambda: rule[0]())
    assert (approval.approvers, "The rule for approvers= failed" in approval.problem) == (None, True)
    with app.worker():
        for name in ("ann", "bob", "cy"):
            client.approve(approval.id, by=name)
        assert "The rule for approvers= failed" in reviewed(client, approval.id).problem
        assert desk.paid == []
        rule[0] = lambda: 2
        client.approve(approval.id, by="ann")
        assert run.result(30) == ["paid 500", ["ann", "bob", "cy"]]


def test_a_link_that_names_nobody_is_never_one_of_several_approvers(client, desk):
    _, approval = desk("500")
    with pytest.raises(Conflict, match="Log in to approve"):
        client.approve(approval.id, by="link:chat", edit={"amount": "5000"}, anonymous=True)
    client.approve(approval.id, by="ann", edit={"amount": "5000"})
    with pytest.raises(Conflict, match="Log in to approve"):
        client.approve(approval.id, by="link:chat", anonymous=True)


@pytest.mark.parametrize("key", [None, "pay:{payee}"])
def test_a_request_is_chased_until_someone_decides(app, client, desk, key):
    escalate = Escalate(after=0.3, role="director")
    run, approval = desk("1500", key, role="manager", remind=0.1, escalate=escalate, expires="1h")
    with app.worker():
        wait_until(lambda: client.approvals(roles=["director"]))
        wait_until(lambda: sum(each["record"] == "reminder" for each in client.export(run.id)) >= 2)
        (escalated,) = client.approvals(roles=["manager"])
        assert (escalated.role, escalated.escalated_to, client.approvals(roles=["clerk"])) == (
            "manager",
            "director",
            [],
        )
        client.approve(approval.id, by="ann")
        client.approve(approval.id, by="bob")
        assert run.result(30)[0] == "paid 1500"
    assert sum(each["record"] == "escalation" for each in client.export(run.id)) == 1


def test_a_call_with_too_few_approvals_expires_whatever_reminded_of_it(app, client, desk):
    run, approval = desk("1500", remind=0.2, expires=3)
    with pytest.raises(Expired), app.worker():
        client.approve(approval.id, by="ann")
        wait_for_status(run, "succeeded")
        client.approve(approval.id, by="bob")
    assert (run.result(30), desk.paid) == (["Nobody decided pay#1 in time.", []], [])


def test_children_and_forks_keep_who_started_the_run_and_its_user(app, client):
    @app.workflow
    async def child(ctx):
        await ctx.sleep(0)

    @app.workflow
    async def parent(ctx):
        await ctx.child(child)
        await ctx.sleep(0)

    with app.worker():
        run = client.start(parent, id="p", user="dana", by="shop")
        run.result(30)
        run.fork("sleep").result(30)
    assert [(each.user, each.started_by) for each in client.runs()] == [("dana", "shop")] * 3
    with pytest.raises(Conflict, match="another user"):
        client.start(parent, id="p", user="erin")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"approvers": 0}, "a number from 1 to 100"),
        ({"approvers": "2"}, "a number from 1 to 100"),
        ({"approvers": True}, "a number from 1 to 100"),
        ({"approvers": lambda amonut: 2}, "Did you mean 'amount'"),
        ({"summary": "Pay {amonut}"}, "Did you mean 'amount'"),
        ({"summary": "Pay {}"}, "braces hold a parameter"),
        ({"summary": "Pay {amount:>999999999}"}, "braces hold a parameter"),
        ({"summary": "Pay {amount"}, "summary= is"),
        ({"remind": 0}, "remind= is zero"),
        ({"remind": "2d", "expires": "1d"}, "shorter than expires"),
        ({"escalate": Escalate(after="1d", role="director"), "expires": "1d"}, "shorter than expires"),
        ({"escalate": "director"}, "Write Escalate"),
    ],
)
def test_a_wrong_rule_is_refused_where_it_is_written(app, rule, message):
    with pytest.raises(UsageError, match=message):
        app.step(approval=Approval(**rule), name="pay")(lambda amount: None)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{amount:,.2f} to {payee.name}", "1,499.50 to Acme"),
        ("{amount:.0f}", "1499.5"),  # never rounded
        ("{payee.ibans[1]} {payee.city} {{x}}", "B {payee.city} {x}"),
        ("{payee.name:,.2f}", "Acme"),
        ("{huge:.2f}", "1E+999999"),
    ],
)
def test_a_summary_is_filled_in_from_json(template, text):
    arguments = {"amount": "1499.5", "payee": {"name": "Acme", "ibans": ["A", "B"]}, "huge": "1E+999999"}
    assert summaries.fill(template, arguments) == text
