"""Blanks the copies that other runs hold: a parent's step for an erased child, and a step with an erased key."""

from collections.abc import Iterator
from functools import partial

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.erasure import finding
from ripstop.journal.erasure.keys import Keys
from ripstop.journal.erasure.plan import ERASED, OF_TENANT, Plan, parts, some
from ripstop.journal.lifecycle import business_keys, entries, erased, runs
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.runs import EntryRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_text

_KEYS_A_QUERY = 5000  # each query reads all steps
_COLUMNS = "run_id, key, position, seq, status, business_key, child_id, error"
_FORKS = "SELECT id FROM ripstop_runs WHERE forked_from IN :ids AND tenant = :of_tenant"
_CHILD_STEPS = f"SELECT {_COLUMNS} FROM ripstop_steps WHERE run_id IN :ids AND child_id IS NOT NULL"
_KEYED = f"""
    SELECT {_COLUMNS} FROM ripstop_steps WHERE business_key IN :business_key AND seq IS NOT NULL AND {OF_TENANT}"""
_REUSES = "SELECT run_id, step, data FROM ripstop_entries WHERE run_id IN :ids AND kind = 'reused'"
_THIS = "run_id = :run AND key = :key"
_BLANK = f"""
    UPDATE ripstop_steps
    SET input = :input, digest = :digest, business_key = :business_key, decision = :decision, result = :result,
        error = :error, seat_lane = NULL, rate_lane = NULL, child_id = NULL, request = NULL, standby = NULL,
        approval_id = NULL, tally = NULL, for_user = NULL
    WHERE {_THIS}"""
# A value that it has never had, so that an entry that is being made from the old steps is not stored.
_OUTDATE = "UPDATE ripstop_runs SET indexed_revision = -{now} WHERE id IN :ids"


def add_tasks(plan: Plan, keys: Keys, by: str) -> None:
    every = [*_of_children(plan), *with_keys(plan, keys.erased), *_reusing(plan, keys.shared)]
    found = [step for step in every if step.run_id not in plan.runs]
    holders = {run.id: run for run in plan.among(RunRow, finding.RUNS, {step.run_id for step in found})}
    steps = [step for step in found if step.run_id in holders]
    # An earlier generation is never replayed.
    needed = [step for step in steps if (step.position or 0) > holders[step.run_id].start_position]
    plan.holders = {step.run_id: holders[step.run_id] for step in needed}
    if waiting := sorted({it.run_id for it in needed if holders[it.run_id].ended_at is None or it.seq is None}):
        plan.obstacles.append(
            f"These runs are not over, and need the outcome of a child run or a key that would be erased: "
            f"{some(waiting)}. Let them end, or stop each with: ripstop cancel RUN"
        )
    if holders:
        plan.left.append(
            f"These runs lose their copies, and can no longer be retried or forked: {some(sorted(holders))}. "
            "They keep whatever their own code took from those. To remove that too: ripstop erase RUN"
        )
    if told := _with_ancestors(plan, {step.run_id for step in steps if step.child_id and step.error}):
        plan.left.append(
            f"An erased child's error, with its traceback, may have been passed up to these runs, and stays there: "
            f"{some(told)}. Remove each with: ripstop erase RUN"
        )
    plan.claim(StepRow, steps)
    plan.listed["copies"] = [f"{step.key} of run {step.run_id}" for step in steps]
    for part in parts(steps):
        plan.add(partial(_blank, part, by), copies=len(part))


def with_keys(plan: Plan, keys: list[str]) -> Iterator[StepRow]:
    """The settled steps that have these keys."""
    for part in parts([key for key in keys if not key.startswith(erased.MARK)], _KEYS_A_QUERY):
        yield from query(Transaction.all)(plan.journal, StepRow, _KEYED, business_key=part, of_tenant=plan.tenant)


def _reusing(plan: Plan, keys: list[str]) -> list[StepRow]:
    """The steps that got an erased call's result, before its key was released and another call took it."""
    steps = list(with_keys(plan, keys))
    reuses = plan.among(EntryRow, _REUSES, {step.run_id for step in steps})
    answered = {(entry.run_id, entry.step) for entry in reuses if plan.covers(codec.loads(entry.data)["run"])}
    return [step for step in steps if (step.run_id, step.key) in answered]


def _of_children(plan: Plan) -> list[StepRow]:
    """A parent's forks have its steps too."""
    parents = newest = {run.parent_id for run in plan.runs.values() if run.parent_id} - plan.runs.keys()
    while newest := {run.id for run in plan.among(RunRow, _FORKS, newest)} - parents:
        parents = parents | newest
    return [step for step in plan.among(StepRow, _CHILD_STEPS, parents) if plan.covers(step.child_id)]


def _with_ancestors(plan: Plan, ids: set[str]) -> list[str]:
    found: list[str] = []
    while level := plan.among(RunRow, finding.RUNS, sorted(ids.difference(found, plan.runs))):
        found += [run.id for run in level]
        ids = {run.parent_id for run in level if run.parent_id}
    return found


def _blank(steps: list[StepRow], by: str, tx: Transaction) -> None:
    runs.lock_all(tx, ids := sorted({step.run_id for step in steps}))
    for step in steps:
        this = {"run": step.run_id, "key": step.key}
        was = tx.first(
            StepRow, f"SELECT business_key, decision, result, error FROM ripstop_steps WHERE {_THIS}", **this
        )
        if was is None:  # it has been pruned
            continue
        decision = {
            name: it for name, it in (codec.loads(was.decision) or {}).items() if name in ("decision", "by", "at")
        }
        tx.run(
            _BLANK,
            **this,
            input="{}",
            digest=ERASED,
            business_key=was.business_key and erased.name_of(was.business_key),
            decision=codec.dumps(decision) if "decision" in decision else None,
            result=was.result and codec.dumps(ERASED),
            error=was.error and error_text("Erased", "its error was erased", happened=business_keys.happened(step)),
        )
        tx.run("DELETE FROM ripstop_entries WHERE run_id = :run AND step = :key", **this)
        entries.append(tx, step.run_id, step.key, "operation", operation="erase", by=by)
    tx.run("DELETE FROM ripstop_search WHERE run_id IN :ids", ids=ids)
    tx.run(_OUTDATE, ids=ids)
