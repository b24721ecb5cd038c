import asyncio

import pytest

from ripstop import Conflict, RunFailed, WouldRepeat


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
        assert fork.result(30) == [reference, 1 if key else 2]
        assert run.fork("pay", id="again").info().forked_from == run.id
    assert calls == (["look up", "pay"] if key else ["look up", "pay", "pay"])


def test_a_failed_run_forks_from_its_failure_and_keeps_its_other_branches(app, client):
    calls, broken = [], [True]

    @app.step
    def work(name: str) -> str:
        calls.append(name)
        if name == "fragile" and broken[0]:
            raise ValueError("broken")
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


def test_a_payment_that_was_reported_after_its_step_had_failed_counts_as_one_that_would_repeat(app, client, gate):
    @app.step(timeout="100ms")
    def pay() -> str:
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
