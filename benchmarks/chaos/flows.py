"""The app that the workers run. Every step is a `once` payment into the bank at $CHAOS_BANK."""

import asyncio
import os
import random
import time
from pathlib import Path
from typing import Any

from benchmarks.chaos.bank import Event, open_bank
from benchmarks.chaos.plans import Payment
from ripstop import App, Approval, Context, NotDone, Rejected, current_step

app = App()
ledger, diary = open_bank(Path(os.environ["CHAOS_BANK"]))


def note(event: Event) -> None:
    step = current_step()
    diary.note(event, step.run, step.key, step.attempt)


def transfer(payment: str, amount: int, idempotency_key: str | None) -> int:
    """Slow on both sides of the effect, so that faults land before it and after it."""
    note("began")
    time.sleep(random.uniform(0.02, 0.12))
    if not ledger.pay(payment, amount, idempotency_key):
        note("absorbed")
    time.sleep(random.uniform(0.02, 0.12))
    note("ended")
    return amount


def pay(payment: str, amount: int) -> int:
    return transfer(payment, amount, None)


def pay_with_key(payment: str, amount: int) -> int:
    return transfer(payment, amount, current_step().idempotency_key)


def look_up(payment: str, amount: int) -> int:
    paid = ledger.amounts(payment)
    note("found" if paid else "not_found")
    if not paid:
        raise NotDone
    return paid[0]


for style, function in (("blind", pay), ("reconciled", pay), ("honoured", pay_with_key)):
    for name, key in ((style, None), (f"{style}_shared", "payment:{payment}")):
        declared = app.step(name=name, key=key)(function)
        if style != "blind":
            declared.reconcile(look_up)


async def make(ctx: Context, payment: Payment) -> Any:
    step = app.registry.steps[f"{payment.style}_shared" if payment.shared else payment.style]
    if payment.decision:
        step = step.options(approval=Approval(editable=["amount"]))
    try:
        return await ctx.step(step, payment.name, payment.asked)
    except Rejected:
        return 0


@app.workflow
async def payout(ctx: Context, stages: list[list[Payment]]) -> int:
    """Stages follow one another. The payments of a stage are made side by side."""
    total = 0
    for stage in stages:
        total += sum(await asyncio.gather(*(make(ctx, payment) for payment in stage)))
    return total
