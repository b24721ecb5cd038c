"""Retries of runs that have children, a parent or a fork."""

import asyncio

import pytest

from ripstop import WouldRepeat
from tests.engine.retrying import failed, mended, open_shop
from tests.support.waiting import wait_until


@pytest.fixture
def shop(app):
    return open_shop(app)


def test_children_go_on_in_place_with_their_parent(app, client, shop):
    shop.broken = {"ship a"}

    @app.workflow
    async def order(ctx, name: str, note: str):
        await ctx.step(shop.do, f"pay {name}")
        await ctx.receive("go")
        return await ctx.step(shop.do, f"ship {name}") + note

    @app.workflow
    async def main(ctx):
        note = "" if shop.broken else "!"
        return await asyncio.gather(*(ctx.child(order, {"name": name, "note": note}) for name in "ab"))

    with app.worker():
        run = client.start(main)
        wait_until(lambda: len(shop.done) == 2)
        a, b = [client.get(step.child) for step in run.steps()]
        a.signal("go")
        assert (failed(run).retry_plan().again, b.status()) == (["order#1", f"do#2 (in run {a.id})"], "cancelled")
        mended(shop, run)
        wait_until(lambda: b.status() != "cancelled")
        b.signal("go")
        assert run.result(30) == ["ship a!", "ship b!"]
    assert sorted(shop.done) == ["pay a", "pay b", "ship a", "ship b"]
    assert len(client.runs(parent=run.id)) == 2


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_child_is_retried_alone_unless_its_parent_did_its_work(app, client, shop, falls_back):
    shop.broken = {"card"}

    @app.workflow
    async def by_card(ctx):
        return await ctx.step(shop.do, "card")

    @app.workflow
    async def main(ctx):
        await asyncio.wait([child := ctx.child(by_card)])
        return await (ctx.step(shop.do, "invoice") if falls_back else child)

    with app.worker():
        (run := client.start(main)).wait(30)
        child = client.get(run.steps()[0].child)
        if falls_back:
            with pytest.raises(WouldRepeat, match=f"do#1 .in run {run.id}"):
                mended(shop, child)
        else:
            assert mended(shop, child).result(30) == mended(shop, run).result(30) == "card"
    assert shop.done == ["invoice" if falls_back else "card"]


def test_a_retry_and_a_fork_each_count_what_the_other_did(app, client, shop):
    shop.broken = {"pay"}

    @app.workflow
    async def main(ctx):
        return await ctx.step(shop.do, "pay")

    with app.worker():
        forked, retried = failed(client.start(main)), failed(client.start(main))
        shop.broken.clear()
        assert forked.fork().result(30) == mended(shop, retried).result(30) == "pay"
        for repeat in (forked.retry, lambda: retried.fork("do")):
            with pytest.raises(WouldRepeat, match="do#1"):
                repeat()
    assert shop.done == ["pay", "pay"]
