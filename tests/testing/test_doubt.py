from datetime import timedelta

import pytest

from ripstop import App, NotDone
from ripstop.testing import Unscripted


class Desk:
    """Its first call is lost, and its bank cannot be asked while `is_down()`."""

    def __init__(self, in_flight=None):
        self.app, self.calls, self.is_down = App(), 0, lambda: False

        @self.app.step(retries=1, key="pay")
        def pay() -> str:
            self.calls += 1
            if self.calls == 1:
                raise TimeoutError
            return "paid"

        @pay.reconcile(in_flight=in_flight)
        def find() -> str:
            raise ConnectionError if self.is_down() else NotDone

        @self.app.workflow
        async def main(ctx):
            return await ctx.step(pay)

        @self.app.workflow
        async def parent(ctx):
            return await ctx.child(main)

        @self.app.workflow
        async def listen(ctx):
            await ctx.receive("go")


def test_start_leaves_a_step_waiting_for_reconcile_and_result_waits_out_its_request(ripstop_harness):
    harness = ripstop_harness((desk := Desk()).app)
    began, run = harness.now, harness.start("main")
    assert (run.status(), run.steps()[0].waits_for, desk.calls) == ("running", "reconcile", 1)
    assert ripstop_harness(Desk().app).start("main").wait() == "succeeded"
    assert (run.result(), desk.calls, (harness.now - began) // timedelta(minutes=1)) == ("paid", 2, 5)


@pytest.mark.parametrize("workflow", ["main", "parent"])
def test_a_wait_goes_on_while_the_engine_is_finding_out(ripstop_harness, workflow):
    harness = ripstop_harness((desk := Desk(in_flight="3h")).app)
    back = harness.now + timedelta(minutes=50)
    desk.is_down = lambda: harness.now < back
    run = harness.start(workflow)
    assert len(harness.client.runs(status="in_doubt")) == 1
    assert (run.wait(), desk.calls) == ("succeeded", 2)


@pytest.mark.parametrize("workflow", ["main", "parent"])
def test_a_reconcile_function_that_keeps_failing_ends_the_wait_and_may_recover(ripstop_harness, workflow):
    harness = ripstop_harness((desk := Desk()).app, max_jobs=200)
    desk.is_down = lambda: True
    run = harness.start(workflow)
    with pytest.raises(Unscripted, match=r"(?s)in doubt at step pay#1.*failed for an hour"):
        run.result()
    with pytest.raises(Unscripted, match="signal 'go'"):
        harness.run("listen")
    desk.is_down = lambda: False
    assert (run.result(), desk.calls) == ("paid", 2)


def test_wait_gives_the_doubt_after_an_hour(ripstop_harness):
    harness = ripstop_harness((desk := Desk()).app)
    desk.is_down, began = lambda: True, harness.now
    assert (harness.start("main").wait(), (harness.now - began) // timedelta(hours=1)) == ("in_doubt", 1)
