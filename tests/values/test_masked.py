"""A result in which a secret was masked is not the true value, so no effect is given it."""

import pytest

from ripstop import App, RunFailed
from ripstop.testing import Harness, call

ACCOUNT = "acct_1Nv0FGQ9RKHgCVdK"


@pytest.fixture
def bank(monkeypatch):
    monkeypatch.setenv("MERCHANT_KEY", ACCOUNT)
    app = App()
    app.paid = []

    @app.step(effect="read")
    def payee() -> dict[str, str]:
        return {"account": ACCOUNT, "name": "Acme"}

    @app.step
    def transfer(to: str) -> None:
        app.paid.append(to)

    @app.step
    def post(body: bytes) -> None:
        app.paid.append(body)

    @app.workflow
    async def find(ctx) -> str:
        return (await ctx.step(payee))["account"]

    @app.workflow
    async def send(ctx, to: str) -> None:
        await ctx.step(transfer, to)

    @app.workflow
    async def main(ctx, way: str, to: str | None = None) -> None:
        to = to or (await ctx.child(find) if way == "from a child" else (await ctx.step(payee))["account"])
        if way == "afresh":
            ctx.continue_as_new({"way": "straight", "to": to})
        if way == "as bytes":
            await ctx.step(post, f"to={to}".encode())
        await (ctx.child(send, {"to": to}) if way == "to a child" else ctx.step(transfer, f"iban:{to.upper()}"))

    @app.workflow
    async def by_name(ctx) -> None:
        await ctx.step(transfer, (await ctx.step(payee))["name"])

    app.agent("clerk", tools=[payee, transfer])
    return app


@pytest.mark.parametrize("way", ["straight", "from a child", "to a child", "afresh", "as bytes"])
def test_a_masked_value_is_never_paid(bank, way):
    with Harness(bank) as harness, pytest.raises(RunFailed, match="a secret was masked"):
        harness.run("main", {"way": way})
    assert bank.paid == []


def test_the_rest_of_a_masked_result_and_a_users_own_stars_are_paid(bank):
    with Harness(bank) as harness:
        harness.run("by_name")
        harness.run("send", {"to": "**** 4242"})
    assert bank.paid == ["Acme", "**** 4242"]


@pytest.mark.parametrize("turns", [1, 2])
def test_a_model_is_told_that_it_cannot_pay_a_mask(bank, turns):
    script = [call("payee", {}), *["Found it"] * (turns - 1), call("transfer", {"to": "***"}), "I could not"]
    with Harness(bank, model=lambda messages: script.pop(0)) as harness:
        for _ in range(turns):
            harness.run("clerk", {"prompt": "Pay", "session": "s"})
        assert "a secret was masked" in harness.model_requests[-1]["messages"][-1]["content"]
    assert bank.paid == []
