"""Only the crashes that a step's own function was running in count against it."""

import pytest

from ripstop import App, NotDone, RunFailed
from ripstop.testing import Harness
from ripstop.testing.crash_points import Crash


class Unlucky(Harness):
    """Its worker dies in each of `deaths` in turn: before a `call`, once it has `paid`, or about to `ask` reconcile."""

    def __init__(self, app, deaths):
        self.deaths = deaths.split()
        super().__init__(app)

    def _new_worker(self, registry):
        worker = super()._new_worker(registry)
        perform = worker.perform

        def mortal(journal, broker, step, claim, lease_holds):
            if self.deaths[:1] == ["ask" if claim.inquiry else "call"]:
                del self.deaths[0]
                raise Crash
            if self.deaths[:1] == ["paid"] and not claim.inquiry:
                del self.deaths[0]
                perform(journal, broker, step, claim, lease_holds)
                raise Crash
            return perform(journal, broker, step, claim, lease_holds)

        worker.perform = mortal
        return worker

    def _turn(self):
        try:
            return super()._turn()
        except Crash:
            self._clock.now += self._journal.settings.lease
            self._restart()
            return True


def bank():
    app, ledger = App(), []

    @app.step
    def pay() -> str:
        ledger.append(1)
        return "receipt"

    @pay.reconcile(in_flight="1s")
    def find() -> str:
        if not ledger:
            raise NotDone
        return "found"

    @app.workflow
    async def main(ctx):
        return await ctx.step(pay)

    return app, ledger


@pytest.mark.parametrize("deaths", ["call ask call", "call ask ask call", "call ask call ask ask"])
def test_a_crash_while_reconcile_runs_does_not_poison_the_payment(deaths):
    app, ledger = bank()
    with Unlucky(app, deaths) as harness:
        assert harness.start("main").result() == "receipt"
    assert (ledger, harness.deaths) == ([1], [])


@pytest.mark.parametrize("deaths", ["call call call", "call ask call ask call"])
def test_the_third_crash_of_the_call_itself_does(deaths):
    app, ledger = bank()
    with Unlucky(app, deaths) as harness, pytest.raises(RunFailed, match="stopped 3 times while running it"):
        harness.start("main").result()
    assert (ledger, harness.deaths) == ([], [])


@pytest.mark.parametrize("deaths", ["paid ask", "call call paid", "call ask call ask paid"])
def test_a_payment_that_was_made_is_found_whatever_the_count(deaths):
    app, ledger = bank()
    with Unlucky(app, deaths) as harness:
        assert harness.start("main").result() == "found"
    assert (ledger, harness.deaths) == ([1], [])


@pytest.mark.parametrize("deaths", ["call ask call ask ask ask", "call ask ask ask ask call ask"])
def test_crashes_of_both_kinds_count_towards_asking_a_person(deaths):
    app, ledger = bank()
    with Unlucky(app, deaths) as harness:
        assert harness.start("main").wait() == "in_doubt"
    assert (ledger, harness.deaths) == ([], [])


def test_a_person_is_asked_at_the_sixth_crash_and_a_retry_counts_from_nothing():
    app, ledger = bank()
    with Unlucky(app, "call ask ask ask ask ask call call call") as harness:
        run = harness.start("main")
        assert run.wait() == "in_doubt" and harness.deaths == ["call"] * 3
        run.resolve("pay#1", retry=True)
        with pytest.raises(RunFailed, match="stopped 3 times while running it"):
            run.result()
    assert (ledger, harness.deaths) == ([], [])
