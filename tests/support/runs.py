"""Looking at runs."""

from tests.support.waiting import wait_until


def step_named(run, key):
    """The step with that key, or None."""
    return next((step for step in run.steps() if step.key == key), None)


def wait_for_step(run, key, status):
    return wait_until(lambda: (step := step_named(run, key)) and step.status == status and step)


def wait_for_doubt(run, waits_for):
    """The step whose unknown outcome waits for that."""
    return wait_until(lambda: next((it for it in run.steps() if it.doubt and it.doubt.waits_for == waits_for), None))


def wait_for_status(run, status):
    wait_until(lambda: run.status() == status)


def open_approvals(client, count):
    return wait_until(lambda: len(found := client.approvals()) == count and found)
