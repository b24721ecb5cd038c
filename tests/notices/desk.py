"""Workflows that need a person in each way."""

import asyncio

from ripstop import App, Approval, OutcomeUnknown


def desk(database_url=None, **settings):
    app = App(database_url, **settings)

    @app.step(approval=Approval(role="finance", expires="1h"))
    def refund(card: str) -> str:
        return card

    @app.step(approval=Approval(), key="ship:{order}")
    def ship(order: int) -> None:
        pass

    @app.step
    def wire() -> None:
        raise OutcomeUnknown("the bank hung up")

    @app.workflow
    async def pay(ctx) -> str:
        return await ctx.step(refund, "4111-private")

    @app.workflow
    async def busy(ctx) -> None:
        async def later():
            await ctx.receive("more")
            await asyncio.gather(ctx.step(ship, 1), ctx.ask("Which colour?"), ctx.step(wire))

        await asyncio.gather(ctx.step(refund, "4111-private"), later())

    @app.workflow
    async def ask(ctx, question: str, role: str | None = None) -> str:
        return await ctx.ask(question, role=role)

    @app.workflow
    async def quick(ctx, fail: bool = False) -> None:
        await ctx.sleep(0.01)
        if fail:
            raise ValueError("4111-private")

    @app.workflow
    async def parent(ctx) -> None:
        await ctx.child(quick)

    return app


app = desk()
