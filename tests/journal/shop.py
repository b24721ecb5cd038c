"""An app with a keyed payment, a limit and a fan-out, for tests of what lies between it and its database."""

import asyncio

from ripstop import App, NotDone


def deploy(url, **settings):
    """Gives the app, and the orders that it has paid."""
    app, paid = App(url, in_flight=0, **settings), []

    @app.step(key="pay:{order}")
    def pay(order: int) -> int:
        paid.append(order)
        return order

    @pay.reconcile
    def find(order: int) -> int:
        if order not in paid:
            raise NotDone
        return order

    @app.step(effect="read", concurrency=2)
    def double(number: int) -> int:
        return number * 2

    @app.workflow
    async def sell(ctx, order: int, ask: bool = False) -> int:
        if ask:
            await ctx.ask("Go on?")
        return sum(await asyncio.gather(ctx.step(pay, order), ctx.step(double, order), ctx.step(double, order)))

    return app, paid


def sell(app, orders):
    """Runs one sale for each order, and checks its result."""
    runs = [app.client().start("sell", {"order": order}) for order in orders]
    assert [run.result(60) for run in runs] == [5 * order for order in orders]
