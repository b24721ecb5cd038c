"""An operation on many runs acts on exactly what it counted."""

import asyncio
import tracemalloc

import pytest

from ripstop import App, AsyncClient, Client
from ripstop.client.bulk import operations, orders
from ripstop.errors import DatabaseUnavailable, InvalidValue
from ripstop.journal.db.transactions import transaction
from ripstop.testing import Harness
from tests.support import shipping
from tests.support.shipping import ledger


@pytest.fixture
def shop():
    with Harness(shipping.app) as harness:
        yield harness


def start(shop, workflow, *numbers, **inputs):
    runs = [shop.client.start(workflow, {"n": n, **inputs}, id=f"{workflow}-{n}") for n in numbers]
    shop.work()
    return runs


def reasons(outcome):
    return {group.reason.partition(".")[0]: group.runs for group in outcome.skipped}


def test_what_comes_to_match_or_fails_again_after_the_count_is_not_touched(database_url, monkeypatch):
    monkeypatch.setattr(operations, "_PAGE", 2)
    app = App(database_url, "")
    app.registry.include(shipping.app.registry)
    client = app.client()
    with app.worker():
        runs = [client.start("order", {"n": n}, id=f"r{n}") for n in range(5)]
        assert {run.wait(30) for run in runs} == {"failed"}
        plan = client.bulk.plan("retry", workflow="order")
        assert (plan.count, list(plan.runs())) == (5, [run.id for run in runs])
        late = client.start("order", {"n": 5})
        runs[1].retry()
        assert (late.wait(30), runs[1].wait(30)) == ("failed", "failed")
        shipping.fix()
        seen = []
        report = client.bulk.apply(plan, by="ana", progress=lambda report: seen.append(report.left))
        assert (report.done, report.refused, seen) == (4, 1, [4, 3, 2, 1, 0])
        assert reasons(report) == {"It has changed since it was counted": ["r1"]}
        assert [run.wait(30) for run in (*runs, late)] == ["succeeded", "failed", *["succeeded"] * 3, "failed"]
    assert [run.info().retries for run in (*runs, late)] == [1, 1, 1, 1, 1, 0] and set(ledger().values()) == {1}


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"status": []},
        {"labels": {}},
        {"workflow": None},
        {"status": "queued", "search": " "},
        {"lables": {"a": "b"}},
    ],
)
def test_a_missing_or_empty_filter_does_not_mean_every_run(shop, given):
    with pytest.raises(InvalidValue, match=r"Say which runs|is empty|no filter"):
        shop.client.bulk.plan("cancel", **given)


def test_effects_are_repeated_only_with_leave_and_only_those_that_were_counted(shop):
    first, forked = start(shop, "saga", 1, 2)
    start(shop, "letter", 3)
    plan = (bulk := shop.client.bulk).plan("retry", status="failed")
    assert (plan.count, plan.unsure, plan.repeating, plan.effects) == (1, 1, 2, {"refund": 2})
    plan = bulk.plan("retry", status="failed", repeat_effects=True)
    shipping.fix()
    forked.fork("ship", repeat_effects=True)
    report = bulk.apply(plan)
    shop.work()
    assert (report.done, list(reasons(report).values())) == (2, [["saga-2"]])
    assert report.as_json()["unsure_calls"] == [{"run": "letter-3", "step": "mail#1"}]
    assert (first.status(), shop.client.get("letter-3").status()) == ("succeeded", "in_doubt")
    assert set(ledger().values()) == {1}


def test_an_effect_just_before_the_retrys_own_transaction_is_not_covered(shop, monkeypatch):
    (run,), perform = start(shop, "saga", 1), orders.perform
    plan = shop.client.bulk.plan("retry", status="failed", repeat_effects=True)
    monkeypatch.setattr(orders, "perform", lambda *given: (run.fork("ship", repeat_effects=True), perform(*given)))
    assert (shop.client.bulk.apply(plan).refused, run.info().retries) == (1, 0)


def test_a_cancellations_reason_is_no_part_of_an_effects_name():
    assert orders.name_of("a cancellation by ana: see tickets/refund#2") == "a cancellation"


def test_a_child_is_left_to_its_parent(shop):
    (parent,), (sleeper,) = start(shop, "basket", 1), start(shop, "basket", 2, of="idle")
    shipping.fix()
    for action, status, run in (("retry", "failed", parent), ("cancel", "sleeping", sleeper)):
        plan = shop.client.bulk.plan(action, status=status)
        report = shop.client.bulk.apply(plan)
        assert (plan.matched, list(plan.runs()), report.done, report.refused) == (2, [run.id], 1, 0)
    shop.work()
    assert sorted(run.status for run in shop.client.runs()) == ["cancelled", "cancelled", "succeeded", "succeeded"]
    assert ledger() == {"pay 1": 1}


def test_a_run_that_has_left_the_chosen_status_is_not_cancelled(shop):
    shop.client.start("idle", {"n": 1}, id="began")
    shop.client.start("idle", {"n": 2}, id="delayed", delay="1d")
    plan = shop.client.bulk.plan("cancel", status="queued", comment="a mistake")
    shop.work()
    assert shop.client.bulk.apply(plan, by="ana").done == 1
    assert shop.client.get("began").status() == "sleeping"
    assert shop.client.get("delayed").info().error == "Cancelled: by ana: a mistake"


def test_stuck_runs_are_resumed_and_a_cancel_says_that_it_cannot_end_them(shop):
    runs, changed = start(shop, "idle", 1, 2), App()

    @changed.workflow
    async def idle(ctx, n: int) -> None:
        await ctx.receive("go")

    shop.deploy(changed)
    shop.skip("2h")
    assert shop.client.bulk.plan("cancel", workflow="idle").stuck == 2
    plan = shop.client.bulk.plan("resume", workflow="idle")
    runs[0].terminate()
    shop.deploy(shipping.app)
    report = shop.client.bulk.apply(plan)
    shop.work()
    assert (plan.count, reasons(report)["It is cancelled, not stuck"], runs[1].status()) == (2, ["idle-1"], "succeeded")


def test_resolve_covers_only_calls_that_wait_for_a_person_at_the_attempt_that_was_counted(shop):
    _, again, ended = start(shop, "doubt", 1, 2, 3)
    start(shop, "doubt", 4, call="wire")
    start(shop, "doubt", 5, call="book")
    ended.terminate()
    bulk = shop.client.bulk
    assert bulk.plan("resolve", workflow="doubt", resolution="fail").steps == {"notify": 3, "wire": 1}
    assert "no such call" in bulk.plan("resolve", "doubt-1", step="wire", resolution="fail").skipped[0].reason
    with pytest.raises(InvalidValue, match="4 different calls"):
        bulk.plan("resolve", workflow="doubt", resolution="happened", result="tx-1")
    plan = bulk.plan("resolve", workflow="doubt", resolution="happened")
    again.resolve("notify", retry=True)
    shop.work()
    report = bulk.apply(plan)
    assert (report.done, report.refused) == (2, 2)
    assert list(reasons(report).values()) == [["doubt-4"], ["doubt-5"], ["doubt-2"]]
    bulk.apply(bulk.plan("resolve", workflow="doubt", step="wire", resolution="happened", result="tx-1"))
    shop.work()
    assert {run.id for run in shop.client.runs("succeeded")} == {"doubt-1", "doubt-4"}


def test_after_an_outage_the_same_plan_goes_on(shop, monkeypatch):
    runs, perform = start(shop, "order", 1, 2, 3), orders.perform

    def lose_the_reply(order, run, *rest):
        perform(order, run, *rest)
        if run.id == "order-2":
            raise DatabaseUnavailable("It is away.", may_have_written=True)

    monkeypatch.setattr(orders, "perform", lose_the_reply)
    plan = shop.client.bulk.plan("retry", status="failed")
    with pytest.raises(DatabaseUnavailable):
        shop.client.bulk.apply(plan)
    assert (plan.report.done, plan.report.left) == (1, 2)
    shop.work()  # both fail again
    assert shop.client.bulk.apply(plan).left == 0
    assert [run.info().retries for run in runs] == [1, 1, 1]


def test_a_tenants_async_client_changes_only_its_own_runs(database_url):
    ours, theirs = (Client(database_url, "", tenant=it).start("idle", {"n": 1}) for it in ("north", "south"))
    bulk = AsyncClient(database_url, "", tenant="north").bulk

    async def cancel(*runs, **filters):
        return await bulk.apply(await bulk.plan("cancel", *runs, **filters))

    assert reasons(asyncio.run(cancel([theirs.id]))) == {"There is no such run": [theirs.id]}
    assert [asyncio.run(cancel(**it)).done for it in ({"tenant": "south"}, {"workflow": "idle"})] == [0, 1]
    assert (ours.status(), theirs.status()) == ("cancelled", "queued")


def test_a_plan_does_not_hold_its_runs_in_memory(tmp_path, monkeypatch):
    client = Client(f"sqlite:///{tmp_path / 'journal.db'}", "")
    client.start("idle", {"n": 1}, id="seed")
    columns = "workflow, version, format, tenant, queue, seed, entropy, status, inputs, applied, created_at, began_at"
    copy = f"""WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3999)
               INSERT INTO ripstop_runs (id, {columns}) SELECT 'r' || i, {columns} FROM n, ripstop_runs"""
    transaction(lambda tx: tx.run(copy))(client._connection.journal)
    monkeypatch.setattr(operations, "_PAGE", 500)
    tracemalloc.start()
    try:
        plan = client.bulk.plan("cancel", status="queued")
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/client/bulk/*")])
    finally:
        tracemalloc.stop()
    assert plan.count == len(set(plan.runs())) == 4000 and sum(trace.size for trace in held.traces) < 100_000
