"""An app for worker processes, whose calls go on for as long as the test locks the file `gate`."""

import asyncio
import fcntl
from pathlib import Path

from ripstop import App, NotDone

app = App()


def note(name, payment):
    with Path(name).open("a") as file:
        print(payment, file=file)


@app.step
def pay(payment: str) -> str:
    note("calls", payment)
    with Path("gate").open() as gate:
        fcntl.flock(gate, fcntl.LOCK_SH)
    note("ledger", payment)
    return payment


@pay.reconcile
def find(payment: str) -> str:
    note("reconciled", payment)
    if not Path("ledger").exists() or payment not in Path("ledger").read_text().split():
        raise NotDone
    return payment


@app.step(key="order:{order}")
def book(order: int) -> int:
    return order


@app.workflow
async def payout(ctx, payments: list[str]) -> list[str]:
    return await asyncio.gather(*(ctx.step(pay, payment) for payment in payments))


@app.workflow
async def crowd(ctx, orders: int, timeout: float) -> int:
    """Its payment reaches its deadline while its keyed steps are being stored."""
    payment = ctx.step(pay.options(timeout=timeout), "overdue")
    await ctx.sleep(timeout / 4)
    booked = await asyncio.gather(*(ctx.step(book, order) for order in range(orders)))
    await payment
    return len(booked)


@app.workflow
async def beside_timer(ctx, timeout: float, pause: float) -> None:
    await asyncio.gather(ctx.step(pay.options(timeout=timeout), "overdue"), ctx.sleep(pause))
