"""Stuck runs: the evidence that finds one which harms its workers, parking it, and resuming it.

A healthy advance has no claim. One that is slow, or that sweepers keep taking, is claimed, and a claim counts as a
crash until its worker stores the advance or gives the claim back.
"""

from ripstop.errors import Conflict
from ripstop.journal.db.transactions import Journal, Transaction, statement, transaction
from ripstop.journal.lifecycle import entries, forks, outbox, runs
from ripstop.journal.lifecycle.steps import SUSPECT_AFTER
from ripstop.journal.records import WAITS_FOR_CODE, Bulletin, Claim, Position
from ripstop.journal.tables import RunRow
from ripstop.kernel.records import error_text
from ripstop.kernel.states import PARKED, Alibi, RunStatus, Stuck

_IS_PARKED = f"coalesce(stuck_for, '') IN ({', '.join(repr(reason.value) for reason in sorted(PARKED))})"
_STICK = f"""
    UPDATE ripstop_runs SET status = 'stuck', error = :error, stuck_for = :stuck_for <more>
    WHERE id = :id AND NOT {_IS_PARKED}"""
_REVIEWED = ", due_at = NULL, stuck_at = CASE WHEN due_at IS NULL THEN coalesce(stuck_at, {now}) ELSE {now} END"
_LEFT_ALONE = ", due_at = NULL, stuck_at = NULL"
# Repeating it, after a lost reply or to renew the lease, counts no further crash.
_CLAIM = f"""
    UPDATE ripstop_runs
    SET advancer = :advancer, advancer_until = {{now}} + :lease, advance_crashes = :advance_crashes
    WHERE id = :id AND seed = :seed AND applied = :applied AND ended_at IS NULL AND NOT {_IS_PARKED}
      AND (advancer = :advancer OR advance_crashes < :advance_crashes AND coalesce(advancer_until, 0) <= {{now}})"""
_RELEASE = """
    UPDATE ripstop_runs SET advancer = NULL, advancer_until = NULL, advance_crashes = 0
    WHERE id = :id AND advancer = :advancer"""
# The takes since its last advance were wasted by this worker, and are no sign of a crash.
_GIVE_BACK = """
    UPDATE ripstop_runs SET advancer = NULL, advancer_until = NULL, advance_crashes = :advance_crashes, takes = 0
    WHERE id = :id AND advancer = :advancer"""
# It stays a suspect, so code that has not been mended costs one worker and not several.
_RESUME = f"""
    UPDATE ripstop_runs
    SET status = 'running', error = NULL, stuck_at = NULL, stuck_for = NULL, due_at = {{now}} + :grace,
        takes = {SUSPECT_AFTER},
        advance_crashes = CASE WHEN advance_crashes > {SUSPECT_AFTER} THEN {SUSPECT_AFTER} ELSE advance_crashes END
    WHERE id = :id"""


@statement
def claim(tx: Transaction, at: RunRow | Position, holder: str, counted: int) -> bool:
    """Take or renew the claim on a run's advance. `counted` is what its crashes come to if this worker dies."""
    run = {"id": at.id, "seed": at.seed, "applied": at.applied}
    return bool(tx.run(_CLAIM, **run, advancer=holder, advance_crashes=counted, lease=tx.settings.lease))


@statement
def release(tx: Transaction, id: str, holder: str) -> None:
    tx.run(_RELEASE, id=id, advancer=holder)


@statement
def give_back(tx: Transaction, id: str, holder: str, crashes: int) -> None:
    """End a claim that has shown nothing either way. `crashes` is the count from before it."""
    tx.run(_GIVE_BACK, id=id, advancer=holder, advance_crashes=crashes)


@statement
def set_alibi(tx: Transaction, suspect: Claim, alibi: Alibi | None) -> None:
    sql = """UPDATE ripstop_steps SET alibi = :alibi
             WHERE run_id = :run AND key = :key AND attempt = :attempt AND seq IS NULL"""
    tx.run(sql, run=suspect.run, key=suspect.key, attempt=suspect.step.attempt, alibi=alibi and alibi.value)


@transaction
def mark_stuck(tx: Transaction, at: RunRow | Position, explanation: str, reason: Stuck = Stuck.MISMATCH) -> bool:
    """Stop a run that cannot get beyond `at`, unless it has gone on or begun anew. Whether that is news."""
    run = runs.lock(tx, at.id)
    if (run.seed, run.applied) != (at.seed, at.applied):
        return False
    if reason == Stuck.MISMATCH and run.ended_at is None and forks.try_source_id(tx, run):
        return False
    return _stick(tx, run, explanation, reason, _LEFT_ALONE if reason in PARKED else _REVIEWED)


@transaction
def mark_failing(tx: Transaction, id: str, explanation: str) -> bool:
    """Stop a run whose advance has failed, unless that may be the first time. Whether that is news."""
    run = runs.lock(tx, id)
    tried_before = tx.exists(f"SELECT 1 FROM ripstop_runs WHERE id = :id AND takes >= {SUSPECT_AFTER}", id=id)
    return tried_before and _stick(tx, run, explanation, Stuck.ERROR, _REVIEWED)


@transaction
def mark_refused(tx: Transaction, id: str, explanation: str) -> bool:
    """Show that a step cannot be claimed. No replay would mend that, so the run is freed by its next settlement."""
    run = runs.lock(tx, id)
    return run.status != RunStatus.STUCK and _stick(tx, run, explanation, Stuck.ERROR, "")


def _stick(tx: Transaction, run: RunRow, explanation: str, reason: Stuck, more: str) -> bool:
    values = {"id": run.id, "error": error_text("Stuck", explanation), "stuck_for": reason.value}
    if run.ended_at is not None or not tx.run(_STICK.replace("<more>", more), **values):
        return False
    if is_news := run.status != RunStatus.STUCK or reason in PARKED:
        tx.news.bulletins.append(Bulletin(run.id, run.workflow, RunStatus.STUCK.value, WAITS_FOR_CODE))
        outbox.notify(tx, run, RunStatus.STUCK.value)
    return is_news


@statement
def keep_parked(tx: Transaction, id: str) -> None:
    """A settlement has made a parked run due."""
    tx.run(f"UPDATE ripstop_runs SET due_at = NULL WHERE id = :id AND {_IS_PARKED}", id=id)


def resume(journal: Journal, id: str, by: str) -> None:
    """Have a stuck run replayed again."""
    if (status := transaction(runs.lock)(journal, id).status) != RunStatus.STUCK:
        raise Conflict(f"Run {id} is {status}, not stuck, so there is nothing to resume.")
    _resume(journal, id, by)


@transaction
def _resume(tx: Transaction, id: str, by: str) -> None:
    run = runs.lock(tx, id)
    if run.status == RunStatus.STUCK:  # or else resumed, perhaps by this very call, whose reply was lost
        tx.run(_RESUME, id=id, grace=tx.grace)
        run.status = RunStatus.RUNNING
        runs.refresh_status(tx, run)
        entries.append(tx, id, None, "operation", operation="resume", by=by)
    tx.news.hints.append(runs.hint(run))
