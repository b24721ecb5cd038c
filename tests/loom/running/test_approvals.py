"""A script's `approval` blocks and `approve`, over the rules of the app's steps."""

import sys
from decimal import Decimal

import pytest

from ripstop import App, Approval, Escalate, RunFailed
from ripstop.loom.auditing.from_script import describe
from ripstop.loom.bundle import compile_bundle
from ripstop.loom.checking import all_problems
from ripstop.loom.explaining import explain
from ripstop.testing import approve, call, reject
from tests.support import mcp_bank
from tests.support.scripts import bundle_of

POLICY = """
approval Pay {
    when: (amount > 200)
    role: manager
    approvers { two: (amount > 1000), three: (amount >= 10000) }
    summary: "Pay {amount} to {payee}"
    remind: 4h
    escalate { after: 1d, role: director }
    expires: 3d
}
"""
MAIN = 'workflow Main(amount) { %s Pay(amount = amount) %s on_declined { return "no" } return _approved_by }'
RUN = MAIN % ("run", "")
PEOPLE = {"pay": approve(by=["ann", "bob", "cy"])}


def pay_step(approval=None):
    @App().step(approval=approval)
    def pay(amount: Decimal, payee: str = "Acme") -> Decimal:
        """Send money."""
        return amount

    return pay


def held(desk, amount):
    run = desk.start("Main", {"amount": amount})
    (approval,) = desk.client.approvals(run.id)
    return run, approval


@pytest.mark.parametrize("keyword", ["run", "use"])
def test_a_script_states_the_policy_and_learns_who_approved(harness, keyword):
    desk = harness(POLICY + MAIN % (keyword, ""), pay_step(), decisions=PEOPLE)
    names = [desk.run("Main", {"amount": amount}) for amount in ("200", "1000", "1000.01", "10000")]
    assert names == [[], ["ann"], ["ann", "bob"], ["ann", "bob", "cy"]]


def test_the_request_has_the_scripts_terms_and_times(harness):
    run, approval = held(desk := harness(POLICY + RUN, pay_step()), "1500")
    assert (approval.role, approval.summary, approval.description) == ("manager", "Pay 1500 to Acme", "Send money.")
    assert approval.amounts == ["amount"] and "because of its amount" in approval.why
    desk.skip("25h")
    assert desk.client.approval(approval.id).escalated_to == "director"
    assert [event.type for event in run.events(follow=False)].count("reminder") == 5
    desk.skip("2d")
    assert run.result() == "no"


@pytest.mark.parametrize("keyword", ["run", "use"])
def test_approve_keeps_the_steps_whole_rule_even_where_that_would_not_hold_the_call(harness, keyword):
    own = Approval(
        when=lambda amount: amount > 200,
        role="manager",
        approvers=2,
        summary="Pay {amount}",
        escalate=Escalate(after="1h", role="director"),
    )
    desk = harness(MAIN % (keyword, 'approve "May we?"'), pay_step(own))
    _, approval = held(desk, "5")
    desk.skip("1h")
    seen = desk.client.approval(approval.id)
    assert (seen.role, seen.approvers, seen.summary, seen.escalated_to) == ("manager", 2, "Pay 5", "director")
    assert seen.question == "May we?"


def test_an_edit_is_counted_by_both_rules(harness):
    own = Approval(editable=["amount"], approvers=lambda amount: 2 if amount == 7 else 1)
    desk = harness("approval Pay { approvers { three: (amount > 1000) } }" + RUN, pay_step(own))
    for edit, needed in (("5000", 3), ("7", 2)):
        _, approval = held(desk, "5")
        desk.client.approve(approval.id, by="ann", edit={"amount": edit})
        desk.work()
        assert (approval.approvers, desk.client.approval(approval.id).approvers) == (1, needed)


def test_a_pinned_script_cannot_weaken_a_rule_that_a_deploy_brings(harness, loaded):
    main = RUN.replace("run Pay", "sleep 1h run Pay")
    desk = harness(POLICY + main, pay_step())
    desk.start("Main", {"amount": "5"})
    desk.deploy(loaded(main, pay_step(Approval(role="treasurer", approvers=2, summary="Own", expires="2d"))))
    desk.skip("30h")
    (seen,) = desk.client.approvals()
    assert (seen.role, seen.approvers, seen.summary, seen.escalated_to) == ("treasurer", 2, "Own", None)
    assert (seen.expires_at - seen.created_at).days == 2


def test_a_condition_that_cannot_be_evaluated_holds(harness):
    desk = harness("approval Pay { when: (payee > 5) approvers { two: (payee.bank == x) } }" + RUN, pay_step())
    assert held(desk, "1")[1].approvers == 2


def test_each_branch_knows_its_own_approvers(harness):
    script = """approval Pay { when: (amount > 1) }
    workflow Main {
        set amounts = [1, 2, 3]
        parallel for each amount in amounts {
            run Pay(amount = amount)
            sleep 1h
            run Keep(who = _approved_by) -> kept[amount]
        }
        return kept
    }"""

    @App().step(effect="read")
    def keep(who: list[str]) -> list[str]:
        return who

    desk = harness(script, pay_step(), keep, decisions=lambda it: approve(by=f"p{it.arguments['amount']}"))
    assert {n: each["value"] for n, each in desk.run("Main").items()} == {"1": [], "2": ["p2"], "3": ["p3"]}


def test_a_rule_binds_an_agents_calls_under_any_name(harness):
    script = """tool Wire { use: class, class: Pay }
    agent Clerk { model: "m", tools: [Wire] }
    workflow Main { delegate "Pay" to Clerk -> said return said }"""
    model, people = [call("Wire", {"amount": 5000}), "Refused."], {"pay": [approve(by="ann"), reject(by="bob")]}
    desk = harness(POLICY + script, pay_step(), model=model, decisions=people)
    assert desk.run("Main") == "Refused."
    assert "rejected" in desk.model_requests[-1]["messages"][-1]["content"]


def test_a_declared_tool_has_its_rule_and_a_worker_checks_its_arguments(harness):
    script = """tool Notes { use: file, mode: readwrite, description: "Keeps notes." }
    approval Notes { when: (%s == write), approvers: 2 }
    workflow Main { use Notes(action = "list", path = ".") use Notes(action = "write", path = "a.txt", content = "x") }
    """
    (desk := harness(script % "action")).start("Main")
    (approval,) = desk.client.approvals()
    assert (approval.arguments["action"], approval.approvers, bool(approval.description)) == ("write", 2, True)
    with pytest.raises(RunFailed, match="Did you mean 'action'"):
        harness(script % "acton").run("Main")


@pytest.mark.parametrize(
    ("block", "severity", "words"),
    [
        ("Pays { }", "error", "Did you mean `pay`"),
        ("Bank.pay { }", "error", "no server `Bank`"),
        ("Pay { when: (amont > 5) }", "error", "Did you mean `amount`"),
        ("Pay { when: (amount > limit) }", "error", "no argument `limit`"),
        ("Pay { when: (amount > 5k) }", "error", "no unit"),
        ('Pay { when: "amount > 5" }', "error", "takes a condition"),
        ("Pay { approvers: 0 }", "error", "from 1 to 100"),
        ("Pay { approvers { too: (amount > 5) } }", "error", "Did you mean 'two'"),
        ('Pay { summary: "Pay {sum}" }', "error", "no argument `sum`"),
        ('Pay { summary: "Pay {" }', "error", "summary"),
        ("Pay { remind: 2h, expires: 1h }", "error", "before the request `expires`"),
        ("Pay { role: intern }", "error", "cannot change that"),
        ("Pay { role: manager, escalate { after: 1s, role: intern } }", "error", "cannot add a role"),
        ("Pay { approvers: 1 }", "warning", "can only tighten"),
        ("Pay { expires: 9d }", "warning", "can only tighten"),
    ],
)
def test_the_checker_finds(block, severity, words):
    own = Approval(when=lambda amount: amount > 200, role="manager", approvers=2, expires="3d")
    (found,) = all_problems(compile_bundle(bundle_of(f"approval {block}")), {"pay": pay_step(own)})
    assert found.severity == severity and words in found.message


def test_explain_and_audit_know_the_rule():
    agent = 'agent Clerk { model: "m", tools: [Pay] }'
    script = compile_bundle(bundle_of(POLICY + agent + RUN))
    subject = describe(script, {"pay": pay_step()})
    assert subject.agents[0].tools[0].approval == "sometimes"
    assert (
        "  A call of Pay where amount is above 200 needs 1 approver with the role manager, or 2 if amount is above "
        "1000, or 3 if amount is at least 10000. They are reminded every 4h. After 1d, the role director may decide "
        "too. The request expires after 3d."
    ) in explain(script, subject)
    always = compile_bundle(bundle_of("approval pay { }" + agent))
    assert describe(always, {}).agents[0].tools[0].approval == "always"


def test_one_tool_of_a_server_has_its_own_rule_and_the_servers(harness):
    script = f"""mcp Bank {{ cmd: "{sys.executable}", args: ["{mcp_bank.__file__}"], env {{ LEDGER: "ledger" }} }}
    approval Bank {{ role: clerk, expires: 1d }}
    approval Bank.%s {{ role: treasurer, approvers {{ two: (amount > 100) }} }}
    workflow Main {{ use Bank.pay(order = "81", amount = 500, request_id = "r") }}"""
    (desk := harness(script % "pay")).start("Main")
    (approval,) = desk.client.approvals()
    assert (approval.role, approval.approvers, bool(approval.expires_at)) == ("treasurer", 2, True)
    with pytest.raises(RunFailed, match=r"Did you mean 'Bank\.pay'"):
        harness(script % "pya").run("Main")


def test_a_rule_on_a_tool_binds_its_step_under_the_steps_own_name(harness):
    desk = harness('tool Send { use: class  class: "pay" } approval Send { approvers: 2 }' + RUN, pay_step())
    assert held(desk, 5)[1].approvers == 2
