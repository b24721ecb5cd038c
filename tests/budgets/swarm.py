"""Fifty agents under one budget. Every fifth is a child run."""

import asyncio

from ripstop import App, Budget, BudgetExceeded

app = App()
writer = app.agent("writer", model="openai/gpt-4o-mini", instructions="Write at length.")


@app.workflow
async def swarm(ctx, usd: str):
    with ctx.budget(Budget(usd=usd)) as account:
        prompts = [f"Essay {n}" for n in range(50)]
        calls = [ctx.agent(writer, p) if n % 5 else ctx.child(writer, {"prompt": p}) for n, p in enumerate(prompts)]
        ends = await asyncio.gather(*calls, return_exceptions=True)
    refused = sum(isinstance(end, BudgetExceeded) or "BudgetExceeded" in str(getattr(end, "error", "")) for end in ends)
    return {"answered": sum(isinstance(end, str) for end in ends), "refused": refused, "usd": account.spent.usd}
