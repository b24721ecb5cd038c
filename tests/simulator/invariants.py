"""What the engine promises. Each function yields a sentence for every breach that it finds.

Those of payments, agents, budgets and children have files of their own, and those of signals, stops and limits are
in control_invariants.py.
More are triggers in databases.py, and world.py checks that a call starts only under its lease.
"""

from collections import Counter, defaultdict

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import replay
from ripstop.kernel import codec
from ripstop.kernel.replay import Mismatch
from ripstop.runtime import replayer
from tests.simulator.workloads import FAILURES

STOPS = ("Cancelled", "Terminated", "DeadlineExceeded")
AFTER_EACH_COMMIT, AT_THE_END = [], []

_OPEN_AND_NOT_PARKED = "ended_at IS NULL AND coalesce(stuck_for, '') <> 'crashes'"


def always(invariant):
    AFTER_EACH_COMMIT.append(invariant)
    return invariant


def at_the_end(invariant):
    AT_THE_END.append(invariant)
    return invariant


def ending_of(run):
    """Its status or, if it has an error, that error's type."""
    return codec.loads(run.error)["type"] if run.error else run.status


@always
def a_run_that_is_behind_is_due(sim):
    sql = f"""SELECT id FROM ripstop_runs
              WHERE settled > applied AND due_at IS NULL AND in_line_at IS NULL AND {_OPEN_AND_NOT_PARKED}"""
    for run in sim.database.rows(sql):
        yield f"{run.id} has settlements to apply, and no sweeper will look"


@always
def a_status_says_when_a_person_is_needed(sim):
    sql = f"""SELECT id, status FROM ripstop_runs
             WHERE {_OPEN_AND_NOT_PARKED} AND (status IN ('paused', 'in_doubt', 'stuck')) != EXISTS (
                 SELECT 1 FROM ripstop_steps WHERE run_id = id AND ripstop_steps.status IN ('held', 'in_doubt'))"""
    for run in sim.database.rows(sql):
        yield f"{run.id} is {run.status}, which its steps do not bear out"


@at_the_end
def every_run_ends_once_faults_stop(sim):
    for run in sim.runs:
        was_stopped = run.id in sim.stopped or run.parent_id is not None
        if ending_of(run) not in ("succeeded", *FAILURES.get(run.workflow, ()), *(STOPS if was_stopped else ())):
            yield f"{run.id} is {run.status}: {run.error}"


@at_the_end
def nothing_is_left_open(sim):
    ended = {run.id for run in sim.runs if run.ended_at is not None}
    for step in sim.steps:
        if step.run_id in ended and step.seq is None and step.kind not in ("patch", "note"):
            yield f"{step.run_id} has ended, and {step.key} is {step.status}"
    for key in sim.database.rows("SELECT key, run_id FROM ripstop_keys WHERE state = 'open'"):
        if key.run_id in ended:
            yield f"{key.run_id} has ended, and still holds {key.key}"


@at_the_end
def seq_has_no_gaps(sim):
    for run in sim.runs:
        seqs = sorted(step.seq for step in sim.steps if step.run_id == run.id and step.seq is not None)
        if seqs != list(range(1, run.settled + 1)):
            yield f"{run.id} counts {run.settled} settlements, and has {seqs}"


@at_the_end
def an_attempt_is_called_at_most_once(sim):
    for attempt, calls in Counter((call.run, call.key, call.attempt) for call in sim.world.calls).items():
        if calls > 1:
            yield f"{attempt} was called {calls} times"


@at_the_end
def a_step_keeps_its_idempotency_key(sim):
    keys = defaultdict(set)
    for call in sim.world.calls:
        keys[call.run, call.key].add(call.idempotency_key)
    yield from (f"{step} used {len(used)} keys" for step, used in keys.items() if len(used) > 1)


@at_the_end
def only_the_last_attempt_settles_a_repeatable_step(sim):
    for step in sim.steps:
        performed = step.status == "succeeded" and step.attempt  # a fork's copy has no attempt
        if step.name in ("look", "put") and performed and codec.loads(step.result) != step.attempt:
            yield f"{step.run_id} {step.key} has the result of attempt {step.result}, not {step.attempt}"


@at_the_end
def one_decision_wins_and_binds(sim):
    for step in sim.steps:
        decisions = sim.people.decisions[step.run_id, step.key]
        if len(decisions) > 1:
            yield f"{step.run_id} {step.key} accepted {decisions}"
        for verdict, value in decisions:
            if (verdict == "reject") != (step.status == "rejected") or step.status == "expired":
                yield f"{step.run_id} {step.key} is {step.status}, though a person chose to {verdict}"
            elif verdict == "answer" and codec.loads(step.result) != value:
                yield f"{step.run_id} {step.key} has {step.result}, though a person answered {value}"


@at_the_end
def no_decision_is_taken_after_expiry(sim):
    for step in sim.steps:
        decided_at = codec.loads(step.decision or "{}").get("at")
        if decided_at and step.expires_at and decided_at >= step.expires_at:
            yield f"{step.run_id} {step.key} was decided {decided_at - step.expires_at:.3f}s late"


@at_the_end
def no_timer_fires_early(sim):
    for step in sim.steps:
        if step.kind == "timer" and step.status == "succeeded":
            early = step.created_at + codec.loads(step.input)["seconds"] - step.settled_at
            if early > 0:
                yield f"{step.run_id} {step.key} fired {early:.3f}s early"


@at_the_end
def a_cold_replay_gives_the_same_run(sim):
    journal = Journal(sim.database, sim.settings, tell=print)  # it only reads, so it has no news
    for run in sim.runs:
        if run.ended_at is None or run.applied < run.start_seq or ending_of(run) == "Terminated":
            continue
        if (head := replay.read_head(journal, run.id)) is None:  # pruned
            continue
        warm = replayer.begin(journal, sim.registry, head)
        try:
            replayer.catch_up(journal, warm, head)
            replayed = warm.execution.pending()
            ending = replayed.ending and (replayed.ending.status, replayed.ending.result)
            if replayed.commands or ending != (run.status, run.result):
                yield f"{run.id} gave {run.result}, and replays as {replayed}"
        except Mismatch as mismatch:
            yield f"{run.id} does not replay: {mismatch}"
        finally:
            warm.execution.close()
