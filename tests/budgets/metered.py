"""A stand-in for an agent and its provider, which counts every request that reaches it. It needs no LiteLLM."""

from dataclasses import replace
from decimal import Decimal

from ripstop import App, StepFailed
from ripstop.kernel import extension
from ripstop.kernel.budgets.accounts import Call
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.records import Kind

PRICE = "0.001"  # dollars a token
PROMPT = REPLY = 50  # tokens, so a call costs $0.10


class Metered:
    """Its prompt may give `turns`, `max_tokens`, `reply` and `model`."""

    name = "metered"

    def __init__(self, **settings):
        self.app, self.requests = App(**settings), []

        @self.app.step(effect="read")
        def model(max_tokens: int | None, reply: int) -> dict:
            self.requests.append(tokens := PROMPT + min(reply, max_tokens or reply))
            return {"message": {}, "usage": {"tokens": tokens, "usd": str(tokens * Decimal(PRICE))}}

        @self.app.workflow
        async def helper(ctx, turns: int = 1, model: str = "priced"):
            return await ctx.agent(self, {"turns": turns, "model": model})

        self.step, self.helper = model.variant(Kind.MODEL), helper
        self.step.policy = replace(self.step.policy, reruns=False)

    @property
    def billed(self):
        return Spend(sum(self.requests), len(self.requests), sum(self.requests) * Decimal(PRICE))

    async def converse(self, ctx, prompt, *, session=None, user=None, output=None):
        asked = {"turns": 1, "max_tokens": REPLY, "reply": REPLY, "model": "priced"} | (prompt or {})
        price, turns = PRICE if asked["model"] == "priced" else None, asked["turns"]
        while turns:
            reservation = await extension.reserve(ctx, Call(asked["model"], PROMPT, asked["max_tokens"], price, price))
            try:
                reservation.charge((await ctx.step(self.step, reservation.max_tokens, asked["reply"]))["usage"])
                turns -= 1
            except StepFailed as failure:
                assert failure.details["interrupted"]
            finally:
                reservation.charge(None)
        return reservation.max_tokens


def most_at_once(run):
    """How many model calls were asked for and not yet settled, at most."""
    now = most = 0
    for event in run.events(follow=False):
        if event.data.get("kind") == "model":
            now += {"step_issued": 1, "step_settled": -1}.get(event.type, 0)
            most = max(most, now)
    return most
