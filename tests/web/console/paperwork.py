"""The workflows whose forms the tests fill in. They are a part of the shop's app."""

import asyncio
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field

from ripstop import Approval, OutcomeUnknown
from tests.web.console.shop import app


def _with_check_digit(number: str) -> str:
    if not number.endswith("7"):
        raise ValueError("its check digit is wrong")
    return number


Checked = Annotated[str, AfterValidator(_with_check_digit)]


class Address(BaseModel):
    street: str = Field(min_length=1)
    postcode: str = Field(pattern=r"^\d{5}$")


class Delivery(BaseModel):
    value: Decimal = Field(title="Declared value", description="In euros, for the insurer.", gt=0, le=1500)
    carrier: Literal["post", "courier"]
    day: date
    pickup: AwareDatetime
    to: Address = Field(title="Deliver to")
    not_before: time | None = None
    parcels: int = Field(1, ge=1, le=5)
    tags: list[str] = []


class Receipt(BaseModel):
    reference: Checked = Field(title="Bank reference", description="From the statement.")
    fee: Decimal = Field(ge=0)


@app.step
def send_money(payee: str) -> str:
    raise OutcomeUnknown("The bank did not answer.")


@app.step
def send_with_receipt(payee: str) -> Receipt:
    raise OutcomeUnknown("The bank did not answer.")


@app.step
def send_mail() -> None:
    raise OutcomeUnknown("The server hung up.")


@app.step(approval=Approval(editable=["delivery"]))
def book(delivery: Delivery) -> Delivery:
    return delivery


@app.workflow
async def pay_each(ctx, payees: list[str]) -> list[str]:
    return await asyncio.gather(*(ctx.step(send_money, payee) for payee in payees))


@app.workflow
async def pay_with_receipt(ctx) -> Receipt:
    return await ctx.step(send_with_receipt, "Ana")


@app.workflow
async def mail(ctx) -> None:
    await ctx.step(send_mail)


@app.workflow
async def deliver(ctx) -> Delivery:
    return await ctx.ask("How should it be delivered?", schema=Delivery)


@app.workflow
async def rebook(ctx, delivery: Delivery) -> Delivery:
    return await ctx.step(book, delivery)


@app.workflow
async def account(ctx) -> str:
    return await ctx.ask("Which account?", schema=Checked)
