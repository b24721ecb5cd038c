"""An app in which things go wrong, for the tests of a run's page."""

import asyncio
from decimal import Decimal

from ripstop import App, Approval, Guard, OutcomeUnknown

app = App()
accounts, paid = {}, []


def iban_of(order):
    return accounts[order]["iban"]


@app.step(effect="idempotent", retries=1, backoff=0)
def repay(order: str) -> str:
    paid.append(iban_of(order))
    return "paid"


@app.step(effect="read")
def count(n: int) -> int:
    return n


@app.step
def apologise() -> None: ...


@app.step(effect="read", retries=60, backoff=0)
def flaky() -> None:
    raise ConnectionError("refused")


@app.step(approval=Approval(role="manager", expires="1h"))
def reimburse(order: str) -> None: ...


@app.step(key="credit:{order}")
def credit(order: str, amount: Decimal) -> str:
    return "credited"


@app.step(refusals=(KeyError,))
def notify(order: str) -> str:
    if order == "lost":
        raise ValueError("no answer")
    return {"1": "notified"}[order]


@app.step
def telex() -> None:
    raise OutcomeUnknown("The bank hung up.")


TOOLS = [repay, reimburse, credit, notify]
desk = app.agent("desk", model="openai/gpt-5", tools=TOOLS)
hasty = app.agent("hasty", model="openai/gpt-5", tools=TOOLS, max_turns=1)
guarded = app.agent("guarded", model="openai/gpt-5", tools=TOOLS, guard=Guard(pii="block"))
boss = app.agent("boss", model="openai/gpt-5", tools=[desk, hasty])


@app.workflow
async def order(ctx, before: int = 0, after: int = 0, sorry: bool = False) -> str:
    await asyncio.gather(*(ctx.step(count, n) for n in range(before)))
    try:
        return await ctx.step(repay, "4711")
    except Exception:
        await asyncio.gather(*(ctx.step(count, n) for n in range(after)), *[ctx.step(apologise) for _ in range(sorry)])
        raise


@app.workflow
async def parent(ctx, of: str, inputs: dict | None = None) -> None:
    await ctx.child(of, inputs or {})


@app.workflow
async def stubborn(ctx) -> None:
    await ctx.step(flaky)


@app.workflow
async def unsure(ctx) -> None:
    await ctx.step(notify, "lost")


@app.workflow
async def approved(ctx) -> None:
    try:
        await ctx.step(reimburse, "4711")
        await ctx.step(repay, "4711")
    finally:
        await ctx.step(count, 0)


@app.workflow
async def patient(ctx) -> None:
    await asyncio.gather(ctx.sleep("1d"), ctx.receive("paid"), ctx.child(approved, {}), ctx.step(telex))
