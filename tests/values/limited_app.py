"""An app for worker processes, whose values come near the limits."""

from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from ripstop import App, Approval

app = App()


class Link(BaseModel):
    next: "Link | None" = None


class Line(BaseModel):
    amount: Decimal = Decimal(0)
    count: int = 0
    weight: float = 0
    code: str = ""


def nested(depth, kind="list"):
    value = None
    for _ in range(depth):
        value = {"list": lambda: [value], "tuple": lambda: (value,), "model": lambda: Link(next=value)}[kind]()  # noqa: B023
    return value


@app.step(effect="read")
def echo(value: Any) -> Any:
    return value


@app.step(effect="read")
def make(depth: int, kind: str) -> Any:
    return nested(depth, kind)


@app.step(effect="read")
def count(text: str) -> int:
    return Decimal(text)


@app.step(approval=Approval(editable=["amount"]))
def pay(amount: Decimal) -> str:
    return str(amount)


@app.workflow
async def relay(ctx, value: Any) -> Any:
    return await ctx.step(echo, value)


@app.workflow
async def call(ctx, step: str, arguments: dict) -> Any:
    return await ctx.step(echo, await ctx.step(app.registry.steps[step], **arguments))


@app.workflow
async def order(ctx, lines: list[Line]) -> str:
    return lines[0].code


@app.workflow
async def listen(ctx) -> Decimal:
    return await ctx.receive("amount", schema=Decimal)
