import asyncio

import pytest

from ripstop import ChildFailed, Conflict, RunFailed
from tests.support.runs import open_approvals, step_named, wait_for_status, wait_for_step
from tests.support.waiting import wait_until


@pytest.fixture
def done():
    return []


@pytest.fixture
def do(app, done, gate):
    @app.step
    def do(what: str, slowly: bool = False) -> str:
        if slowly:
            gate.wait()
        done.append(what)
        return what

    return do


def test_cancel_waits_for_the_running_effect_stops_the_rest_and_compensates(app, client, do, done, gate):
    @app.workflow
    async def main(ctx):
        paid = None
        try:
            paid = await ctx.step(do, "pay", slowly=True)
            await ctx.step(do, "ship")
        finally:
            if paid:
                await ctx.step(do, f"undo {paid}")

    with app.worker():
        run = client.start(main)
        wait_for_step(run, "do#1", "running")
        run.cancel(by="operator", reason="wrong order")
        run.cancel()
        gate.set()
        with pytest.raises(RunFailed, match="cancelled: Cancelled: by operator: wrong order"):
            run.result(30)
    assert done == ["pay", "undo pay"]


def test_cancel_never_stops_a_finally_that_is_reached_in_the_ordinary_way(app, client, do, done, gate):
    @app.workflow
    async def main(ctx):
        try:
            await ctx.step(do, "reserve", slowly=True)
        finally:
            await ctx.sleep(0.01)
            await ctx.step(do, "release")
        with ctx.scope("later"):
            while await ctx.step(do, "ship"):
                pass

    with app.worker():
        run = client.start(main)
        wait_for_step(run, "do#1", "running")
        run.cancel()
        gate.set()
        assert run.wait(30) == "cancelled"
    assert done == ["reserve", "release"]


@pytest.mark.parametrize("how", ["cancel", "fail"])
def test_every_branch_gets_to_compensate(app, client, do, done, how):
    @app.workflow
    async def main(ctx):
        async def branch(name, waiting):
            try:
                await waiting()
            except asyncio.CancelledError:
                await ctx.step(do, f"{name} 1")
                await ctx.step(do, f"{name} 2")
                raise

        await asyncio.gather(
            branch("a", lambda: asyncio.sleep(3600)), branch("b", lambda: ctx.receive("never")), ctx.ask("Well?")
        )

    with app.worker():
        run = client.start(main)
        (question,) = open_approvals(client, 1)
    run.cancel() if how == "cancel" else client.reject(question.id, by="operator")
    with app.worker():
        assert run.wait(30) == {"cancel": "cancelled", "fail": "failed"}[how]
    assert sorted(done) == ["a 1", "a 2", "b 1", "b 2"]


def test_cancel_closes_an_approval_with_no_worker_up(app, client, do, done):
    @app.workflow
    async def main(ctx):
        await ctx.step(do.options(approval=True), "pay")

    with app.worker():
        run = client.start(main)
        (approval,) = open_approvals(client, 1)
    unstarted = client.start(main)
    run.cancel()
    unstarted.cancel()
    assert unstarted.status() == "cancelled"
    with pytest.raises(Conflict, match="not open"):
        client.approve(approval.id, by="manager")
    with app.worker():
        assert run.wait(30) == "cancelled"
    assert done == []


def test_terminate_ends_at_once_and_still_records_the_running_effect(app, client, do, done, gate):
    @app.workflow
    async def main(ctx):
        try:
            await asyncio.gather(ctx.step(do, "pay", slowly=True), ctx.sleep("1h"))
        finally:
            await ctx.step(do, "undo")

    with app.worker():
        run = client.start(main)
        wait_for_step(run, "do#1", "running")
        run.terminate()
        assert run.status() == "cancelled"
        gate.set()
        wait_for_step(run, "do#1", "succeeded")
    assert done == ["pay"]


@pytest.mark.parametrize("where", ["workflow", "start"])
def test_a_deadline_fails_the_run_after_its_finally(app, client, do, done, where):
    @app.workflow(deadline=0.5 if where == "workflow" else "1h")
    async def main(ctx):
        try:
            await ctx.sleep("1h")
        finally:
            await ctx.step(do, "undo")

    with app.worker():
        run = client.start(main, deadline=1 if where == "start" else None)
        with pytest.raises(RunFailed, match="failed: DeadlineExceeded"):
            run.result(30)
    assert done == ["undo"]
    run.cancel()  # it was asked to stop already
    with pytest.raises(Conflict, match="nothing to stop"):
        run.terminate()


def test_results_and_failures_pass_from_children_to_their_parent(app):
    @app.workflow
    async def invert(ctx, n: int) -> float:
        return 1 / n

    @app.workflow
    async def main(ctx):
        results = await asyncio.gather(*(ctx.child(invert, {"n": n}) for n in (1, 2, 4)))
        try:
            await ctx.child("invert", {"n": 0})
        except ChildFailed as failure:
            return results, failure.status, failure.error

    assert app.run(main, id="parent") == ([1, 0.5, 0.25], "failed", "ZeroDivisionError: division by zero")
    assert {run.parent for run in app.client().runs(workflow="invert")} == {"parent"}


@pytest.mark.parametrize(("how", "undone"), [("cancel", ["undo 0", "undo 1", "undo 2"]), ("terminate", [])])
def test_stopping_a_parent_stops_its_descendants_first(app, client, do, done, how, undone):
    @app.workflow
    async def main(ctx, depth: int):
        try:
            await (ctx.child(main, {"depth": depth - 1}) if depth else ctx.ask("Well?"))
        finally:
            await ctx.step(do, f"undo {depth}")

    with app.worker():
        run = client.start(main, {"depth": 2})
        open_approvals(client, 1)
        getattr(run, how)()
        wait_until(lambda: len(client.runs("cancelled")) == 3)
    assert done == undone


def test_cancelling_a_child_fails_it_in_the_parent(app, client):
    @app.workflow
    async def forever(ctx):
        await ctx.receive("never")

    @app.workflow
    async def main(ctx):
        await ctx.child(forever)

    with app.worker():
        run = client.start(main)
        wait_for_status(run, "sleeping")
        client.get(step_named(run, "forever#1").child).cancel()
        with pytest.raises(RunFailed, match=r"ChildFailed: Child run forever-\w+ cancelled"):
            run.result(30)


def test_children_nest_only_so_deep(app, monkeypatch):
    monkeypatch.setattr("ripstop.kernel.context.MOST_NESTING", 3)

    @app.workflow
    async def main(ctx):
        await ctx.child(main)

    with pytest.raises(RunFailed, match="nest at most 3 deep"):
        app.run(main)
