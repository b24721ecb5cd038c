"""A keyed refund at a bank that a test controls, for the tests of what an operator sees and does."""

import threading

from ripstop import Approval, NotDone, StepFailed, current_step


class Refunds:
    """The bank deduplicates nothing. Order "lost" never reaches it, and order "slow" waits for `gate`."""

    def __init__(self, app, *, reconcile=False, in_flight=None, **options):
        self.ledger, self.down, self.gate = [], False, threading.Event()
        options = {"key": "refund:{order}", **options}

        @app.step(approval=Approval(when=lambda amount: amount > 200, role="manager"), **options)
        def refund(order: str, amount: int) -> str:
            if order == "lost" and not self.gate.is_set():
                raise ConnectionResetError("the bank hung up")
            if order == "slow":
                self.gate.wait(30)
            self.ledger.append(current_step().idempotency_key)
            return f"re_{len(self.ledger)}"

        def find(order: str, amount: int) -> str:
            if self.down:
                raise ConnectionError("the bank is down")
            if current_step().idempotency_key not in self.ledger:
                raise NotDone
            return "found"

        if reconcile:
            refund.reconcile(in_flight=in_flight)(find)
        self.step = refund

        @app.workflow
        async def pay(ctx, order: str = "81", amount: int = 5):
            return await ctx.step(refund, order, amount)

        @app.workflow
        async def parent(ctx, order: str = "81"):
            return await ctx.child(pay, {"order": order})

        @app.workflow
        async def undo(ctx, key: str = "refund:81"):
            try:
                return await ctx.release_key(key)
            except StepFailed as refusal:
                return f"{refusal.type}: {refusal.message}"

        @app.workflow
        async def again(ctx):
            first = await ctx.step(refund, "81", 5)
            await ctx.release_key("refund:81")
            second = await ctx.step(refund, "81", 5)
            await ctx.sleep(0.01)
            return [first, second, await ctx.step(refund, "81", 5)]
