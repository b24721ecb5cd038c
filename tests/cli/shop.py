"""The workflows that the tests of the command line and the web hook run. Each payment is a line in ./ledger."""

import subprocess
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ripstop import App, Approval, Context, OutcomeUnknown

app = App()
HOSTILE = "[bold]x[/bold] :smile: \x1b[2J \u202e \u200b \ufe0f \ud800 \r"


class Line(BaseModel):
    price: Decimal
    weight: float


@app.step(approval=Approval(role="manager", editable=["amount"]))
def pay(order: str, amount: Decimal) -> str:
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{amount}\n")
    return f"paid {amount}"


@app.step
def wire() -> Line:
    raise OutcomeUnknown("the bank hung up")


@app.step
def chatter() -> None:
    print("from the step")
    subprocess.run(["echo", "from its child"], check=True)


@app.step
def unstorable() -> Any:
    return object()


@app.step
def wait_for_file() -> str:
    while not Path("go").exists():
        time.sleep(0.01)
    return "went"


@app.workflow
async def main(ctx: Context, order: str = "81", amount: Decimal = Decimal(500)) -> str:
    return await ctx.step(pay, order, amount)


@app.workflow
async def large(ctx: Context, amount: Decimal) -> list[str]:
    paid = ctx.step(pay.options(approval=Approval(role="manager", approvers=2, editable=["amount"])), "81", amount)
    await paid
    return paid.approved_by


@app.workflow
async def hostile(ctx: Context) -> str:
    await ctx.step(pay, HOSTILE + "x" * 300 + "end", Decimal(1))
    return HOSTILE


@app.workflow
async def hurried(ctx: Context) -> str:
    return await ctx.step(pay.options(approval=Approval(expires=0.05)), "81", Decimal(1))


@app.workflow
async def survey(ctx: Context) -> int:
    return await ctx.ask("How many?", schema=int)


@app.workflow
async def doubt(ctx: Context) -> Line:
    return await ctx.step(wire)


@app.workflow
async def noisy(ctx: Context) -> str:
    await ctx.step(chatter)
    return "caf\u00e9"


@app.workflow
async def lossy(ctx: Context) -> None:
    await ctx.step(unstorable)


@app.workflow
async def slow(ctx: Context) -> str:
    went = await ctx.step(wait_for_file)
    await ctx.sleep(1)
    return went


helper = app.agent("helper", model="openai/gpt-5")
