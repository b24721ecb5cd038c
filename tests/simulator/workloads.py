"""The steps and workflows that are simulated. Some seeds draw each workflow, and it must succeed unless stopped.

Those that call a model are in agent_workloads.py.
A step's `ref` names its effect: the ledger should have at most one payment for each.
"""

import asyncio
from functools import partial
from typing import Annotated

from pydantic import AfterValidator

from ripstop import App, Approval, Context, Escalate
from ripstop.errors import BudgetExceeded, ChildFailed, Expired, KeyConflict, Rejected, StepFailed
from tests.simulator.receiver import SLOW, Declined, Receiver

APPROVAL_ABOVE = 100
BAD_AMOUNT = 999  # it fits the schema that a client checks, and only a worker's validator refuses it
SEATS, RATE, SIGNALS = 2, 2, 4
REMIND_EVERY, ESCALATE_AFTER = 0.7, 1.5
# By workflow: the errors that it may fail with.
FAILURES = {"descendant": ("Abandoned",), "spender": ("BudgetExceeded", "StepFailed")}
FAILURES |= {"errand": ("StepFailed",), "retried": ("StepFailed", "ChildFailed")}
app = App()
_parts = set()


class Abandoned(Exception):
    """A workflow's own error."""


def part(workflow):
    """Marks an agent or a child workflow, which only other workflows start."""
    _parts.add(workflow.name)
    return workflow


def names():
    """The workflows that a seed may draw."""
    return [name for name in app.registry.workflows if name not in _parts]


@app.step(effect="read", retries=2, backoff=0.2, timeout=1)
def look(ref: str, amount: int) -> int:
    return Receiver.current.repeatable(ref)


@app.step(effect="idempotent", retries=1, backoff=0)
def put(ref: str, amount: int) -> int:
    return Receiver.current.repeatable(ref)


@app.step(effect="read", concurrency=SEATS, retries=1, backoff=0.2)
def look_seated(ref: str, amount: int) -> int:
    return Receiver.current.repeatable(ref)


def payable(amount):
    if amount == BAD_AMOUNT:
        raise ValueError("too much")
    return amount


Payable = Annotated[int, AfterValidator(payable)]


def payment(name, *, reconciled=False, in_flight=None, honours_key=False, result=int, **options):
    @app.step(name=name, refusals=[Declined], **options)
    def pay(ref: str, amount: Payable) -> result:
        return Receiver.current.pay(ref, amount, honours_key=honours_key)

    if reconciled:
        pay.reconcile(in_flight=in_flight)(lambda ref, amount: Receiver.current.find_payment(ref))
    return pay


def manager(**options):
    return Approval(when=lambda amount: amount > APPROVAL_ABOVE, editable=["amount"], **options)


def board(approvers=lambda amount: 1 + amount // 300, **options):
    escalate = Escalate(after=ESCALATE_AFTER, role="director")
    return Approval(approvers=approvers, editable=["amount"], remind=REMIND_EVERY, escalate=escalate, **options)


RECONCILED = [
    payment("pay_reconciled", reconciled=True, retries=1, backoff=0),
    payment("pay_reconciled_in_time", reconciled=True, timeout=1),
    payment("pay_far_away", reconciled=True, in_flight=4, retries=2, backoff=0.2),
]
PLAIN = [
    look,
    look.options(timeout=None),
    put,
    put.options(timeout=1),
    payment("pay"),
    payment("pay_in_time", timeout=1, retries=1, backoff=0.2),
    *RECONCILED,
]
APPROVED = [
    payment("refund", approval=manager()),
    payment("refund_soon", approval=manager(expires=1.5), reconciled=True, retries=1),
]
KEYED = [
    payment("settle", key="order:{ref}", approval=manager(expires=3)),
    payment("settle_reconciled", key="order:{ref}", approval=manager(), reconciled=True, retries=1, backoff=0.2),
    payment("settle_deduplicated", key="order:{ref}", reconciled=True, honours_key=True),
    payment("settle_idempotent", key="order:{ref}", approval=manager(), effect="idempotent", honours_key=True),
]
LIMITED = [
    look_seated,
    payment("pay_seated", concurrency=SEATS, reconciled=True, timeout=1, retries=1, backoff=0.2),
    payment("pay_rated", rate=f"{RATE}/s", reconciled=True),
    payment("settle_limited", key="order:{ref}", concurrency=SEATS, rate=f"{RATE}/s", approval=manager()),
]
WIRES = [
    payment("wire", approval=board(), result=Payable),
    payment("wire_soon", approval=board(expires=2.5), concurrency=SEATS, reconciled=True),
    payment("wire_keyed", key="wire:{ref}", approval=board(), reconciled=True, retries=1, backoff=0),
    payment("wire_by_two", approval=board(2), result=Payable),
]
undo = payment("undo", reconciled=True)


def pick(ctx, choices):
    return choices[int(ctx.random() * len(choices))]


def start(ctx, steps=PLAIN, amount=10):
    return ctx.step(pick(ctx, steps), ctx.uuid().hex[:6], amount)


async def outcome(awaitable):
    """The result, or the name of an error that a workflow has to expect."""
    try:
        return await awaitable
    except (StepFailed, Rejected, Expired, KeyConflict, ChildFailed, BudgetExceeded, TimeoutError) as error:
        return type(error).__name__


@app.workflow
async def chain(ctx: Context) -> list:
    return [await outcome(start(ctx)) for _ in range(3)]


@app.workflow
async def fan_out(ctx: Context) -> list:
    return [await asyncio.gather(*(outcome(start(ctx)) for _ in range(3))), await outcome(start(ctx))]


@app.workflow
async def payouts(ctx: Context) -> list:
    """Only steps that can reconcile, so it never needs a person."""
    return await asyncio.gather(*(outcome(start(ctx, RECONCILED)) for _ in range(3)))


@app.workflow
async def branches(ctx: Context) -> list:
    """The later steps, their arguments and the result all depend on the order in which the earlier ones settle."""
    order = []

    async def branch(name):
        for _ in range(2):
            order.append([name, await outcome(start(ctx, amount=len(order)))])

    async with asyncio.TaskGroup() as group:
        for name in "ab":
            group.create_task(branch(name))
    return order


@app.workflow
async def impatient(ctx: Context) -> list:
    patience = pick(ctx, (0.01, 0.5, 2))
    return [await outcome(asyncio.wait_for(start(ctx, PLAIN + APPROVED, 500), patience)) for _ in range(2)]


@app.workflow
async def first_wins(ctx: Context) -> list:
    """It returns with steps still open, and the run must outlast those that have an effect."""
    racers = [start(ctx), start(ctx), ctx.sleep(0.5)]
    await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    return [racer.done() for racer in racers]


@app.workflow
async def timers(ctx: Context) -> list:
    await asyncio.gather(ctx.sleep(0.3), asyncio.sleep(1))
    return [await outcome(start(ctx)), ctx.now().isoformat()]


@app.workflow
async def approvals(ctx: Context) -> list:
    return await asyncio.gather(*(outcome(start(ctx, APPROVED, pick(ctx, (50, 500, 500)))) for _ in range(2)))


@app.workflow
async def committee(ctx: Context) -> list:
    """Its other steps advance it while a call is reviewed, and it may give up on a call at any point."""
    calls = [asyncio.wait_for(start(ctx, WIRES, pick(ctx, (200, 500, 800))), pick(ctx, (None, None, 2))) for _ in "ab"]

    async def keep_busy():
        for _ in range(3):
            await ctx.sleep(0.4)

    return await asyncio.gather(*map(outcome, calls), keep_busy())


@app.workflow
async def second_try(ctx: Context) -> list:
    """It asks again for an amount that needs no approval, as a model that was turned down might."""
    step = pick(ctx, APPROVED)
    return [await outcome(start(ctx, [step], amount)) for amount in (pick(ctx, (500, 500, 50)), 60)]


@app.workflow
async def question(ctx: Context) -> list:
    answer = await outcome(ctx.ask("How much?", schema=pick(ctx, (int, Payable)), expires=pick(ctx, (None, 1))))
    return [answer, await outcome(start(ctx, amount=answer if isinstance(answer, int) else 1))]


@app.workflow
async def business_key(ctx: Context) -> list:
    """Runs of it contend for one key a step, and each asks twice, as a model that plans again would."""
    step = pick(ctx, KEYED)
    calls = [(pick(ctx, (500, 500, 60)), pick(ctx, (None, None, 1))) for _ in range(2)]
    return [await outcome(asyncio.wait_for(ctx.step(step, step.name, amount), wait)) for amount, wait in calls]


@app.workflow
async def crowd(ctx: Context) -> list:
    """Its branches queue for one key with those of its other runs, and some give up their places."""
    step = KEYED[1]

    async def branch():
        await ctx.sleep(pick(ctx, (0.01, 0.02, 0.05)))
        call = ctx.step(step, step.name, pick(ctx, (60, 500, 500)))
        return await outcome(asyncio.wait_for(call, pick(ctx, (None, 0.2, 0.3))))

    return await asyncio.gather(*(branch() for _ in range(4)))


@app.workflow
async def inbox(ctx: Context, heard: tuple[int, ...] = ()) -> list:
    """It gives up on receiving in each way there is, and must hear every signal all the same."""
    waiting = pick(ctx, (ctx.receive, partial(ctx.receive, timeout=0.5)))("number")
    heard += (await outcome(asyncio.wait_for(waiting, pick(ctx, (None, 0.3)))),)
    heard = tuple(number for number in heard if number != "TimeoutError")
    if len(heard) == SIGNALS:
        return list(heard)
    racer = ctx.receive("number")
    if pick(ctx, (False, True)):  # a task reads its signal even after the workflow has left
        racer = asyncio.create_task(outcome(racer))
    await outcome(start(ctx, [look]))
    heard += (racer.result(),) if racer.done() else ()
    return list(heard) if len(heard) == SIGNALS else ctx.continue_as_new({"heard": heard})


@app.workflow
async def saga(ctx: Context) -> None:
    """Each payment is undone, whatever stops its branch."""

    async def give_back(ref):
        await outcome(ctx.step(undo, f"undo-{ref}", 10))

    async def leg():
        ref, paid = ctx.uuid().hex[:6], None
        try:
            paid = await outcome(ctx.step(pick(ctx, PLAIN[4:]), ref, 10))
            await ctx.sleep(0.3)
        finally:
            if paid == 10:
                await asyncio.gather(give_back(ref))

    async with asyncio.TaskGroup() as group:
        group.create_task(outcome(asyncio.wait_for(leg(), pick(ctx, (None, 0.1, 0.5)))))
        await leg()


@app.workflow
async def family(ctx: Context) -> list:
    children = [ctx.child(saga), asyncio.wait_for(ctx.child(chain), pick(ctx, (None, 0.2)))]
    return await asyncio.gather(*map(outcome, children))


@app.workflow
async def limited(ctx: Context) -> list:
    step = pick(ctx, LIMITED)
    prefix = SLOW[0] if step is look_seated else ""  # so that it is still under way when it is given up on
    amounts = 10, 10, 10, pick(ctx, (10, 500))  # with a held call, they are stored by a transaction and not a batch
    started = [ctx.step(step, prefix + ctx.uuid().hex[:6], amount) for amount in amounts]
    calls = [asyncio.wait_for(call, pick(ctx, (None, None, 0.1))) for call in started]
    return await asyncio.gather(*map(outcome, calls))


@app.workflow(concurrency=1)
async def account(ctx: Context) -> list:
    return [await outcome(start(ctx)), await ctx.sleep(0.1)]


@app.workflow
async def teller(ctx: Context) -> list:
    """Its children stand in line for one seat, and it may give up on them there."""
    children = [asyncio.wait_for(ctx.child(account), pick(ctx, (None, None, 0.3))) for _ in range(3)]
    return await asyncio.gather(*map(outcome, children))


@app.workflow
async def forked(ctx: Context) -> list:
    """A fork draws the same refs, so a repeated effect shows as a second payment."""
    steps = [look, PLAIN[4], *KEYED]
    return [await asyncio.gather(*(outcome(start(ctx, steps)) for _ in range(2))), await outcome(start(ctx, KEYED))]


@part
@app.workflow
async def errand(ctx: Context, refs: list[str]) -> list:
    steps = [look, *PLAIN[3:], KEYED[2]]
    return [await ctx.step(steps[int(ref, 16) % len(steps)], ref, 10) for ref in refs]


@app.workflow
async def retried(ctx: Context) -> list:
    """It fails wherever a step does, with its other branch and its child under way, and an operator retries it."""
    refs = [[ctx.uuid().hex[:6] for _ in range(2)] for _ in range(3)]
    branches = [errand.function(ctx, each) for each in refs[1:]]
    return await asyncio.gather(ctx.child(errand, {"refs": refs[0]}), *branches)


@part
@app.workflow
async def descendant(ctx: Context, below: int) -> list:
    """It may fail with its own child still open, or give up on that child."""
    child = ctx.child(descendant, {"below": below - 1}) if below else ctx.sleep(0.3)
    try:
        looked = await outcome(start(ctx, [look]))
        if pick(ctx, (False, False, True)):
            raise Abandoned("the workflow gives up")
        return [looked, await outcome(asyncio.wait_for(child, pick(ctx, (None, None, 0.1))))]
    finally:
        await ctx.sleep(0.1)


@app.workflow
async def nested(ctx: Context) -> list:
    return await asyncio.gather(*(outcome(ctx.child(descendant, {"below": below})) for below in (0, 2)))


@app.workflow
async def stubborn(ctx: Context, below: int = 2) -> None:
    """No cancel can end it, or its child and grandchild. A person terminates the first, and the others must follow."""
    try:
        await (ctx.child(stubborn, {"below": below - 1}) if below else ctx.receive("never"))
    finally:
        await ctx.receive("never")
