"""A failed run goes on under its own id, and no effect is made twice."""

import asyncio
import json

import pytest

from ripstop import Conflict, RunFailed, StepFailed, WouldRepeat, current_step
from ripstop.journal import lost_commits
from ripstop.journal.db.transactions import query, statement
from tests.engine.retrying import failed, mended, open_shop
from tests.support.waiting import wait_until


@pytest.fixture
def shop(app):
    return open_shop(app)


def test_it_goes_on_with_its_id_labels_signals_and_fresh_tries(app, client, shop):
    tries = []

    @app.step(effect="read", retries=1, backoff=0)
    def flaky() -> int:
        tries.append(current_step().attempt)
        if len(tries) < 4:
            raise OSError("down")
        return len(tries)

    @app.workflow
    async def main(ctx):
        return await ctx.step(shop.do, ctx.run_id), await ctx.step(flaky), await ctx.receive("go")

    run = client.start(main, id="order-81", labels={"customer": "7"})
    run.signal("go", "sent early")
    with app.worker():
        assert failed(run).retry_plan().again == ["flaky#1"]
        run.retry(by="ann")
        assert run.result(30) == ("order-81", 4, "sent early")
    assert (shop.done, tries) == (["order-81"], [1, 2, 1, 2])
    assert (run.info().labels, run.info().retries, run.info().error) == ({"customer": "7"}, 1, None)
    assert [(step.key, step.status, step.superseded) for step in run.steps()][1:3] == [
        ("retried:1/flaky#1", "failed", True),
        ("flaky#1", "succeeded", False),
    ]
    with pytest.raises(Conflict, match="is succeeded, and only a failed run"):
        run.retry()


def test_it_takes_the_newest_version_and_its_arguments(app, client, shop):
    shop.broken = {"wrong"}

    @app.workflow(name="main")
    async def first(ctx):
        return await ctx.step(shop.do, "pay"), await ctx.step(shop.do, "wrong")

    with app.worker():
        run = failed(client.start("main"))

    @app.workflow(name="main", version=2)
    async def second(ctx):
        return await ctx.step(shop.do, "pay"), await ctx.step(shop.do, "right")

    run.retry()
    with app.worker():
        assert run.result(30) == ["pay", "right"]
    assert (shop.done, run.info().version) == (["pay", "right"], 2)


@pytest.mark.parametrize("changes_arguments", [False, True])
@pytest.mark.parametrize("word", ["happened", "retry"])
def test_an_unsure_call_goes_in_doubt_whatever_is_allowed(app, client, shop, word, changes_arguments):
    shop.broken = {"crash"}

    @app.workflow
    async def main(ctx):
        return await ctx.step(shop.crash, "new" if changes_arguments and not shop.broken else "old")

    with app.worker():
        run = failed(client.start(main))
        assert run.retry_plan().unsure == ["crash#1"]
        assert mended(shop, run, repeat_effects=True).wait(30) == "in_doubt"
        assert len(shop.keys) == 1
        run.resolve("crash", **({"happened": "found"} if word == "happened" else {"retry": True}))
        assert run.result(30) == ("found" if word == "happened" else "new" if changes_arguments else "old")
    assert len(shop.keys) == (1 if word == "happened" else 2)
    assert len(set(shop.keys)) == (2 if word == "retry" and changes_arguments else 1)


def test_an_idempotent_call_keeps_its_idempotency_key_over_two_retries(app, client, shop):
    shop.broken = {"crash"}

    @app.workflow
    async def main(ctx):
        return await ctx.step(shop.put, "a")

    with app.worker():
        (run := failed(client.start(main))).retry()
        assert mended(shop, failed(run)).result(30) == "a"
    assert shop.keys == shop.keys[:1] * 3


def test_a_handled_failure_is_not_tried_again_after_its_fallback(app, client, shop):
    shop.broken = {"card", "bug"}

    @app.workflow
    async def main(ctx):
        try:
            await ctx.step(shop.do, "card")
        except StepFailed:
            await ctx.step(shop.do, "invoice")
            shop.check("bug")
        return await ctx.step(shop.do, "ship")

    with app.worker():
        assert mended(shop, failed(client.start(main))).result(30) == "ship"
    assert shop.done == ["invoice", "ship"]


@pytest.mark.parametrize("fault", ["ship", "bug"])
def test_it_asks_before_it_goes_on_after_a_compensation(app, client, shop, fault):
    shop.broken = {fault}

    @app.workflow
    async def main(ctx):
        await ctx.step(shop.do, "charge")
        try:
            shop.check("bug")
            return await ctx.step(shop.do, "ship")
        except Exception:
            await ctx.step(shop.do, "give back")
            raise
        finally:
            await ctx.step(shop.do, "tell")

    with app.worker():
        run = failed(client.start(main))
        with pytest.raises(WouldRepeat, match="was followed by do#") as refusal:
            mended(shop, run)
        assert (len(refusal.value.effects), run.status()) == (2, "failed")
        assert mended(shop, run, repeat_effects=True).result(30) == "ship"
    assert shop.done == ["charge", "give back", "tell", "ship"]


def test_branches_that_are_numbered_anew_pay_once_each_under_keys_of_their_own(app, client, shop):
    shop.broken = {"check a"}

    @app.workflow
    async def main(ctx):
        async def branch(name):
            await ctx.step(shop.do, f"check {name}")
            await (ctx.receive("go") if name == "b" else asyncio.sleep(0))
            await ctx.sleep(0)
            return await ctx.step(shop.crash, name)

        first = asyncio.create_task(branch("a"))
        await asyncio.wait([first])
        return await branch("b"), await first

    with app.worker():
        (run := client.start(main)).signal("go")
        assert mended(shop, failed(run), repeat_effects=True).result(30) == ("b", "a")
    assert sorted(shop.done) == ["a", "b", "check a", "check b"]
    assert len(set(shop.keys)) == 2


@pytest.mark.parametrize("how", ["gather", "collect", "last", "group"])
def test_every_failed_branch_is_tried_again_and_no_other(app, client, shop, how):
    shop.broken = {"b", "d"}

    @app.workflow
    async def main(ctx):
        async def branch(name):
            return await ctx.step(shop.do, name)

        if how == "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(branch(name)) for name in "abcde"]
            return [task.result() for task in tasks]
        results = await asyncio.gather(*map(branch, "abcde"), return_exceptions=how != "gather")
        if errors := [each for each in results if isinstance(each, Exception)]:
            raise errors[-1] if how == "last" else ValueError("some failed")
        return results

    with app.worker():
        assert mended(shop, failed(client.start(main))).result(30) == list("abcde")
    assert sorted(shop.done) == list("abcde")


def test_a_bug_in_one_task_gives_back_what_its_group_cancelled(app, client, shop):
    shop.broken = {"bug"}

    @app.workflow
    async def main(ctx):
        async def faulty():
            await ctx.step(shop.do, "a")
            shop.check("bug")

        async def waiting():
            return await ctx.receive("go")

        async with asyncio.TaskGroup() as group:
            group.create_task(faulty())
            other = group.create_task(waiting())
        return other.result()

    with app.worker():
        (run := mended(shop, failed(client.start(main)))).signal("go", 5)
        assert run.result(30) == 5
    assert shop.done == ["a"]


@pytest.mark.parametrize("limit", ["timeout", "receive", "deadline"])
def test_a_wait_that_ran_out_begins_again(app, client, shop, limit):
    shop.broken = {"hurry"}

    @app.workflow
    async def main(ctx):
        await ctx.step(shop.do, "pay")
        patience = 0.01 if shop.broken and limit != "deadline" else 600
        if limit == "timeout":
            return await asyncio.wait_for(ctx.receive("go"), patience)
        return await ctx.receive("go", timeout=patience)

    with app.worker():
        run = failed(client.start(main, deadline=0.5 if limit == "deadline" else None))
        mended(shop, run).signal("go", 5)
        assert run.result(30) == 5
    assert shop.done == ["pay"]


def test_an_approval_and_its_edit_stand_for_the_same_call_only(app, client, shop):
    shop.broken = {"edited", "old"}

    @app.workflow
    async def main(ctx, changes: bool):
        call = ctx.step(shop.guarded, "new" if changes and not shop.broken else "old")
        return await call, call.approved_by

    with app.worker():
        runs = [client.start(main, {"changes": changes}) for changes in (False, True)]
        for run in runs:
            assert run.wait(30) == "paused"
            client.approve(client.approvals(run.id)[0].id, by="ann", edit={"name": "edited"})
        same, changed = [mended(shop, run) for run in [failed(run) for run in runs]]
        assert same.result(30) == ("edited", ["ann"])
        assert changed.wait(30) == "paused"
    assert shop.done == ["edited"]


def test_a_rejected_call_is_put_to_a_person_again(app, client, shop):
    @app.workflow
    async def main(ctx):
        return await ctx.step(shop.guarded, "pay")

    with app.worker():
        run = client.start(main)
        assert run.wait(30) == "paused"
        client.reject(client.approvals()[0].id, by="ann", comment="fraud")
        assert mended(shop, failed(run)).wait(30) == "paused"
    assert "was rejected by ann: fraud" in client.approvals()[0].reason
    assert shop.done == []


def test_a_retry_that_cannot_replay_is_retried_from_an_earlier_step(app, client, shop):
    shop.broken = {"pay 1"}

    @app.step(effect="read")
    def look_up(table: int) -> int:
        return table

    @app.workflow
    async def main(ctx):
        return await ctx.step(shop.do, f"pay {await ctx.step(look_up, 1 if shop.broken else 2)}")

    with app.worker():
        run = mended(shop, failed(client.start(main)))
        assert run.wait(30) == "stuck"
        run.retry("look_up")
        assert run.result(30) == "pay 2"


def test_a_later_generation_is_retried_from_its_own_failure(app, client, shop):
    shop.broken = {"b2"}

    @app.workflow(concurrency=1)
    async def main(ctx, n: int = 1):
        await ctx.step(shop.do, f"a{n}")
        await ctx.step(shop.do, f"b{n}")
        return ctx.continue_as_new({"n": n + 1}) if n < 3 else n

    with app.worker():
        assert mended(shop, failed(client.start(main))).result(30) == 3
    assert shop.done == ["a1", "b1", "a2", "b2", "a3", "b3"]


def test_a_failure_that_format_1_stored_is_found_by_its_message(app, client, shop):
    shop.broken = {"ship"}

    @app.workflow
    async def main(ctx):
        try:
            return await ctx.step(shop.do, "pay"), await ctx.step(shop.do, "ship")
        finally:
            await ctx.sleep(0)

    with app.worker():
        with pytest.raises(RunFailed) as failure:
            (run := client.start(main)).result(30)
        error = json.dumps({"type": "StepFailed", "message": failure.value.error.partition(": ")[2], "details": {}})
        statement(lambda tx: tx.run("UPDATE ripstop_runs SET error = :error", error=error))(client._connection.journal)
        assert mended(shop, run).result(30) == ("pay", "ship")
    assert shop.done == ["pay", "ship"]


def test_a_worker_does_not_take_a_superseded_claim_for_a_lost_commit(app, client, shop):
    shop.broken = {"crash"}

    @app.workflow
    async def main(ctx):
        return await ctx.step(shop.crash, "a")

    with app.worker():
        run = failed(client.start(main))
    run.retry()
    claims = [lost_commits._OwnClaim((run.id, "crash#1", shop.keys[0]), attempt, 0.0) for attempt in (1, 2)]
    assert query(lost_commits._missing)(client._connection.journal, claims) == claims[1:]


def test_a_cancellation_stands_when_the_cleanup_that_failed_is_retried(app, client, shop):
    shop.broken = {"tidy"}

    @app.workflow
    async def main(ctx):
        try:
            await ctx.step(shop.guarded, "pay")
        finally:
            await ctx.step(shop.do, "tidy")

    with app.worker():
        run = client.start(main)
        assert run.wait(30) == "paused"
        run.cancel()
        wait_until(lambda: run.status() == "failed")
        assert mended(shop, run).wait(30) == "cancelled"
    assert shop.done == ["tidy"]
