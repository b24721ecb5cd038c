"""Mended code asks for a call or a child that may, or may not, be the one that failed."""

import pytest

from ripstop import NotDone, WouldRepeat, current_step
from ripstop.testing import Harness
from tests.engine.retrying import failed, mended, open_shop


@pytest.fixture
def shop(app):
    return open_shop(app)


@pytest.mark.parametrize("effect", ["once", "idempotent"])
def test_a_payment_in_the_place_of_an_unsure_one_is_not_taken_for_it(app, shop, effect):
    shop.broken, bank = {"reply"}, {}

    @app.step(effect=effect, retries=0)
    def pay(name: str) -> str:
        paid = bank.setdefault(current_step().idempotency_key, name)
        shop.check("reply")
        return paid

    @app.workflow
    async def main(ctx):
        return [await ctx.step(pay, name) for name in (["refund"] if shop.broken else ["fee", "refund"])]

    def find(name: str) -> str:
        if (key := current_step().idempotency_key) not in bank:
            raise NotDone
        return bank[key]

    with Harness(app) as kit:
        run = failed(kit.start(main))
        if effect == "once":
            pay.reconcile(find)
        assert mended(shop, run).wait() == "in_doubt"
        run.resolve("pay", retry=True)
        assert (run.result(), list(bank.values())) == (["fee", "refund"], ["refund", "fee"])


@pytest.mark.parametrize("change", ["", "place", "arguments"])
@pytest.mark.parametrize("step", ["crash", "put"])
def test_an_unsure_call_that_is_renamed_is_left_to_a_person(app, shop, step, change):
    shop.broken = {"crash"}

    @app.workflow
    async def main(ctx):
        if shop.broken:
            return await ctx.step(getattr(shop, step), "81")
        if change == "place":
            await ctx.sleep(0)
        await ctx.step(shop.do, "no. 81" if change == "arguments" else "81")
        return await ctx.step(shop.do, "tell")

    with Harness(app) as kit:
        run = mended(shop, failed(kit.start(main)))
        assert (run.wait(), shop.done) == ("in_doubt", [])
        run.resolve("do", happened="found")
        assert (run.result(), shop.done) == ("tell", ["tell"])


def orders(app, shop, before, after, body):
    """The parent has a child for each name."""
    order = app.workflow(name="order")(body)

    @app.workflow
    async def main(ctx):
        return [await ctx.child(order, {"name": name}) for name in (before if shop.broken else after)]

    return main


def test_a_skipped_child_that_had_no_effect_is_not_taken_for_the_next(app, shop):
    shop.broken = {"a"}

    @app.step(effect="read")
    def look_up(name: str) -> str:
        return name

    async def order(ctx, name: str):
        return await ctx.step(shop.do, await ctx.step(look_up, name))

    main = orders(app, shop, "ab", "b", order)
    with Harness(app) as kit:
        assert (mended(shop, failed(kit.start(main))).wait(), shop.done) == ("succeeded", ["b"])


def test_a_skipped_child_that_paid_leaves_the_next_stuck_until_it_is_retried(app, shop):
    shop.broken = {"a"}

    async def order(ctx, name: str):
        await ctx.step(shop.do, f"pay {name}")
        return await ctx.step(shop.do, name)

    main = orders(app, shop, "ab", "b", order)
    with Harness(app) as kit:
        run = mended(shop, failed(kit.start(main)))
        (child,) = [kit.client.get(each.id) for each in kit.client.runs(parent=run.id)]
        assert child.wait() == "stuck"
        child.retry("do#1", repeat_effects=True)
        assert (run.result(), shop.done) == (["b"], ["pay a", "pay b", "b"])


@pytest.mark.parametrize("how", ["retried alone", "continued"])
def test_a_child_that_cannot_take_other_inputs_does_not_answer_for_another(app, shop, how):
    shop.broken = {"a"}

    async def order(ctx, name: str, is_new: bool = True):
        if is_new and how == "continued":
            ctx.continue_as_new({"name": name, "is_new": False})
        await ctx.step(shop.do, f"pay {name}")
        return await ctx.step(shop.do, name)

    main = orders(app, shop, "ab", "ba", order)
    with Harness(app) as kit:
        run = failed(kit.start(main))
        child = kit.client.get(run.steps()[0].child)
        if how == "retried alone":
            assert mended(shop, child).result() == "a"
        with pytest.raises(WouldRepeat, match=child.id):
            failed(mended(shop, run)).retry()
        run.retry(repeat_effects=True)
        assert (run.result(), sorted(shop.done)) == (["b", "a"], ["a", "b", "pay a", "pay b"])


def test_a_child_whose_run_went_to_other_inputs_is_not_started_again(app, shop):
    shop.broken = {"crash"}

    async def order(ctx, name: str):
        return await ctx.step(shop.crash, name)

    main = orders(app, shop, "a", "ba", order)
    with Harness(app) as kit:
        run = failed(kit.start(main))
        child = kit.client.get(run.steps()[0].child)
        mended(shop, run)
        assert child.wait() == "in_doubt"
        child.resolve("crash", retry=True)
        assert (run.wait(), shop.done) == ("failed", ["b"])
        with pytest.raises(WouldRepeat, match=child.id):
            run.retry()


def test_a_child_that_paid_and_is_renamed_is_not_started_again(app, shop):
    shop.broken = {"ship"}

    async def order(ctx):
        await ctx.step(shop.do, "pay")
        await ctx.step(shop.do, "ship")

    old, new = app.workflow(name="old")(order), app.workflow(name="new")(order)

    @app.workflow
    async def main(ctx):
        await ctx.child(old if shop.broken else new)

    with Harness(app) as kit:
        assert (mended(shop, failed(kit.start(main))).wait(), shop.done) == ("failed", ["pay"])
