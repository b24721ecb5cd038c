"""A finance desk, for the tests of the inbox."""

import asyncio
from decimal import Decimal

from pydantic import BaseModel, field_validator

from ripstop import App, Approval, Escalate, OutcomeUnknown, Rejected

app = App()
paid = []


@app.step(
    approval=Approval(
        when=lambda amount: amount > 10,
        role="manager",
        approvers=lambda amount: 2 if amount > 5000 else 1,
        summary="Pay {amount} {currency} to {payee}",
        editable=["amount"],
        escalate=Escalate(after="1d", role="director"),
        expires="3d",
    )
)
def pay(payee: str, amount: Decimal, currency: str, reference: str) -> str:
    """Send money from the company's account to a supplier."""
    paid.append((payee, str(amount)))
    return f"Paid {amount}"


@app.step
def send(payee: str) -> str:
    raise OutcomeUnknown("The bank did not answer within 30 s.")


class Money(BaseModel):
    amount: Decimal
    currency: str


@app.step(approval=Approval(summary="Wire {money.amount} {money.currency} to {payee}", editable=["money"]))
def abroad(payee: str, money: Money) -> None:
    paid.append((payee, str(money.amount)))


@app.step(approval=Approval())
def charge(amount_cents: int, currency: str) -> None:
    pass


@app.workflow
async def mixed(ctx) -> None:
    await asyncio.gather(
        *(ctx.step(abroad, payee, Money(amount=50000, currency="EUR")) for payee in ("Wayne", "Stark")),
        ctx.step(charge, 12345, "EUR"),
    )


class Account(BaseModel):
    iban: str

    @field_validator("iban")
    @classmethod
    def _is_german(cls, iban):
        if not iban.startswith("DE"):
            raise ValueError("only German accounts can be paid")
        return iban


@app.workflow
async def invoice(ctx, payee: str, amount: Decimal, currency: str = "EUR", reference: str = "INV-2041") -> str:
    try:
        return await ctx.step(pay, payee, amount, currency, reference)
    except Rejected:
        return "Not paid"


@app.workflow
async def month_end(ctx, size: int) -> list[str]:
    """The amounts are 100.10, 101.10 and so on."""
    calls = [(f"Supplier {n:03}", Decimal("100.10") + n, "EUR", f"INV-{n}") for n in range(size)]
    return await asyncio.gather(*(invoice.function(ctx, *call) for call in calls))


@app.workflow
async def insist(ctx) -> list[str]:
    return [await invoice.function(ctx, "Acme", Decimal(amount)) for amount in (500, 400)]


@app.workflow
async def quarter_end(ctx) -> str:
    return await ctx.child(invoice, {"payee": "Acme", "amount": "20"})


@app.workflow
async def onboard(ctx, question: str = "Which account should be paid?") -> Account:
    return await ctx.ask(question, schema=Account)


@app.workflow
async def remit(ctx) -> list[str]:
    return await asyncio.gather(ctx.step(send, "Acme"), ctx.step(send, "Globex"))
