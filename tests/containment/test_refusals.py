"""What the database refuses shows on the run, and a key that it would refuse is refused first."""

import random
from contextlib import ExitStack

import pytest

from ripstop import App, RunFailed, redaction
from ripstop.runtime import stuck_reasons
from tests.containment.conftest import is_at_rest, sql
from tests.support.runs import wait_for_status
from tests.support.waiting import wait_until

SECRET = "sk-live-0123456789abcdefghijklmn"


def refuse(run, event):
    """Have the database refuse writes to steps. Gives what ends that."""
    if run._journal.database.is_sqlite:
        sql(run, f"CREATE TRIGGER refusal BEFORE {event} ON ripstop_steps BEGIN SELECT RAISE(FAIL, 'no {SECRET}'); END")
        return lambda: sql(run, "DROP TRIGGER refusal")
    sql(run, f"CREATE FUNCTION refusal() RETURNS trigger AS $$ BEGIN RAISE 'no {SECRET}'; END $$ LANGUAGE plpgsql")
    sql(run, f"CREATE TRIGGER refusal BEFORE {event} ON ripstop_steps FOR EACH ROW EXECUTE FUNCTION refusal()")
    return lambda: sql(run, "DROP TRIGGER refusal ON ripstop_steps")


def test_an_advance_that_cannot_be_stored_shows_on_the_run(either, fleet, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    run = either.start("innocent", {"name": "."})
    allow = refuse(run, "INSERT")
    fleet.start()
    fleet.until(lambda: is_at_rest(run))
    assert "its advance keeps failing with" in run.needs() and ": no " in run.needs()
    assert SECRET not in str(sql(run, "SELECT error FROM ripstop_runs")) + fleet.workers[0].output()
    allow()
    fleet.start()  # a new worker tries it by itself
    assert run.result(60) == "."


def test_a_claim_that_is_refused_shows_on_the_run_until_it_succeeds(either, fleet, monkeypatch):
    monkeypatch.setenv("RIPSTOP_HAND_OVER", "off")
    run = either.start("innocent", {"name": "."})
    allow = refuse(run, "UPDATE OF attempt")
    fleet.start()
    wait_for_status(run, "stuck")
    assert "at step wait_for#1: its claim keeps failing" in run.needs()
    allow()
    assert run.result(60) == "."


def test_a_reason_leaves_out_secrets_and_the_row():
    redaction.register(SECRET)
    reason = stuck_reasons.failure("r", ValueError(f"no {SECRET}\nDETAIL: Failing row contains (ada)"))
    assert SECRET not in reason and "ada" not in reason


def text(seed, letters):
    """Of four bytes each, in an order that PostgreSQL cannot compress."""
    draw = random.Random(seed)
    return "".join(chr(draw.randrange(0x20000, 0x2A000)) for _ in range(letters))


def nesting(database_url):
    app = App(database_url)

    @app.workflow(name=text("child", 200))
    async def child(ctx):
        return 1

    @app.workflow
    async def main(ctx, scopes: list[str]):
        with ExitStack() as stack:
            for name in scopes:
                stack.enter_context(ctx.scope(name))
            await ctx.sleep(0)
        return await ctx.child(child) + await ctx.receive(text("signal", 200))

    return app


def test_the_longest_key_fits_with_the_longest_id_and_names(database_url):
    scopes = [text(1, 200), text(2, 171) + "abc"]
    with (app := nesting(database_url)).worker():
        run = app.client().start("main", {"scopes": scopes}, id=text("id", 200))
        run.signal(text("signal", 200), 1, id=text("sent", 200))
        assert run.result(60) == 2
    assert max(len(step.key.encode()) for step in run.steps()) == 1500


@pytest.mark.parametrize("scopes", [[text(1, 200), text(2, 171) + "abcd"], ["a" * 200] * 16], ids=["wide", "deep"])
def test_a_longer_key_fails_the_run(database_url, scopes):
    with pytest.raises(RunFailed, match="bytes, and a step's key may have 1,500"):
        nesting(database_url).run("main", {"scopes": scopes})


def test_a_run_that_has_stored_a_longer_key_still_replays(database_url, monkeypatch):
    with monkeypatch.context() as earlier, (app := nesting(database_url)).worker():
        earlier.setattr("ripstop.kernel.replay.LONGEST_KEY", 10_000)
        run = app.client().start("main", {"scopes": ["a" * 200] * 10})
        wait_until(lambda: len(run.steps()) == 3)
    with app.worker():
        run.signal(text("signal", 200), 1)
        assert run.result(60) == 2
