"""Removes what else the core keeps apart from a run: its notices, its limits' lanes, and its id in schedules."""

from functools import partial

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.erasure.plan import PAGE, Plan, parts, some
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.keys_and_limits import LaneRow, StartRow
from ripstop.journal.tables.outbox import DeliveryRow
from ripstop.journal.tables.schedules import ScheduleRow, SkipRow
from ripstop.kernel import codec

_LANES = "SELECT DISTINCT seat_lane, rate_lane FROM ripstop_steps WHERE run_id IN :ids"
_COUNTS = "EXISTS (SELECT 1 FROM ripstop_starts WHERE lane = name AND counts_until > {now})"
_UNUSED = "seated = 0 AND booked_until <= {now}"
_IDLE = f"{_UNUSED} AND NOT {_COUNTS}"


def add_tasks(plan: Plan) -> None:
    _add_notices(plan)
    _add_schedules(plan)
    _add_lanes(plan)


def _add_notices(plan: Plan) -> None:
    every, subject = list(plan.rows(DeliveryRow, "run_id, step")), plan.subject
    named = (row for row in every if not plan.covers(row.run_id) and subject.is_in(row.run_id, row.step))
    found = [row for row in every if plan.covers(row.run_id)] + plan.orphans(named, lambda row: row.run_id)
    plan.claim(DeliveryRow, found)
    for part in parts(found, PAGE):
        sql = "DELETE FROM ripstop_deliveries WHERE id IN :ids"
        plan.add(partial(_run, sql, ids=[row.id for row in part]), notices=len(part))


def _add_schedules(plan: Plan) -> None:
    """A schedule may serve many people, so it is only named. Its skipped ticks outlive it."""
    schedules, labels = list(plan.rows(ScheduleRow, "labels, last_run, waits_for")), plan.subject.labels.items()
    names = [row.name for row in schedules]
    if going := [
        it.name for it in schedules if labels and labels <= (codec.loads(it.labels) | {"schedule": it.name}).items()
    ]:
        plan.left.append(
            f"These schedules have the labels, and will start more such runs: {some(going)}. "
            "Remove each with: ripstop schedules delete NAME"
        )
    skips = list(plan.rows(SkipRow, "run"))
    for name in {row.schedule for row in skips if row.schedule not in names and plan.subject.is_in(row.schedule)}:
        plan.claim(SkipRow, its := [row for row in skips if row.schedule == name])
        sql = "DELETE FROM ripstop_skips WHERE tenant = :tenant AND schedule = :name"
        plan.add(partial(_run, sql, tenant=plan.tenant, name=name), skips=len(its))
    places = (("schedules", "last_run", schedules), ("schedules", "waits_for", schedules), ("skips", "run", skips))
    for table, column, rows in places:
        named = {getattr(row, column) for row in rows} - {None}
        if ids := sorted({*filter(plan.covers, named), *plan.orphans(filter(plan.subject.is_in, named), str)}):
            sql = f"UPDATE ripstop_{table} SET {column} = NULL WHERE tenant = :tenant AND {column} IN :ids"
            plan.add(partial(_run, sql, tenant=plan.tenant, ids=ids))


def _add_lanes(plan: Plan) -> None:
    """A lane's name holds its key. An idle one is made again when it is needed, whoever had it."""
    used = {lane for step in plan.among(StepRow, _LANES, plan.runs) for lane in (step.seat_lane, step.rate_lane)}
    of_runs = tuple({f"runs of {run.workflow}/" for run in plan.runs.values()})  # an ended run keeps no lane's name
    counting = {row.lane for row in plan.rows(StartRow, "lane", "counts_until > {now}")}
    idle, own, busy, shared = [], [], [], 0
    for lane in plan.rows(LaneRow, "seated, booked_until", "TRUE"):
        is_named, is_unused = plan.subject.is_in(lane.name), not lane.seated and lane.booked_until <= plan.made_at
        may_be_named = plan.subject.may_be_in(lane.name)
        if "/" not in lane.name or not (may_be_named or lane.name in used or lane.name.startswith(of_runs)):
            continue
        if is_unused and lane.name not in counting:
            idle.append(lane)
        elif is_unused and is_named and (lane.name in used or not plan.tenant):  # tenants share lanes
            own.append(lane)
        elif lane.name in used:
            busy.append(lane.name)
        elif may_be_named and plan.tenant:  # it may be another tenant's, so its name is not told
            shared += 1
    plan.claim(LaneRow, [*idle, *own])
    for lanes, condition in ((idle, _IDLE), (own, _UNUSED)):
        for part in parts([lane.name for lane in lanes], PAGE):
            plan.add(partial(_remove_lanes, part, condition), limits=len(part))
    if busy:
        plan.left.append(f"These limits still bind, and keep their keys until they lapse and are pruned: {some(busy)}.")
    if shared:
        plan.left.append(
            f"{' or '.join(plan.subject.texts)} may stay in the keys of limits that still bind ({shared:,}), "
            "since tenants share limits. Erase again once they have lapsed."
        )


def _remove_lanes(names: list[str], condition: str, tx: Transaction) -> None:
    chosen = f"SELECT name FROM ripstop_lanes WHERE name IN :lane AND {condition} {{unless_locked}}"
    removed = tx.column(str, f"DELETE FROM ripstop_lanes WHERE name IN ({chosen}) RETURNING name", lane=names)
    tx.run("DELETE FROM ripstop_starts WHERE lane IN :lane", lane=removed)


def _run(sql: str, tx: Transaction, /, **values: object) -> None:
    tx.run(sql, **values)
