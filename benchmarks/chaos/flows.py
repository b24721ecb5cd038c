"""The app that the workers run. Every step is a `once` payment into the bank at $CHAOS_BANK_PORT."""

import asyncio
import json
import os
import random
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from benchmarks.chaos.bank import Event, open_bank
from benchmarks.chaos.plans import Payment
from benchmarks.chaos.receiver import IN_FLIGHT
from ripstop import App, Approval, Context, NotDone, Rejected, current_step

_RETRIES = 20  # a payment that the bank never took is made again, however often it is unlucky

app = App()
_, diary = open_bank(Path(os.environ["CHAOS_FOLDER"]))


def note(event: Event) -> None:
    step = current_step()
    diary.note(event, step.run, step.key, step.attempt)


def ask_bank(method: str, **query: object) -> Any:
    """As plain as a user's client: whatever goes wrong is raised as it comes."""
    with closing(HTTPConnection("127.0.0.1", int(os.environ["CHAOS_BANK_PORT"]), timeout=30)) as connection:
        connection.request(method, f"/?{urlencode(query)}")
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"The bank answered {reply.status}.")
        return json.loads(reply.read())


def transfer(payment: str, amount: int, **key: str) -> int:
    """Slow on both sides of the effect, so that faults land before it and after it."""
    note("began")
    try:
        time.sleep(random.uniform(0.02, 0.12))
        if not ask_bank("POST", payment=payment, amount=amount, sent=time.time(), **key)["fresh"]:
            note("absorbed")
        time.sleep(random.uniform(0.02, 0.12))
    finally:
        note("ended")
    return amount


def pay(payment: str, amount: int) -> int:
    return transfer(payment, amount)


def pay_with_key(payment: str, amount: int) -> int:
    return transfer(payment, amount, key=current_step().idempotency_key)


def look_up(payment: str, amount: int) -> int:
    paid = ask_bank("GET", payment=payment)["paid"]
    note("found" if paid else "not_found")
    if not paid:
        raise NotDone
    return paid[0]


for style, function in (("blind", pay), ("reconciled", pay), ("honoured", pay_with_key)):
    for name, key in ((style, None), (f"{style}_shared", "payment:{payment}")):
        declared = app.step(name=name, key=key, retries=_RETRIES, backoff=0.1)(function)
        if style != "blind":
            declared.reconcile(in_flight=IN_FLIGHT)(look_up)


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
