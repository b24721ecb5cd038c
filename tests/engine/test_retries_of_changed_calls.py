"""Which superseded step a new one takes up, and what it may inherit from it."""

import asyncio
import json
from contextlib import suppress

import pytest

from ripstop import Approval, Budget, ChildFailed, StepFailed, WouldRepeat
from ripstop.journal.db.transactions import statement
from ripstop.testing import Harness, approve, reject
from tests.engine.retrying import failed, mended, open_shop


@pytest.fixture
def shop(app):
    return open_shop(app)


def as_of_format_1(kit):
    """It marked no exception as unsure, and recorded no origin."""

    def rewrite(tx):
        for error in tx.column(str, "SELECT error FROM ripstop_runs WHERE error IS NOT NULL"):
            tx.run("UPDATE ripstop_runs SET error = :error", error=json.dumps(json.loads(error) | {"origin": None}))
        tx.run("""UPDATE ripstop_steps SET unsure = FALSE, policy = replace(policy, ',"internal":false', '')""")

    statement(rewrite)(kit.client._connection.journal)


@pytest.mark.parametrize("step", ["crash", "put"])
def test_an_unsure_call_that_is_changed_and_moved_is_left_to_a_person(app, shop, step):
    shop.broken = {"crash"}

    @app.workflow
    async def main(ctx):
        name = "old" if shop.broken else await ctx.sleep(0) or await ctx.step(shop.do, "new")
        return await ctx.step(getattr(shop, step), name)

    with Harness(app) as kit:
        run = failed(kit.start(main))

        @shop.crash.reconcile
        def find(name: str) -> str:
            return "perhaps another call's"

        assert (mended(shop, run).wait(), len(shop.keys)) == ("in_doubt", 1)
        run.resolve(step, retry=True)
        assert run.result() == "new"


def test_a_call_in_the_place_of_an_unsure_one_does_not_end_its_doubt(app, shop):
    shop.broken = {"crash"}

    @app.workflow
    async def main(ctx):
        for name in ["refund"] if shop.broken else ["fee", "refund"]:
            await ctx.step(shop.crash, name)

    with Harness(app) as kit:
        run = mended(shop, failed(kit.start(main)))
        assert run.wait() == "in_doubt"
        run.resolve("crash", retry=True)
        assert (run.wait(), shop.done) == ("in_doubt", ["fee"])


def test_a_person_gives_the_result_that_was_unusable(app, shop):
    @app.step
    def pay() -> int:
        shop.done.append("pay")
        return "no number"

    @app.workflow
    async def main(ctx):
        return await ctx.step(pay)

    with Harness(app) as kit:
        run = failed(kit.start(main))
        assert run.retry_plan().unsure == ["pay#1"]
        assert mended(shop, run).wait() == "in_doubt"
        run.resolve("pay", happened=5)
        assert (run.result(), shop.done) == (5, ["pay"])


def test_of_identical_calls_the_one_that_took_effect_is_taken_up_first(app, shop):
    shop.broken = {"pay"}

    @app.workflow
    async def main(ctx):
        with suppress(StepFailed):
            return await ctx.step(shop.do, "pay")
        await ctx.sleep(60)
        await ctx.step(shop.do, "pay")
        raise KeyError

    with Harness(app) as kit:
        run = kit.start(main)
        shop.broken.clear()
        failed(run).retry("do#1", repeat_effects=True)
        assert (run.result(), shop.done) == ("pay", ["pay"])


def test_a_later_generation_makes_its_own_compensation(app, shop):
    shop.broken = {"ship 1", "ship 2"}

    @app.workflow
    async def main(ctx, n: int = 1):
        try:
            await ctx.step(shop.do, f"ship {n}")
        except StepFailed:
            await ctx.step(shop.do, "give back")
            raise
        ctx.continue_as_new({"n": n + 1})

    with Harness(app) as kit:
        run = failed(kit.start(main))
        shop.broken.remove("ship 1")
        run.retry(repeat_effects=True)
        assert (run.wait(), shop.done) == ("failed", ["give back", "ship 1", "give back"])


def test_a_rejection_outweighs_an_earlier_approval(app, shop):
    shop.broken = {"pay"}

    @app.workflow
    async def main(ctx):
        with suppress(StepFailed):
            return await ctx.step(shop.guarded, "pay")
        return await ctx.step(shop.guarded, "pay")

    with Harness(app, decisions={"guarded": [approve(), reject("fraud")]}) as kit:
        assert (mended(shop, failed(kit.start(main)), step="guarded#1").wait(), shop.done) == ("paused", [])


def test_an_approval_is_good_for_one_effect(app, shop):
    @app.step(key="pay", approval=Approval())
    def pay() -> None:
        shop.done.append("pay")

    @app.workflow
    async def main(ctx):
        await ctx.step(pay)
        await ctx.release_key("pay")
        raise KeyError

    with Harness(app, decisions={"pay": [approve()]}) as kit:
        run = mended(shop, failed(kit.start(main)), step="pay", repeat_effects=True)
        assert (run.wait(), shop.done) == ("paused", ["pay"])


def test_a_child_that_is_changed_and_moved_goes_on_in_place(app, shop):
    shop.broken = {"ship old"}

    @app.workflow
    async def order(ctx, to: str):
        await ctx.step(shop.do, "pay")
        await ctx.step(shop.do, f"ship {to}")

    @app.workflow
    async def main(ctx):
        await ctx.child(order, {"to": "old" if shop.broken else await ctx.step(shop.do, "new")})

    with Harness(app) as kit:
        assert (mended(shop, failed(kit.start(main))).wait(), shop.done) == ("succeeded", ["pay", "new", "ship new"])


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_child_that_succeeded_gives_its_result_under_a_budget(app, shop, is_pruned):
    shop.broken = {"ship"}

    @app.workflow
    async def tell(ctx):
        await ctx.step(shop.do, "tell")

    @app.workflow(budget=Budget(calls=5))
    async def main(ctx):
        try:
            await ctx.step(shop.do, "ship")
        finally:
            await ctx.child(tell)
            await ctx.sleep("2d")

    with Harness(app) as kit:
        run = failed(kit.start(main))
        assert kit.client.prune(older_than="1d" if is_pruned else "3d").runs == is_pruned
        assert (mended(shop, run, repeat_effects=True).wait(), shop.done) == ("succeeded", ["tell", "ship"])


def test_a_fork_hears_from_the_child_that_it_retries(app, shop):
    shop.broken = {"ship", "tell"}

    @app.workflow
    async def order(ctx):
        return await ctx.step(shop.do, "ship")

    @app.workflow
    async def main(ctx):
        try:
            return await ctx.child(order)
        except ChildFailed:
            await ctx.step(shop.do, "tell")
            raise

    with Harness(app) as kit:
        run = failed(kit.start(main))
        shop.broken.remove("tell")
        assert mended(shop, failed(run.fork()), repeat_effects=True).result() == "ship"


def test_it_asks_before_it_lifts_a_persons_cancellation_of_a_child(app, shop):
    @app.workflow
    async def order(ctx):
        try:
            await ctx.receive("go")
        finally:
            await ctx.sleep("2h")

    @app.workflow
    async def main(ctx):
        await asyncio.gather(ctx.child(order), ctx.receive("go", timeout="1h"))

    with Harness(app) as kit:
        run = kit.start(main)
        kit.client.get(run.steps()[0].child).cancel(by="ann")
        with pytest.raises(WouldRepeat, match="a cancellation by ann"):
            failed(run).retry()


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_the_deadline_begins_anew_in_any_generation_but_not_for_a_cancelled_run(app, shop, is_cancelled):
    shop.broken = {"tidy"}

    @app.workflow(deadline="1h")
    async def main(ctx, continues: bool):
        if continues:
            await ctx.sleep(0)
            ctx.continue_as_new({"continues": False})
        try:
            await ctx.sleep("2h")
        finally:
            await ctx.step(shop.do, "tidy")
            await ctx.sleep("2h")

    with Harness(app) as kit:
        run = kit.start(main, {"continues": not is_cancelled})
        if is_cancelled:
            run.cancel()
        assert mended(shop, failed(run)).wait() == ("cancelled" if is_cancelled else "failed")


@pytest.mark.parametrize(("step", "status"), [("crash", "in_doubt"), ("do", "succeeded")])
def test_only_not_done_proved_anything_in_format_1(app, shop, step, status):
    shop.broken = {"crash", "pay"}

    @app.workflow
    async def main(ctx):
        await ctx.step(getattr(shop, step), "pay")

    with Harness(app) as kit:
        run = failed(kit.start(main))
        as_of_format_1(kit)
        assert mended(shop, run).wait() == status


@pytest.mark.parametrize("fault", ["bug", "receive", "timeout"])
def test_waits_that_a_failure_of_format_1_ended_begin_again(app, shop, fault):
    shop.broken = {fault}

    @app.step
    def pay() -> None:
        shop.done.append("pay")

    @app.workflow
    async def main(ctx):
        async with asyncio.timeout(60 if "timeout" in shop.broken else None):
            go = ctx.receive("go", timeout=60 if "receive" in shop.broken else None)
            child = ctx.child(slow)
            await ctx.step(pay)
            shop.check("bug")
            await child
            return await go

    @app.workflow
    async def slow(ctx):
        with suppress(asyncio.CancelledError):
            await ctx.sleep(10)

    with Harness(app) as kit:
        run = failed(kit.start(main))
        as_of_format_1(kit)
        mended(shop, run).signal("go", 5)
        assert (run.result(), shop.done) == (5, ["pay"])
