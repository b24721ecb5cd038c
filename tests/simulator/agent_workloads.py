"""Workflows that run the real agent loop, with budgets and sessions. provider.py scripts their model."""

import asyncio
import json
from decimal import Decimal

from ripstop import Budget, Context
from tests.simulator.provider import FALLBACK, MODEL
from tests.simulator.workloads import APPROVED, KEYED, RECONCILED, app, look, outcome, part, pick

SESSION = "counter"
# Each has room for two or three of the writer's calls, so that the last ones meet the limit.
BUDGETS = {
    "calls": Budget(calls=2),
    "tokens": Budget(tokens=1500),
    "calls_pause": Budget(calls=2, on_limit="pause"),
    "tokens_pause": Budget(tokens=1500, on_limit="pause"),
    "usd_pause": Budget(usd="0.04", on_limit="pause"),
}
CHILD_BUDGETS = ("calls", "tokens")  # these do not pause, so every top-up in a run is for its one named account
refund = APPROVED[1]  # it has an approval rule and no key
PAYING_TOOLS = [KEYED[1], RECONCILED[0], refund]

clerk = part(app.agent("clerk", model=MODEL, instructions="Pay.", tools=[*PAYING_TOOLS, look]))
desk = part(app.agent("desk", model=MODEL, tools=[clerk]))
writer = part(app.agent("writer", model=MODEL, fallbacks=[FALLBACK], max_tokens=400))
rambler = part(app.agent("rambler", model=MODEL))  # with no max_tokens, a budget chooses one


@app.step(effect="read")
def report_spend(account: str, tokens: int, calls: int, usd: Decimal) -> None:
    """Its input puts what the workflow was told into the journal."""


def new_id(ctx):
    return ctx.uuid().hex[:8]


def prompt(id, **task):
    return json.dumps({"id": id, **task})


@app.workflow
async def agent_pays(ctx: Context) -> str:
    """Runs of it contend for the keyed tool's one key. The desk passes the task on to the clerk, perhaps twice."""
    tool = pick(ctx, PAYING_TOOLS)
    refs = [tool.name] if tool in KEYED else [new_id(ctx) for _ in range(pick(ctx, (1, 1, 2)))]
    calls = [(tool.name, {"ref": ref, "amount": pick(ctx, (60, 500))}) for ref in refs]
    return await outcome(ctx.agent(pick(ctx, (clerk, clerk, desk)), prompt(new_id(ctx), calls=calls)))


@app.workflow
async def turns(ctx: Context) -> dict:
    """Every run takes two turns in the one session, in order or at once, and may give up on either."""

    async def take_turn(id):
        tool = pick(ctx, (None, look, refund))
        calls = [(tool.name, {"ref": id, "amount": 60})] if tool else []
        answer = ctx.agent(clerk, prompt(id, calls=calls, session=SESSION), session=SESSION)
        return id, await outcome(asyncio.wait_for(answer, pick(ctx, (None, None, None, 0.1, 1))))

    ids = [new_id(ctx), new_id(ctx)]
    if pick(ctx, (False, False, True)):
        return dict(await asyncio.gather(*map(take_turn, ids)))
    return dict([await take_turn(id) for id in ids])


def write(ctx, accounts):
    return ctx.agent(pick(ctx, (writer, writer, rambler)), prompt(new_id(ctx), accounts=accounts))


async def spend_at_once(ctx, kind, start_all):
    """Runs what `start_all` gives under one budget, gives up on some of it, and reports the spend however it ends."""
    name = f"{ctx.run_id} {kind}"
    with ctx.budget(BUDGETS[kind], name="team") as account:
        try:
            async with asyncio.TaskGroup() as group:
                for work in start_all([name]):
                    group.create_task(outcome(asyncio.wait_for(work, pick(ctx, (None, None, None, 0.1, 0.5)))))
        finally:
            spent = account.spent
            await outcome(ctx.step(report_spend, name, spent.tokens, spent.calls, spent.usd))


@app.workflow
async def budgeted(ctx: Context, inherited: str | None = None) -> None:
    """A second generation goes on with what the first has left."""
    kind = inherited or pick(ctx, list(BUDGETS))
    await spend_at_once(ctx, kind, lambda accounts: (write(ctx, accounts) for _ in range(2 if inherited else 3)))
    if not inherited and pick(ctx, (False, False, True)):
        ctx.continue_as_new({"inherited": kind})


@part
@app.workflow
async def spender(ctx: Context, accounts: list[str], last: bool = False) -> None:
    """It fails if it runs out. Its second call is its own, its next generation's, its child's, or a cleanup's."""
    then = None if last else pick(ctx, (None, "again", "continue", "child", "cleanup"))
    try:
        await write(ctx, accounts)
    finally:
        if then == "cleanup":
            await outcome(write(ctx, accounts))
    if then == "again":
        await write(ctx, accounts)
    elif then == "continue":
        ctx.continue_as_new({"accounts": accounts, "last": True})
    elif then == "child":
        await outcome(ctx.child(spender, {"accounts": accounts, "last": True}))


@app.workflow
async def shared_budget(ctx: Context) -> None:
    """Two children draw on its budget, beside a call of its own. A child may have a budget of its own as well."""

    def start_all(accounts):
        for number in range(2):
            own = pick(ctx, (None, None, *CHILD_BUDGETS))
            covering = [*accounts, f"{ctx.run_id}/{number} {own}"] if own else accounts
            yield ctx.child(spender, {"accounts": covering}, budget=BUDGETS.get(own))
        yield write(ctx, accounts)

    await spend_at_once(ctx, pick(ctx, list(BUDGETS)), start_all)
