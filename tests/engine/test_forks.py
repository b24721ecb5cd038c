import asyncio

import pytest

from ripstop import Conflict, NotDone, RunFailed, StepFailed, WouldRepeat


@pytest.mark.parametrize("key", ["refund:81", None])
def test_a_fork_at_a_payment_pays_again_only_without_a_key_and_after_asking(app, client, key):
    calls = []

    @app.step(effect="read")
    def look_up(reference: str) -> str:
        calls.append("look up")
        return reference

    @app.step(key=key)
    def pay() -> int:
        calls.append("pay")
        return calls.count("pay")

    @app.workflow
    async def main(ctx):
        return await ctx.step(look_up, str(ctx.uuid())), await ctx.step(pay)

    with app.worker():
        run = client.start(main)
        reference, _ = run.result(30)
        if key is None:
            with pytest.raises(WouldRepeat, match="would repeat the effects of pay#1"):
                run.fork("pay")
        fork = run.fork("pay", repeat_effects=key is None, id="again")
        assert fork.result(30) == (reference, 1 if key else 2)
        assert run.fork("pay", id="again").info().forked_from == run.id
    assert calls == (["look up", "pay"] if key else ["look up", "pay", "pay"])


def test_a_failed_run_forks_from_its_failure_and_keeps_its_other_branches(app, client):
    calls, broken = [], [True]

    @app.step
    def work(name: str) -> str:
        calls.append(name)
        if name == "fragile" and broken[0]:
            raise NotDone("broken")
        return name

    @app.workflow
    async def main(ctx):
        waiting = ctx.receive("go")
        sturdy = ctx.step(work, "sturdy")
        await sturdy
        return [*await asyncio.gather(ctx.step(work, "fragile"), waiting), await ctx.ask("Done?")]

    run = client.start(main)
    with pytest.raises(Conflict, match="Only a run that has ended"), app.worker():
        with pytest.raises(RunFailed):
            run.result(30)
        broken[0] = False
        fork = run.fork()
        fork.signal("go", "now")
        assert fork.wait(30) == "paused"
        fork.fork("work#1")
    client.answer(client.approvals()[0].id, "yes", by="operator")
    with app.worker():
        assert fork.result(30) == ["fragile", "now", "yes"]
    assert calls == ["sturdy", "fragile", "fragile"]


def test_a_payment_that_was_reported_after_its_step_had_failed_counts_as_one_that_would_repeat(new_app, gate, silence):
    client = (app := new_app(lease=0.5)).client()

    @app.step
    def pay() -> str:
        silence.set()
        gate.wait(30)
        return "receipt"

    @app.workflow
    async def main(ctx):
        return await ctx.step(pay)

    with app.worker():
        run = client.start(main)
        assert run.wait(30) == "in_doubt"
        run.resolve("pay", fail=True)
        assert run.wait(30) == "failed"
        gate.set()
    with pytest.raises(WouldRepeat, match="pay#1"):
        run.fork()


def failing_then_paying(app, failure):
    calls = []

    @app.step
    def pay() -> str:
        calls.append(1)
        if len(calls) == 1:
            raise failure
        return "receipt"

    @app.workflow
    async def main(ctx):
        return await ctx.step(pay)

    return calls


def test_a_fork_at_an_unsure_failure_asks_first(app, client):
    calls = failing_then_paying(app, ValueError("unreadable reply"))
    with app.worker():
        run = client.start("main")
        assert run.wait(30) == "failed"
        with pytest.raises(WouldRepeat, match="pay#1"):
            run.fork()
    assert len(calls) == 1


def test_a_second_fork_counts_what_the_first_one_did_or_may_yet_do(app, client):
    calls = failing_then_paying(app, NotDone())
    with app.worker():
        run = client.start("main")
        assert run.wait(30) == "failed"
    first = run.fork(id="first")
    with pytest.raises(Conflict, match="Run first is another fork of this run and has not ended"):
        run.fork()
    with app.worker():
        assert first.result(30) == "receipt"
        with pytest.raises(WouldRepeat, match=r"pay#1 \(in run first\)"):
            run.fork()
        assert len(calls) == 2
        assert run.fork(repeat_effects=True).result(30) == "receipt"


@pytest.mark.parametrize("key", ["card:81", None])
def test_a_fork_does_not_fall_back_from_a_step_that_another_fork_has_done(app, client, key):
    is_up, paid = [], []

    def pay(how):
        if not is_up:
            raise NotDone
        paid.append(how)

    @app.step(key=key)
    def by_card() -> None:
        pay("card")

    @app.step
    def by_transfer() -> None:
        pay("transfer")

    @app.workflow
    async def main(ctx):
        try:
            await ctx.step(by_card)
        except StepFailed:
            await ctx.step(by_transfer)

    with app.worker():
        run = client.start(main)
        assert (run.wait(30), run.fork().wait(30)) == ("failed", "failed")
        is_up.append(True)
        run.fork("by_card").result(30)
        with pytest.raises(WouldRepeat, match="by_card#1"):
            run.fork()
    assert paid == ["card"]


def test_a_fork_is_not_pruned_while_its_source_is_kept(app, client):
    is_up, paid = [], []

    @app.step(key="hold:{reference}")
    def hold(reference: int) -> str:
        if not reference:
            raise TimeoutError
        return "held"

    @hold.reconcile(in_flight=0)
    def find(reference: int) -> str:
        raise NotDone

    @app.step
    def pay() -> None:
        paid.append("81")

    @app.workflow
    async def main(ctx):
        await ctx.step(hold, len(is_up))
        await ctx.step(pay)

    with app.worker():
        run = client.start(main)
        assert run.wait(30) == "failed"
        is_up.append(True)
        (first := run.fork()).result(30)
        first.fork("pay", repeat_effects=True).result(30)
        assert client.prune("0s").runs == 0
        with pytest.raises(WouldRepeat, match="pay#1"):
            run.fork()
        client.release_key("hold:0", by="ops")
        assert client.prune("0s").runs == 3


@pytest.mark.parametrize("is_passed_on", [True, False])
def test_a_fork_keeps_its_labels_and_sees_the_id_that_its_kept_steps_were_given(app, client, is_passed_on):
    calls, broken = [], {"b", "c"}

    @app.step
    def work(name: str, callback: str) -> str:
        if name in broken:
            raise NotDone(name)
        calls.append(name)
        return callback

    @app.workflow
    async def main(ctx):
        at_first = ctx.run_id
        return at_first, [await ctx.step(work, name, ctx.run_id.upper() if is_passed_on else "") for name in "abc"]

    with app.worker():
        run = client.start(main, id="one", labels={"customer": "7"})
        for mended, id in (("b", "two"), ("c", "three")):
            assert run.wait(30) == "failed"
            broken.remove(mended)
            run = run.fork(id=id)
        assert run.result(30) == (("one", ["ONE", "TWO", "THREE"]) if is_passed_on else ("three", [""] * 3))
    assert (calls, run.info().labels) == (["a", "b", "c"], {"customer": "7"})
    assert (client.get("two").info().forked_from, client.get("two").info().forks) == ("one", ["three"])


def test_a_key_that_is_made_from_the_runs_id_does_not_stop_a_fork(app, client):
    @app.step(key="refund:{reference}")
    def pay(reference: str) -> None:
        pass

    @app.workflow
    async def main(ctx):
        await ctx.step(pay, ctx.run_id)

    with app.worker():
        (run := client.start(main)).result(30)
    with pytest.raises(WouldRepeat, match="pay#1"):
        run.fork("pay")
