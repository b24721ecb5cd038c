"""Concurrency limits of workflows and agents, in the test kit."""

from dataclasses import dataclass

import pytest

from ripstop import App, Client, UsageError, current_step
from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.lifecycle.run_seats import MOST_PASSES
from ripstop.testing import Harness, Unscripted

ONE_EACH = {"concurrency": 1, "concurrency_key": "{account}"}


def desk(began=None, **limit):
    """An app whose `main` runs until it is told how to end."""
    app = App()

    @app.step(effect="read")
    def begin() -> None:
        (began if began is not None else []).append(current_step().run)

    @app.workflow(**limit)
    async def main(ctx, account: str = "a"):
        await ctx.step(begin)
        match await ctx.receive("end"):
            case "fail":
                raise ValueError("as told")
            case {"account": _} as inputs:
                ctx.continue_as_new(inputs)

    return app


def start(harness, *ids, account="a", **options):
    runs = [harness.client.start("main", {"account": account}, id=id, **options) for id in ids]
    harness.work()
    return runs


def waiting(harness):
    return sorted(run.id for run in harness.client.runs(limit=1000) if run.waits_for == "seat")


def end(harness, id, how=None):
    harness.client.get(id).signal("end", how)
    harness.work()


def column(harness, sql):
    return query(Transaction.column)(harness._journal, object, sql)


def test_a_run_that_waits_runs_no_code_is_not_due_and_says_why():
    app, entered = App(), []

    @app.workflow(concurrency=2, concurrency_key="{account}")
    async def main(ctx, account: str):
        entered.append(ctx.run_id)
        await ctx.receive("end")

    with Harness(app) as harness:
        *_, third = start(harness, "1", "2", "3")
        start(harness, "other", account="b")
        harness.skip("1d")
        assert set(entered) == {"1", "2", "other"}
        assert column(harness, "SELECT id FROM ripstop_runs WHERE due_at IS NOT NULL") == []
        info = third.info()
        assert (info.status, info.waits_for, info.served, third.steps()) == ("queued", "seat", True, [])
        why = "Run 3 waits for a seat, since main has concurrency=2 for each {account}. It waits behind 1, 2."
        assert third.needs() == why
        with pytest.raises(Unscripted, match="waits behind 1, 2"):
            third.result()
        third.signal("end")
        end(harness, "2")
        assert (third.status(), third.info().waits_for) == ("succeeded", None)


@pytest.mark.parametrize("way", ["succeed", "fail", "cancel", "terminate", "deadline"])
def test_every_way_of_ending_passes_the_seat_on(way):
    with Harness(desk(began := [], **ONE_EACH)) as harness:
        (first,) = start(harness, "1", deadline="1h")
        start(harness, "2", "3")
        if way in ("cancel", "terminate"):
            getattr(first, way)()
        elif way != "deadline":
            first.signal("end", way)
        harness.skip("1h" if way == "deadline" else 0)
        assert (began, waiting(harness)) == (["1", "2"], ["3"])


def test_a_run_that_waits_can_be_stopped_and_frees_no_seat():
    with Harness(desk(began := [], **ONE_EACH)) as harness:
        _, cancelled, terminated = start(harness, "1", "2", "3")
        (late,), _ = start(harness, "4", deadline="1m"), start(harness, "5")
        cancelled.cancel()
        terminated.terminate()
        harness.skip("1m")
        assert [run.status() for run in (cancelled, terminated, late)] == ["cancelled", "cancelled", "failed"]
        assert "DeadlineExceeded" in late.info().error and (began, waiting(harness)) == (["1"], ["5"])
        end(harness, "1")
        assert began == ["1", "5"]


def test_a_workflows_own_deadline_counts_from_its_seat():
    with Harness(desk(deadline="1h", **ONE_EACH)) as harness:
        first, second = start(harness, "1", "2")
        harness.skip("90m")
        assert (first.status(), second.status()) == ("failed", "sleeping")


def test_a_seat_is_kept_through_an_approval_being_stuck_and_continuing_as_new():
    def release(question):
        app = App()

        @app.workflow(concurrency=1)
        async def main(ctx, account: str):
            await ctx.ask(question)
            await ctx.sleep("1d")
            if account == "a":
                ctx.continue_as_new({"account": "b"})

        return app

    with Harness(release("Go?")) as harness:
        first, _ = start(harness, "1", "2")
        harness.deploy(release("Now?"))
        harness.client.answer(harness.client.approvals()[0].id, "yes", by="ann")
        harness.work()
        assert (first.status(), waiting(harness)) == ("stuck", ["2"])
        harness.deploy(release("Go?"))
        harness.skip("1d")
        assert (first.status(), waiting(harness)) == ("paused", ["2"])
        harness.client.answer(harness.client.approvals()[0].id, "yes", by="ann")
        harness.skip("1d")
        assert (first.status(), waiting(harness)) == ("succeeded", [])


def test_a_run_that_continues_with_another_key_changes_lanes():
    with Harness(desk(began := [], **ONE_EACH)) as harness:
        (mover, _), _ = start(harness, "a1", "a2"), start(harness, "b1", account="b")
        end(harness, "a1", {"account": "a"})
        assert waiting(harness) == ["a2"]
        end(harness, "a1", {"account": "b"})
        assert (mover.status(), waiting(harness)) == ("sleeping", ["a1"])
        end(harness, "b1")
        assert began == ["a1", "b1", "a1", "a2", "a1"]


def test_seats_go_by_priority_and_then_by_age():
    with Harness(desk(began := [], **ONE_EACH)) as harness:
        start(harness, "holder")
        start(harness, "delayed", delay="1h")
        for id in ("low z", "normal z", "high z", "low y", "normal y", "high y"):
            start(harness, id, priority=id.split()[0])
        harness.skip("1h")
        for _ in range(7):
            end(harness, began[-1])
        assert began[1:] == ["high z", "high y", "normal z", "normal y", "delayed", "low z", "low y"]


def test_a_key_may_name_a_field_of_an_input():
    app = App()

    @dataclass
    class Order:
        account: int
        amount: int

    @app.workflow(concurrency=1, concurrency_key="{order.account}")
    async def main(ctx, order: Order):
        await ctx.receive("end")

    with Harness(app) as harness:
        for amount, (id, account) in enumerate({"low": 1, "high": 1, "normal": "1", "normal other": 2}.items()):
            inputs = {"order": {"account": account, "amount": amount}}
            harness.client.start("main", inputs, id=id, priority=id.split()[0])
        harness.work()
        assert waiting(harness) == ["low", "normal"]


def test_a_stream_of_urgent_runs_does_not_starve_the_oldest():
    with Harness(desk(began := [], **ONE_EACH)) as harness:
        start(harness, "holder")
        start(harness, "low 1", "low 2", priority="low")
        for n in range(2 * MOST_PASSES + 2):
            start(harness, f"high {n}", priority="high")
            end(harness, began[-1])
        assert [began.index(id) for id in ("low 1", "low 2")] == [MOST_PASSES + 1, 2 * MOST_PASSES + 2]


@pytest.mark.parametrize(("key", "held_back"), [("{account}", ["south"]), ("{tenant}/{account}", [])])
def test_tenants_share_a_limit_unless_its_key_names_them(key, held_back):
    with Harness(desk(concurrency=1, concurrency_key=key)) as harness:
        clients = [Client.from_settings(harness._journal.settings, tenant=each) for each in ("north", "south")]
        for client in clients:
            run = client.start("main", id=client._connection.tenant)
            harness.skip("1m")
        assert waiting(harness) == held_back and "north" not in (run.needs() or "")


def test_a_step_of_the_same_name_has_its_own_lane():
    app = App()
    step = app.step(name="main", concurrency=1)(lambda: 1)

    @app.workflow(concurrency=1)
    async def main(ctx):
        return await ctx.step(step)

    with Harness(app) as harness:
        assert harness.run(main) == 1


def test_forks_and_scheduled_runs_wait_too():
    with Harness(desk(began := [], **ONE_EACH)) as harness:
        first, _ = start(harness, "1", "2")
        end(harness, "1", "fail")
        fork = first.fork("end#1", id="fork")
        harness.client.schedule("hourly", "main", every="1h", overlap="allow")
        harness.skip("2h")
        assert len(waiting(harness)) == 3 and fork.info().waits_for == "seat"
        fork.signal("end")
        end(harness, "2")
        assert fork.status() == "succeeded" and began[-1].startswith("hourly") and len(waiting(harness)) == 1


def test_inputs_that_give_no_key_fail_the_run_at_once():
    with Harness(desk(began := [], **ONE_EACH)) as harness:
        (long,), (wrong,) = start(harness, "long", account="x" * 1001), start(harness, "wrong", account=[])
        assert "concurrency_key= of main comes to 1001 bytes" in long.info().error
        assert "account" in wrong.info().error and began == []


@pytest.mark.parametrize(
    ("limit", "problem"),
    [
        ({"concurrency": 0}, "1 or more"),
        ({"concurrency": True}, "1 or more"),
        ({"concurrency": "2"}, "1 or more"),
        ({"concurrency_key": "{tenant}"}, "nothing would be limited"),
        ({"concurrency": 1, "concurrency_key": "{acount}"}, "not a parameter"),
        ({"concurrency": 1, "concurrency_key": "{ctx.run_id}"}, "not a parameter"),
        ({"concurrency": 1, "concurrency_key": "{"}, "Write a template"),
        ({"concurrency": 1, "concurrency_key": len}, "Write a template"),
    ],
)
def test_a_bad_limit_is_refused_where_it_is_declared(limit, problem):
    with pytest.raises(UsageError, match=problem):
        desk(**limit)
    with pytest.raises(UsageError, match=problem):
        App().agent("helper", **limit)


@pytest.mark.parametrize(
    ("limit", "still_waiting"),
    [
        ({}, []),
        ({"concurrency": 4}, ["a3", "b3"]),
        ({"concurrency": 1}, ["a2", "a3", "b2", "b3"]),
        ({"concurrency": 1, "concurrency_key": "{account}"}, ["a3", "b3"]),
    ],
)
def test_a_deploy_applies_its_limit_to_the_runs_that_wait(limit, still_waiting):
    with Harness(desk(concurrency=2)) as harness:
        for id in ("a1", "b1", "a2", "b2", "a3", "b3"):
            start(harness, id, account=id[0])
        harness.deploy(desk(**limit))
        harness.work()
        assert len(waiting(harness)) == len(still_waiting)
        assert "concurrency_key" in limit or waiting(harness) == still_waiting
        for run in harness.client.runs():
            end(harness, run.id)
        assert {run.status for run in harness.client.runs()} == {"succeeded"}
        assert set(column(harness, "SELECT seated FROM ripstop_lanes")) == {0}


def test_a_lower_limit_holds_for_a_run_that_was_seated_under_the_old_one():
    with Harness(desk(concurrency=2)) as harness:
        first, *_ = start(harness, "1", "2", "3")
        first.terminate()
        harness.deploy(desk(concurrency=1))
        harness.skip("1m")
        assert waiting(harness) == ["3"]


def test_a_deploy_that_adds_a_limit_lets_runs_under_way_go_on():
    with Harness(desk()) as harness:
        old = start(harness, "old 1", "old 2")
        harness.deploy(desk(**ONE_EACH))
        start(harness, "new 1", "new 2")
        end(harness, "old 1")
        end(harness, "old 2", {"account": "a"})
        assert (old[0].status(), waiting(harness)) == ("succeeded", ["new 2", "old 2"])


def test_versions_share_the_newest_ones_limit():
    app = desk(concurrency=1)

    @app.workflow(name="main", version=2, concurrency=2)
    async def newer(ctx, account: str):
        await ctx.receive("end")

    with Harness(app) as harness:
        start(harness, "new")
        for id in ("old 1", "old 2"):
            harness.start(app.registry.find("main", 1), id=id)
        harness.skip("1m")
        assert waiting(harness) == ["old 2"]
