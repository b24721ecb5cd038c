"""What a run's owner does through the real client: starts it, then signals, stops, forks or retries it."""

from contextlib import suppress
from functools import partial

from ripstop.errors import Conflict, NotFound, WouldRepeat
from tests.simulator.workloads import SIGNALS

_OFTEN_STOPPED = ("saga", "family", "nested")


def look_after(sim, workflow, id):
    random = sim.random
    stopped = random.random() < (0.7 if workflow in _OFTEN_STOPPED else 0.15)
    stop = random.choice(("cancel", "cancel", "cancel", "terminate", "deadline")) if stopped else None
    delay = random.uniform(0.1, 1) if random.random() < 0.1 else None
    sim.seen["delayed"] += delay is not None
    if stopped:
        sim.stopped.add(id)
    deadline = random.uniform(0.1, 2) if stop == "deadline" else None
    run = sim.people.client.start(workflow, id=id, delay=delay, deadline=deadline)
    if stop in ("cancel", "terminate"):
        sim.people.soon("stopper", partial(_stop, sim, run, stop), within=1)
    if workflow == "inbox":
        _send_signals(sim, run)
    if workflow == "forked":
        _fork(sim, run)
    if workflow == "retried":
        _retry(sim, run)


def resume_parked(sim):
    """A storm may stop two workers in a row just as they advance a run, which looks like the run's doing."""
    for run in sim.database.rows("SELECT id FROM ripstop_runs WHERE status = 'stuck' AND stuck_for = 'crashes'"):
        if run.id not in sim.parked:
            sim.parked.add(run.id)
            sim.seen["parked"] += 1
            sim.people.soon("resumer", partial(_resume, sim, run.id), within=1)


def _resume(sim, id):
    with suppress(Conflict, NotFound):  # a worker that was only cut off has stored its advance, perhaps long ago
        sim.people.client.get(id).resume(by="operator")
    sim.parked.discard(id)
    resume_parked(sim)


def _stop(sim, run, how):
    for _ in range(sim.random.randint(1, 30)):  # so that it lands between any two transactions
        sim.scheduler.pause(sim.random.choice((0, 0, 0.02)))
    sim.note(f"chose to {how} {run.id}")
    with suppress(Conflict):  # it has ended
        getattr(run, how)(by="operator")


def _send_signals(sim, run):
    with suppress(Conflict):  # it was stopped
        for number in range(SIGNALS):
            for _ in range(sim.random.randint(1, 2)):  # a sender may repeat itself
                if number % 2 and sim.random.random() < 0.5:
                    _await_last_moment(sim, run)
                else:
                    sim.scheduler.pause(sim.random.choice((0, 0, 0.4)) * sim.random.random())
                run.signal("number", number, id=str(number))


def _await_last_moment(sim, run):
    """Until a receive is open that the workflow is about to give up on."""
    sql = """SELECT 1 FROM ripstop_runs JOIN ripstop_steps ON run_id = id
             WHERE id = ? AND settled > applied AND waits_for = 'signal'"""
    for _ in range(200):
        if sim.database.rows(sql, run.id):
            return
        sim.scheduler.pause(0.001)


def _await_end(sim, run):
    while sim.database.rows("SELECT 1 FROM ripstop_runs WHERE id = ? AND ended_at IS NULL", run.id):
        sim.scheduler.pause(0.5)


def _retry(sim, run):
    for _ in range(3):
        _await_end(sim, run)
        try:
            sim.retried = True
            run.retry(repeat_effects=True, by="operator")
            sim.seen["retry"] += 1
        except Conflict:  # it did not fail
            return


def follow_superseded(sim):
    """What was seen of a step goes with it to its new key."""
    for step in sim.database.rows("SELECT run_id, key FROM ripstop_steps WHERE superseded IS NOT NULL"):
        if (now := (step.run_id, step.key)) not in sim.superseded:
            sim.superseded.add(now)
            for call in sim.world.calls:
                if (call.run, call.key) == (step.run_id, step.key.partition("/")[2]):
                    call.key = step.key


def _fork(sim, run):
    _await_end(sim, run)
    steps = sim.database.rows("SELECT key FROM ripstop_steps WHERE run_id = ? AND kind = 'step' ORDER BY key", run.id)
    if steps:
        try:
            run.fork(sim.random.choice(steps).key, id=f"{run.id}-fork", by="operator")
            sim.seen["fork"] += 1
        except (Conflict, WouldRepeat) as refusal:
            sim.seen[type(refusal).__name__] += 1
            sim.note(f"is refused: {refusal}")
