"""What each kind of step costs in round trips to PostgreSQL."""

import asyncio

import pytest

from ripstop import App, Approval, Budget, NotDone
from ripstop.journal.encryption.keyring import new_key

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
KEY, RULE = {"key": "refund:{order}"}, {"approval": Approval(when=lambda amount: amount > 200)}
SEAT, RATE = {"concurrency": 3}, {"rate": "1000/s"}


@pytest.fixture(params=["plain", "encrypted"])
def app(request, database_url):
    return App(database_url, encryption_keys=new_key() if request.param == "encrypted" else None)


def refund_step(app, **options):
    @app.step(**options)
    def refund(order: str, amount: int) -> str:
        return order

    @refund.reconcile
    def find_refund(order: str, amount: int) -> str:
        raise NotDone

    return refund


def trips_for_each(trips, hand, workflow):
    """For one more round of the workflow's loop. The first run opens the connections."""
    runs = [hand.start(workflow, {"count": count}) for count in (2, 2, 12)]
    _, short, long = (trips(hand.work, job) for _, job in runs)
    assert [run.status() for run, _ in runs] == ["succeeded"] * 3
    return (long - short) / 10


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({}, 2, id="bare"),
        pytest.param(KEY | RULE, 2, id="payment"),
        pytest.param(RULE, 2, id="rule without a key"),
        pytest.param(SEAT, 2, id="concurrency"),
        pytest.param(SEAT | {"concurrency_key": "{order}"}, 2, id="a new lane for each"),
        pytest.param(RATE, 3, id="rate"),
        pytest.param(RATE | {"rate_key": "{order}"}, 3, id="a new rate for each"),
        pytest.param(KEY | RULE | SEAT | RATE, 3, id="payment under both limits"),
    ],
)
def test_a_step(app, by_hand, trips, options, expected):
    refund = refund_step(app, **options)

    @app.workflow
    async def main(ctx, count: int):
        for n in range(count):
            await ctx.step(refund, f"{ctx.run_id}/{n}", 10)

    assert trips_for_each(trips, by_hand(app), main) == expected


def test_a_payment_that_waits_for_its_seat(app, by_hand, trips):
    refund = refund_step(app, **KEY, **RULE, concurrency=1)

    @app.workflow
    async def main(ctx, count: int):
        await asyncio.gather(*(ctx.step(refund, f"{ctx.run_id}/{n}", 10) for n in range(count)))

    assert trips_for_each(trips, by_hand(app), main) == 3


def test_a_child_run_with_one_payment(app, by_hand, trips):
    refund = refund_step(app, **KEY, **RULE)

    @app.workflow
    async def child(ctx):
        return await ctx.step(refund, ctx.run_id, 10)

    @app.workflow
    async def main(ctx, count: int):
        for _ in range(count):
            await ctx.child(child)

    assert trips_for_each(trips, by_hand(app), main) == 7


FAN_OUTS = {
    "new keys": (KEY | RULE, 10),
    "used keys": (KEY | RULE, 10),
    "keys in use": (KEY | RULE, 500),
    "held with keys": (KEY | RULE, 500),
    "held": (RULE, 500),
    "a lane for each": (KEY | SEAT | {"concurrency_key": "{order}"}, 10),
    "withdrawn": (KEY | SEAT | {"concurrency_key": "{order}"} | RULE, 500),
    "children": ({}, 0),
    "children under a budget": ({}, 0),
    "releases": (KEY, 10),
    "receives": ({}, 0),
}


@pytest.mark.parametrize("case", FAN_OUTS)
def test_a_fan_out_is_stored_in_the_same_trips_at_any_size(app, by_hand, trips, case):
    options, amount = FAN_OUTS[case]
    refund = refund_step(app, **options)

    @app.workflow
    async def child(ctx): ...

    @app.workflow(budget=Budget(calls=10) if "budget" in case else None)
    async def main(ctx, orders: list[str], case: str):
        ask = {
            "children": lambda order: ctx.child(child),
            "children under a budget": lambda order: ctx.child(child),
            "releases": lambda order: ctx.release_key(f"refund:{order}"),
            "receives": ctx.receive,
        }.get(case, lambda order: ctx.step(refund, order, amount))
        await asyncio.gather(*map(ask, orders))

    def store(size):
        orders = [f"o{size}_{n}" for n in range(size)]
        if case in ("used keys", "keys in use", "releases"):
            hand.work(hand.start(main, {"orders": orders, "case": "before"})[1])
        run, job = hand.start(main, {"orders": orders, "case": case})
        count = trips(hand.worker.work, job)
        if case == "withdrawn":
            count = trips(lambda: run.terminate(by="ops"))
        hand.queue.jobs.clear()
        assert len([step for step in run.steps() if step.kind not in ("cancel", "budget", "note")]) == size
        return count

    hand = by_hand(app)
    _, few, many = map(store, (2, 3, 40))
    assert few == many <= 20
