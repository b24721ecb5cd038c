"""The app that the console's tests look at."""

import asyncio
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from ripstop import App, Approval, Budget, OutcomeUnknown
from ripstop.testing import call
from ripstop.testing.scripted_model import Reply

app = App()
paid = []


@app.step(effect="read")
def lookup_order(order_id: str) -> dict:
    """Look up an order."""
    return {"item": "Espresso machine", "paid": "480.00", "delivered": "2 days ago"}


@app.step(approval=Approval(role="manager", expires="3d", editable=["amount", "note"]))
def refund(order_id: str, amount: Decimal, note: str = "") -> str:
    """Pay money back."""
    paid.append((order_id, amount, note))
    return f"Refunded {amount}"


@app.step
def wire(amount: Decimal) -> str:
    raise OutcomeUnknown("The bank did not answer within 30 s.")


@app.step(effect="read")
def double(n: int) -> int:
    return 2 * n


class Shipping(BaseModel):
    carrier: Literal["post", "courier"]
    insured: bool
    value: Decimal = Field(description="Declared value")
    tags: list[str] = []


def saying(words, reply):
    return Reply(reply.message | {"content": words}, reply.finish_reason)


support = app.agent("support", model="openai/gpt-5", instructions="House rules.", tools=[lookup_order, refund])
SCRIPT = [
    call("lookup_order", {"order_id": "81"}),
    saying(
        "It was delivered this week and arrived damaged, so a full refund is due.",
        call("refund", {"order_id": "81", "amount": "480.00", "note": "Arrived with a cracked boiler"}),
    ),
    "The refund is on its way.",
]


@app.workflow
async def ticket(ctx, text: str) -> str:
    return await ctx.agent(support, text)


@app.workflow(budget=Budget(calls=1, on_limit="pause"))
async def thrifty(ctx) -> str:
    return await ctx.agent(support, "Where is order 81?")


@app.workflow
async def payout(ctx, amount: Decimal = Decimal("500.10"), note: str = "") -> str:
    return await ctx.step(refund, "81", amount, note)


@app.workflow
async def ship(ctx) -> Shipping:
    return await ctx.ask("How should the replacement be sent?", schema=Shipping)


@app.workflow
async def transfer(ctx) -> str:
    return await ctx.step(wire, Decimal("1200.00"))


@app.workflow
async def batch(ctx, size: int) -> int:
    return sum(await asyncio.gather(*(ctx.step(double, n) for n in range(size))))


@app.workflow
async def family(ctx) -> int:
    return await ctx.child(batch, {"size": 2})


def iban_of(order: dict) -> str:
    return order["customer"]["iban"]


@app.workflow
async def reimburse(ctx, order: dict) -> str:
    return iban_of(order)
