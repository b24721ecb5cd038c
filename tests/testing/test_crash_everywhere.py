import asyncio

import pytest

from ripstop import App, NotDone, UsageError, current_step
from ripstop.testing import approve, call, crash_everywhere


class Shop:
    """Its bank deduplicates nothing."""

    def __init__(self, reconcile=None, **options):
        self.app, self.ledger = App(), []

        @self.app.step(**options)
        def pay(amount: int) -> str:
            """Pay."""
            self.ledger.append(current_step().idempotency_key)
            return "receipt"

        if reconcile:

            @pay.reconcile
            def find(amount: int) -> str:
                if not reconcile(self.ledger):
                    raise NotDone
                return "receipt"

        @self.app.workflow
        async def main(ctx):
            await ctx.sleep("1d")
            return await ctx.step(pay, 500)

        self.app.agent("desk", model="openai/gpt-5", tools=[pay])

    def paid_once(self, run):
        assert (run.result(), len(self.ledger)) == ("receipt", 1)

    def crash(self, workflow="main", inputs=None, **options):
        return crash_everywhere(
            self.app, workflow, inputs, reset=self.ledger.clear, **{"check": self.paid_once} | options
        )


def honest(ledger):
    return current_step().idempotency_key in ledger


def test_a_step_with_reconcile_passes():
    statuses = Shop(honest, approval=True, key="pay").crash(decisions={"pay": approve()})
    assert set(statuses.values()) == {"succeeded"}
    assert {"no crash", "just after pay#1 ran"} < set(statuses)
    assert [name.split()[0] for name in statuses if "(pay#1 running)" in name] == ["before", "after"]


def test_a_step_without_reconcile_ends_in_doubt_and_never_pays_twice():
    shop = Shop()
    statuses = shop.crash(check=lambda run: len(shop.ledger) <= 1, faults="crash")
    assert statuses["just after pay#1 ran"] == "in_doubt"
    assert sorted(statuses.values()).count("in_doubt") == 3  # after the claim, after the effect, before the record
    assert set(statuses.values()) == {"succeeded", "in_doubt"}


@pytest.mark.parametrize(
    ("shop", "point"),
    [
        (Shop(effect="idempotent"), "just after pay#1 ran"),
        (Shop(reconcile=lambda ledger: False), "just after pay#1 ran"),
        (Shop(reconcile=lambda ledger: True), r"after commit \d+ \(pay#1 running"),
    ],
    ids=["wrongly idempotent", "reconcile denies a payment", "reconcile invents one"],
)
def test_a_lie_is_caught_and_the_point_is_named(shop, point):
    with pytest.raises(AssertionError, match=f"Crash point: {point}"):
        shop.crash()


def test_one_point_can_be_run_alone_and_a_check_that_cannot_fail_is_refused():
    shop = Shop(effect="idempotent")
    with pytest.raises(AssertionError, match="Failed at 1 of"):
        shop.crash(only="just after pay#1 ran", check=lambda run: len(shop.ledger) == 1)
    with pytest.raises(UsageError, match="Did you mean"):
        shop.crash(only="just after pay ran")
    with pytest.raises(UsageError, match="never be awaited"):
        shop.crash(check=asyncio.sleep)


def test_an_agent_pays_once():
    statuses = Shop(honest).crash("desk", {"prompt": "Pay"}, model=[call("pay", {"amount": 5}), "receipt"])
    assert statuses["just after desk#1/pay#1 ran"] == "succeeded"


def test_parallel_async_steps_that_lose_their_replies():
    app, ledger = App(), []

    @app.step
    async def pay(order: int) -> int:
        ledger.append(order)
        raise TimeoutError

    @pay.reconcile
    async def find(order: int) -> int:
        if order not in ledger:
            raise NotDone
        return order

    @app.workflow
    async def main(ctx):
        return await asyncio.gather(ctx.step(pay, 1), ctx.step(pay, 2))

    statuses = crash_everywhere(
        app, main, reset=ledger.clear, check=lambda run: run.result() == sorted(ledger) == [1, 2]
    )
    assert {"just after pay#2 ran", "just after pay#2 was reconciled"} < set(statuses)


def test_asking_reconcile_for_longer_adds_no_crash_points():
    def points(in_flight):
        app, calls = App(in_flight=in_flight), []

        @app.step(retries=1)
        def pay() -> None:
            calls.append("lost" if not calls else "paid")
            if calls == ["lost"]:
                raise TimeoutError

        @pay.reconcile
        def find() -> None:
            if "paid" not in calls:
                raise NotDone

        @app.workflow
        async def main(ctx):
            await ctx.step(pay)

        return crash_everywhere(
            app, main, reset=calls.clear, check=lambda run: calls == ["lost", "paid"], faults="crash"
        )

    short, longer = points("6s"), points("1m")
    assert len(short) == len(longer)
    assert sum("was reconciled" in name for name in longer) == 3
