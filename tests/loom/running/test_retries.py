"""Runs of scripts that are retried in place."""

from ripstop import NotDone
from ripstop.kernel.steps import Step
from ripstop.testing import http_error


def test_every_branch_that_failed_is_tried_again(harness):
    broken, done = {"a3", "b"}, []

    def pay(name: str) -> None:
        if name in broken:
            raise NotDone
        done.append(name)

    script = 'workflow Main() { parallel { call Both(x="a")  run pay(name="b") } }'
    script += 'workflow Both(x) { run pay(name=x)  run pay(name="{x}2")  run pay(name="{x}3") }'
    run = harness(script, Step(pay, "pay")).start("Main")
    assert run.wait() == "failed"
    broken.clear()
    run.retry(repeat_effects=True)
    assert (run.wait(), sorted(done)) == ("succeeded", ["a", "a2", "a3", "b"])


def test_the_timeout_of_an_agent_begins_anew(harness):
    script = 'agent A { model: "m" } workflow Main() { delegate "x" to A -> a timeout 5s  return a }'
    run = harness(script, model=[http_error(503, retry_after=30), "Here"]).start("Main")
    assert run.wait() == "failed"
    run.retry()
    assert run.result() == "Here"
