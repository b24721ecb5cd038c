"""A run and all that is pruned with it."""

from sqlalchemy import BigInteger, Double, Index, text
from sqlmodel import Field

from ripstop.journal.tables.columns import Table, counter, flag, index, lookup, moment, path, payload, serial, string

# Work that needs code is indexed by its route, so that a worker passes over a route that it lacks in one look-up.
# A query must have these very expressions. None is a bare column, which would let a planner choose another index.
WORKFLOW = "coalesce(workflow, '')"
_RUN_STAGE = """CASE WHEN status <> 'queued' OR seat_lane IS NOT NULL THEN 'going'
                     WHEN parent_id IS NOT NULL THEN 'child' WHEN began_at > created_at THEN 'delayed' ELSE 'new' END"""
_STEP_STAGE = "CASE WHEN approval_id IS NULL THEN 'going' ELSE 'approved' END"
RUN_ROUTE = f"(CAST(version AS TEXT) || ' ' || queue || ' ' || priority || ' ' || {' '.join(_RUN_STAGE.split())})"
STEP_ROUTE = f"(handler || ' ' || queue || ' ' || run_priority || ' ' || {_STEP_STAGE})"
RUN_TENANT, STEP_TENANT = "('.' || tenant)", "('.' || run_tenant)"  # never empty, so each comes after ''
# Priority is an hour's start in the line for a seat, so no step waits for ever.
SEAT_ORDER = "(created_at + CASE run_priority WHEN 'high' THEN -3600 WHEN 'low' THEN 3600 ELSE 0 END)"
DUE = "due_at IS NOT NULL"
VERSIONED = "(workflow || '@' || CAST(version AS TEXT))"
READY = "status = 'ready' AND due_at IS NOT NULL"
IN_LINE = "in_line_at IS NOT NULL"
SEATED = "seat_lane IS NOT NULL AND in_line_at IS NULL"
ASKING = "ask_at IS NOT NULL AND due_at IS NULL"
# Any worker can sweep these. SQLite would not see that a query for one status fits `<> 'ready'` or `IN`.
TIMED = "due_at IS NOT NULL AND (status = 'running' OR status = 'waiting' OR status = 'held' OR status = 'in_doubt')"
# It changes whenever a run's search entry would. So a start or a step need not say that the entry is out of date.
REVISION = "(coalesce(ended_at, 0) + issued + generation + retries)"
UNINDEXED = f"indexed_revision <> {REVISION}"


def _by_route(name: str, route: str, tenant: str, time: str, where: str) -> tuple[Index, Index]:
    """One index finds a backlog's earliest work, and the other lets its tenants take turns."""
    return (
        index(name, text(WORKFLOW), text(route), time, where=where),
        index(f"{name}_lines", text(f"({WORKFLOW} || ' ' || {route})"), text(tenant), time, where=where),
    )


class RunRow(Table, table=True):
    __tablename__ = "ripstop_runs"
    __table_args__ = (
        *_by_route("runs_due", RUN_ROUTE, RUN_TENANT, "due_at", DUE),
        index("runs_stuck", text(VERSIONED), "stuck_at", where="stuck_at IS NOT NULL"),
        index("runs_deadline", "deadline_at", where="deadline_at IS NOT NULL"),
        index("runs_newest", "created_at", "id"),
        index("runs_ended", "created_at", "id", where="ended_at IS NOT NULL"),  # so that pruning passes no open run
        index("runs_by_status", "status", "created_at", "id"),
        index("runs_by_workflow", "workflow", "created_at", "id"),
        index("runs_by_tenant", "tenant", "created_at", "id", where="tenant <> ''"),
        index("runs_by_user", "user_id", "created_at", "id", where="user_id IS NOT NULL"),
        index("runs_unindexed", "created_at", "id", where=UNINDEXED),
        index("runs_of_format_1", "id", where="format = 1 AND ended_at IS NULL"),
        index("runs_forks", "forked_from", where="forked_from IS NOT NULL"),
        index("runs_by_parent", "parent_id", "created_at", "id", where="parent_id IS NOT NULL"),
        index("runs_seated", "seat_lane", where=SEATED),
        index("runs_in_line", "seat_lane", "priority", "in_line_at", "ticket", where=IN_LINE),
        index("runs_by_rule", "seat_rule", where=IN_LINE),
    )

    id: str = string(primary_key=True)
    workflow: str = string()
    version: int  # 0 until a worker picks one
    format: int
    tenant: str = string()
    user_id: str | None = string()  # who it is for
    started_by: str | None = string()  # a child or a fork has both from the run that it came from
    priority: str = string(sa_column_kwargs={"server_default": text("'normal'")})
    queue: str = string()
    seed: str = string()  # makes idempotency keys; new for each generation
    entropy: str = string()  # makes ctx.random(); a fork keeps it
    status: str = string()
    inputs: str = payload()
    result: str | None = payload()
    error: str | None = payload()
    issued: int = counter()  # steps asked for
    settled: int = counter()  # the last seq given out
    applied: int  # the last seq that the workflow's stored steps account for; -1 before it starts
    due_at: float | None = moment()  # when the sweeper looks; always set while settled > applied
    has_reviews: bool = flag()  # a step may be waiting for `review`, so the run stays due
    takes: int = counter()  # by sweepers, since its last stored advance
    generation: int = Field(sa_column_kwargs={"server_default": text("1")})  # continue_as_new adds one
    next_inputs: str | None = payload()  # those of a later generation
    start_seq: int = counter()  # where this generation's replay begins
    start_position: int = counter()
    cancel_seq: int | None
    parent_id: str | None = string()
    parent_step: str | None = string()
    depth: int = counter()
    budgets: str | None = string()  # whether it shares its parent's, and what earlier generations spent
    forked_from: str | None = string()
    former_ids: str | None = string()  # those of the runs that a fork came from; see `forks`
    retries: int = counter()
    seat_lane: str | None = lookup()  # in which it has a seat, or waits for one
    seat_rule: str | None = string()  # the limit that it asked under; see `run_seats`
    in_line_at: float | None = moment()  # set while it waits, to the time from which its age counts
    ticket: int | None = Field(sa_type=BigInteger)  # orders those of one age
    trace: str | None = string()  # a W3C traceparent
    created_at: float = moment()
    began_at: float = moment()  # when this generation was due to start
    deadline_at: float | None = moment()
    stuck_at: float | None = moment()  # set if each worker is to try the stuck run once
    stuck_for: str | None = string()  # a `Stuck`
    advancer: str | None = string()  # who has claimed its advance; see `parking`
    advancer_until: float | None = moment()  # the end of that lease
    advance_crashes: int = counter()  # a claim is counted in advance, and taken back if its worker lives
    restored_at: float | None = moment()  # it was open when the journal was found to have lost commits
    ended_at: float | None = moment()
    indexed_revision: float = counter(sa_type=Double)  # the REVISION that its search entry was made from


OUTCOME_UNKNOWN = "(status = 'in_doubt' OR waits_for = 'reconcile')"  # a condition on a step


class StepRow(Table, table=True):
    __tablename__ = "ripstop_steps"
    __table_args__ = (
        index("steps_settled", "run_id", "seq", where="seq IS NOT NULL", unique=True),
        # Partial like the rest, or a planner without statistics may take it to look up one step by its key.
        index("steps_issued", "run_id", "position", where="position IS NOT NULL"),
        index("steps_due", "status", "due_at", where=TIMED),
        *_by_route("steps_ready", STEP_ROUTE, STEP_TENANT, "due_at", READY),
        index("steps_needing", "run_id", "status", where="status IN ('held', 'in_doubt')"),
        *_by_route("steps_asking", STEP_ROUTE, STEP_TENANT, "ask_at", ASKING),
        index("steps_stopped", "run_id", "name", where="status = 'rejected' OR status = 'failed' AND unsure"),
        index("steps_held", "created_at", where="status = 'held'"),
        index("steps_spending", "settled_at", where="usage IS NOT NULL"),
        index("steps_approval", "approval_id", where="approval_id IS NOT NULL", unique=True),
        index("steps_by_role", "role", "run_id", where="approval_id IS NOT NULL"),  # these two find a reader's runs
        index("steps_escalated", "escalated_to", where="escalated_to IS NOT NULL"),
        index("steps_keyed", "business_key", "created_at", "position", where="waits_for = 'key' AND due_at IS NULL"),
        index("steps_receiving", "run_id", "name", "position", where="waits_for = 'signal'"),
        index("steps_sharing", "run_id", "key", where="waits_for = 'share'"),
        index("steps_seated", "seat_lane", where="seated"),
        index("steps_unseated", "seat_lane", text(SEAT_ORDER), "position", where="waits_for = 'seat'"),
    )

    run_id: str = string(primary_key=True)
    key: str = path(primary_key=True)
    position: int | None  # the order in which the workflow asked
    cause: int | None  # the seq that the workflow had reached then
    seq: int | None  # the order of settling; a row that has one keeps its outcome
    kind: str = string()
    name: str = string()
    handler: str | None = string()
    queue: str = string()
    workflow: str | None = string()  # what a worker must have to take it; none if the step names its queue
    run_tenant: str | None = string()  # these two are copies, for the indexes of the backlog
    run_priority: str | None = string()
    status: str = string()
    waits_for: str | None = string()  # a `Wait`, while it is waiting
    input: str = payload()
    digest: str = payload()
    policy: str | None = string()
    idempotency_key: str | None = string()
    business_key: str | None = lookup()
    seat_lane: str | None = lookup()
    rate_lane: str | None = lookup()
    seated: bool = flag()
    child_id: str | None = string()
    request: str | None = payload()
    standby: str | None = payload()  # the request to make if its key's earlier call is a reason to hold it
    approval_id: str | None = string()
    role: str | None = string()  # that it takes to decide or resolve it, even if its rule did not hold the call
    escalated_to: str | None = string()  # another role that may decide it
    for_user: str | None = string()  # the user of the conversation that asked for it
    asked_at: float | None = moment()  # when it last came before people, if that was after it was created
    reminders: str | None = string()  # see `lifecycle.reminders`
    tally: str | None = payload()  # see `lifecycle.tallies`
    decision: str | None = payload()
    result: str | None = payload()
    error: str | None = payload()
    usage: str | None = string()
    attempt: int = counter()  # the fencing token
    failures: int = counter()
    crashes: int = counter()
    inquiry_crashes: int = counter()  # those of `crashes` that are put down to reconcile, or to a claimed advance
    alibi: str | None = string()  # an `Alibi`, while it runs as a suspect
    unsure: bool = flag()  # an attempt was interrupted, and may have had its effect
    called_until: float | None = moment()  # when the last call with an unknown outcome ended, at the latest
    in_flight_until: float | None = moment()  # reconcile has found nothing, and is not believed before this
    ask_at: float | None = moment()  # when reconcile is next asked; see `unknown_outcomes`
    asks: int = counter()  # inquiries about this attempt
    withdrawn: bool = flag()  # the workflow gave up on it, and waits only for the true outcome
    shielded: bool = flag()  # part of a `finally`, so cancelling the run does not withdraw it
    superseded: str | None = string()  # a `Superseded`, once a retry has replaced it
    holder: str | None = string()  # the worker and claim of the last attempt
    due_at: float | None = moment()  # when the sweeper looks: a lease's end, a timer, an expiry or a lost message
    expires_at: float | None = moment()
    created_at: float = moment()
    started_at: float | None = moment()
    settled_at: float | None = moment()


class EntryRow(Table, table=True):
    """Append-only: what a step's row does not keep, such as its earlier attempts and every decision."""

    __tablename__ = "ripstop_entries"
    __table_args__ = (
        index("entries_by_run", "run_id", "id"),
        index("entries_duplicates", "run_id", where="kind = 'duplicate'"),
    )

    id: int = serial()
    run_id: str = string()
    step: str | None = string()
    kind: str = string()
    data: str = payload()
    at: float = moment()


class SignalRow(Table, table=True):
    __tablename__ = "ripstop_signals"
    __table_args__ = (
        index("signals_sent", "run_id", "name", "dedup", unique=True),
        index("signals_by_run", "run_id", "id"),
        index("signals_kept", "run_id", "name", "id", where="seq IS NULL"),
        index("signals_taken", "run_id", "seq", "id", where="seq IS NOT NULL"),
        index("signals_by_sender", "sent_by", where="sent_by IS NOT NULL"),
    )

    id: int = serial()
    run_id: str = string()
    name: str = string()
    dedup: str = lookup()
    value: str = payload()
    seq: int | None  # of the step that received it
    sent_at: float = moment()
    sent_by: str | None = string()  # over HTTP; folded, so that an index finds a person's


class LabelRow(Table, table=True):
    __tablename__ = "ripstop_labels"
    __table_args__ = (index("labels_by_value", "name", "value"),)

    run_id: str = string(primary_key=True)
    name: str = string(primary_key=True)
    value: str = string()
