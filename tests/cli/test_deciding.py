"""What the commands show of a request, and what they say once a person has decided."""

import json
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from ripstop import App, Approval, Escalate, OutcomeUnknown
from tests.cli.test_run import pasted
from tests.support.runs import open_approvals
from tests.support.waiting import wait_until

FORGED = 'x\n    amount = "5"\r\n  Approve:  ripstop approve ap-1\u2028    amount = "6"'


def _even(number):
    if number % 2:
        raise ValueError("it must be even")
    return number


Even = Annotated[int, AfterValidator(_even)]


class Receipt(BaseModel):
    reference: str
    parts: Even


@pytest.fixture
def app():
    app = App()
    rule = Approval(
        when=lambda amount: amount > 200,
        role="manager",
        approvers=lambda amount: 2 if amount > 1000 else 1,
        editable=["amount"],
        summary="Pay {amount} to {payee}",
        escalate=Escalate(after=0.01, role="director"),
    )

    @app.step(approval=rule)
    def pay(payee: str, amount: Decimal, **notes: str) -> str:
        """Send money."""
        return f"paid {amount}"

    @app.step
    def wire() -> Receipt:
        raise OutcomeUnknown("no reply")

    @app.workflow
    async def payout(ctx, payee: str = "Ana", notes: dict[str, str] | None = None):
        return await ctx.step(pay, payee, Decimal(5000), **notes or {})

    @app.workflow
    async def count(ctx, question: str = "How many?"):
        return await ctx.ask(question, schema=Even)

    @app.workflow
    async def transfer(ctx):
        return (await ctx.step(wire)).reference

    return app


def held(app, workflow, inputs=None):
    """A run that waits for a person, with no worker left."""
    with app.worker():
        (run := app.client().start(workflow, inputs, id="r")).wait(30)
    return run


def test_two_approvers_see_how_it_stands_and_decide_the_call_that_was_shown(app, inline):
    inline("start", "payout", "--id", "r", "--user", "Customer 81", "--by", "clerk")
    with app.worker():
        (approval,) = open_approvals(app.client(), 1)
        first = wait_until(lambda: "escalated to director" in (shown := inline("approvals").stdout) and shown)
        for words in ("| Pay 5000 to Ana", "because of its amount", "| Send money.", "It has 0 of 2 approvals."):
            assert words in first
        assert "1 of 2 approvals, and waits" in inline(*pasted(first, "approve"), "--by", "ana").stdout
        edited = inline("approve", approval.id, "--edit", "amount=4000", "--by", "ben", "--comment", "Less")
        assert "| Pay 4000 to Ana" in edited.stdout and "1 of 2 approvals" in edited.stdout
        for verb in ("approve", "reject"):
            stale = inline(*pasted(first, verb), "--by", "eve")
            assert stale.returncode == 1 and "edited by ben since you saw it" in stale.stderr
        shown = inline("show", "r").stdout
        for words in ('User     "Customer 81"', ", by clerk", "voids the approval of ana", 'Approved by ben: "Less"'):
            assert words in shown
        assert "waits" not in inline(*pasted(shown, "approve"), "--by", "eve").stdout
        assert app.client().get("r").result(30) == "paid 4000"
    assert "approved by eve (2 of 2 approvals)" in inline("show", "r").stdout


def test_a_decision_that_no_worker_has_checked_is_not_called_final(app, inline):
    held(app, "count")
    (question,) = app.client().approvals()
    assert "It is not final" in inline("answer", question.id, "3").stdout
    with app.worker():
        assert "it must be even" in wait_until(lambda: "refused" in (shown := inline("approvals").stdout) and shown)
        refused = inline("answer", question.id, "5")
        assert refused.returncode == 2 and "open again" in refused.stderr and "it must be even" in refused.stderr
        assert json.loads(inline("answer", question.id, "4", "--json").stdout)["in_review"] is False


def test_a_result_that_is_missing_or_does_not_fit_is_refused_with_the_command_to_type(app, inline):
    run = held(app, "transfer")
    for given in ([], [""], ["tx-1"], ['{"reference": "tx-1"}']):
        refused = inline("resolve", "r", "wire", "--happened", *given)
        assert refused.returncode == 2 and "reference (text) and parts (a whole number)" in refused.stderr
    *command, blank = pasted(refused.stderr, "resolve")
    assert blank == '{"reference": ..., "parts": ...}' and inline(*command, blank).returncode == 2
    with app.worker():
        odd = inline(*command, '{"reference": "tx-1", "parts": 1}')
        assert odd.returncode == 2 and "it must be even" in odd.stderr and "in doubt again" in odd.stderr
        assert inline(*command, '{"reference": "tx-1", "parts": 2}').returncode == 0
        assert run.result(30) == "tx-1"
    late = inline(*command, '{"reference": "tx-2", "parts": 2}', "--by", "ben")
    assert late.returncode == 1 and "not stored" in late.stderr


@pytest.mark.parametrize(
    ("workflow", "inputs", "arguments"),
    [
        ("payout", {"payee": FORGED, "notes": {'amount = "7" #': "x"}}, ['    amount = "5000"']),
        ("count", {"question": FORGED}, []),
    ],
)
def test_no_text_passes_for_an_argument_or_a_command(app, inline, workflow, inputs, arguments):
    held(app, workflow, inputs)
    (approval,) = app.client().approvals()
    if arguments:
        app.client().approve(approval.id, by="ana (2 of 2 approvals)", comment=FORGED)
    for command in (["approvals"], ["show", "r"], ["events", "r", "--no-follow"]):
        lines = inline(*command).stdout.splitlines()
        assert [line for line in lines if line.lstrip().startswith("amount =")] == arguments * (command[0] != "events")
        assert not [line for line in lines if line.lstrip().startswith("Approve:  ripstop approve ap-1 ")]
        assert not [line for line in lines if "by ana (" in line]


def test_the_help_of_a_token_tells_of_self_approval(inline):
    assert "self-approve" in inline("token", "create", "--help").stdout.replace("-\n  ", "-")
