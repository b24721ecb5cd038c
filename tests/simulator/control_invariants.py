"""What the engine promises of signals, children, stops, delayed starts and limits."""

import math
from collections import defaultdict

from ripstop.kernel import codec
from tests.simulator.invariants import always, at_the_end, ending_of
from tests.simulator.workloads import LIMITED, RATE, SEATS, SIGNALS


@at_the_end
def each_signal_is_heard_once_and_in_order(sim):
    for run in sim.runs:
        if run.workflow == "inbox" and run.status == "succeeded" and codec.loads(run.result) != list(range(SIGNALS)):
            yield f"{run.id} heard {run.result}"


@always
def nothing_unshielded_starts_after_a_stop(sim):
    """Only a step that was under way may go on, to find its true outcome."""
    sql = """SELECT id, key FROM ripstop_runs JOIN ripstop_steps AS step ON run_id = id
             WHERE seq IS NULL AND kind NOT IN ('patch', 'note')
               AND (ended_at IS NOT NULL OR cancel_seq IS NOT NULL AND NOT shielded)
               AND NOT (withdrawn AND (attempt > 0 OR kind = 'child'))"""
    for step in sim.database.rows(sql):
        yield f"{step.id} was stopped, and {step.key} may still start"


@at_the_end
def every_effect_is_compensated_once(sim):
    for run in sim.runs:
        if run.workflow != "saga" or ending_of(run) == "Terminated":
            continue
        steps = [step for step in sim.steps if step.run_id == run.id and step.kind == "step"]
        paid = [f"undo-{_ref(step)}" for step in steps if step.name != "undo" and step.status == "succeeded"]
        undone = [_ref(step) for step in steps if step.name == "undo" and step.status != "cancelled"]
        if sorted(paid) != sorted(undone):
            yield f"{run.id} owes {paid}, and tried {undone}"


@always
def children_end_before_their_parent(sim):
    sql = """SELECT child.id AS child, parent.status, parent.error
             FROM ripstop_runs AS child JOIN ripstop_runs AS parent ON parent.id = child.parent_id
             WHERE child.ended_at IS NULL AND parent.ended_at IS NOT NULL"""
    for parent in sim.database.rows(sql):
        if ending_of(parent) != "Terminated":
            yield f"{parent.child} outlives its parent"


@at_the_end
def no_run_starts_early(sim):
    for run in sim.runs:
        early = any(step.created_at < run.began_at for step in sim.steps if step.run_id == run.id and step.position)
        if early and run.generation == 1 and run.forked_from is None and _clock_was_steady(sim):
            yield f"{run.id} asked for a step before its delay was over"


@always
def no_seat_is_leaked(sim):
    sql = (
        "SELECT run_id, key, status FROM ripstop_steps WHERE seated AND status NOT IN ('ready', 'running', 'in_doubt')"
    )
    for step in sim.database.rows(sql):
        yield f"{step.run_id} {step.key} is {step.status}, and still has its seat"


@always
def a_lane_counts_its_seats(sim):
    sql = """SELECT name FROM ripstop_lanes
             WHERE seated <> (SELECT count(*) FROM ripstop_steps WHERE seat_lane = ripstop_lanes.name AND seated)
                 + (SELECT count(*) FROM ripstop_runs WHERE seat_lane = ripstop_lanes.name AND in_line_at IS NULL)"""
    for lane in sim.database.rows(sql):
        yield f"the count of {lane.name} is wrong"


@always
def no_step_waits_for_a_free_seat(sim):
    sql = f"""SELECT run_id, key FROM ripstop_steps AS steps WHERE waits_for = 'seat'
              AND (SELECT count(*) FROM ripstop_steps WHERE seat_lane = steps.seat_lane AND seated) < {SEATS}"""
    for step in sim.database.rows(sql):
        yield f"{step.run_id} {step.key} waits, and its lane has room"


@always
def runs_keep_to_their_limit(sim):
    runs = sim.database.rows("SELECT * FROM ripstop_runs WHERE workflow = 'account' AND ended_at IS NULL")
    if len(begun := [run.id for run in runs if run.applied >= 0]) > 1:
        yield f"{' and '.join(begun)} are under way at once"
    waiting = [run.id for run in runs if run.in_line_at is not None]
    if waiting and all(run.seat_lane is None or run.id in waiting for run in runs):
        yield f"{waiting[0]} waits, and its lane has room"


@always
def a_line_for_a_key_will_be_woken(sim):
    sql = """SELECT run_id, key FROM ripstop_steps AS steps WHERE waits_for = 'key' AND due_at IS NULL
             AND NOT EXISTS (SELECT 1 FROM ripstop_keys WHERE key = business_key AND state = 'open' AND awaited)
             AND NOT EXISTS (SELECT 1 FROM ripstop_steps WHERE business_key = steps.business_key
                             AND waits_for = 'key' AND due_at IS NOT NULL)"""
    for step in sim.database.rows(sql):
        yield f"{step.run_id} {step.key} waits for its key, and nothing will wake it"


class LimitWatch:
    """Counts calls in the world against concurrency limits, and claims in the journal against rates."""

    def __init__(self, sim):
        self._sim, self._calls, self._starts = sim, defaultdict(list), defaultdict(dict)

    def note_call(self, call, name):
        if any(step.name == name and step.policy.concurrency for step in LIMITED):
            self._calls[name].append(call)
            if sum(map(self._sim.world.counts_against_limit, self._calls[name])) > SEATS:
                self._sim.violate("a_concurrency_limit_is_never_exceeded", f"{call.run} {call.key} is one too many")

    def look(self):
        sql = """SELECT rate_lane, run_id, key, attempt, started_at FROM ripstop_steps
                 WHERE rate_lane IS NOT NULL AND status = 'running'"""
        for step in self._sim.database.rows(sql):
            starts = self._starts[step.rate_lane]
            at = starts.setdefault((step.run_id, step.key, step.attempt), step.started_at)
            if _clock_was_steady(self._sim) and sum(at - 1 < other <= at for other in starts.values()) > RATE:
                self._sim.violate("a_rate_is_never_exceeded", f"{step.run_id} {step.key} is one too many")


def _ref(step):
    return codec.loads(step.input)["ref"]


def _clock_was_steady(sim):
    return sim.faults.skewed_at == -math.inf
