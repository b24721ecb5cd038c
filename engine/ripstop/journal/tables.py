"""The schema. Times are seconds since the epoch by the database's clock.

Payloads are JSON in TEXT, because JSONB refuses NUL, reorders keys and rewrites numbers.
"""

from typing import Any

from sqlalchemy import BigInteger, Double, Index, Integer, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel


class Table(SQLModel, registry=registry()):
    """Has metadata of its own, so that a user's SQLModel tables and ours never meet."""


def _text(**options: Any) -> Any:
    return Field(sa_type=Text, **options)


def _payload() -> Any:
    """JSON from users, models or tools. It is encrypted if there are keys, so SQL may copy it but never look in it."""
    return _text(sa_column_kwargs={"info": {"payload": True}})


def _time() -> Any:
    return Field(sa_type=Double)


def _count() -> Any:
    return Field(sa_column_kwargs={"server_default": text("0")})


def _flag() -> Any:
    return Field(sa_column_kwargs={"server_default": text("false")})


def _serial() -> Any:
    return Field(primary_key=True, sa_type=BigInteger().with_variant(Integer, "sqlite"))


def _index(name: str, *columns: str, where: str | None = None, unique: bool = False) -> Index:
    condition = None if where is None else text(where)
    return Index(f"ripstop_{name}", *columns, unique=unique, postgresql_where=condition, sqlite_where=condition)


class RunRow(Table, table=True):
    __tablename__ = "ripstop_runs"
    __table_args__ = (
        _index("runs_due", "due_at", where="due_at IS NOT NULL"),
        _index("runs_deadline", "deadline_at", where="deadline_at IS NOT NULL"),
        _index("runs_newest", "created_at", "id"),
        _index("runs_by_status", "status", "created_at", "id"),
        _index("runs_by_workflow", "workflow", "created_at", "id"),
        _index("runs_by_tenant", "tenant", "created_at", "id", where="tenant <> ''"),
        _index("runs_by_parent", "parent_id", "created_at", "id", where="parent_id IS NOT NULL"),
    )

    id: str = _text(primary_key=True)
    workflow: str = _text()
    version: int  # 0 until a worker picks one
    format: int
    tenant: str = _text()
    queue: str = _text()
    seed: str = _text()  # makes idempotency keys; new for each generation
    entropy: str = _text()  # makes ctx.random(); a fork keeps it
    status: str = _text()
    inputs: str = _payload()
    result: str | None = _payload()
    error: str | None = _payload()
    issued: int = _count()  # steps asked for
    settled: int = _count()  # the last seq given out
    applied: int  # the last seq that the workflow's stored steps account for; -1 before it starts
    due_at: float | None = _time()  # when the sweeper looks; always set while settled > applied
    generation: int = Field(sa_column_kwargs={"server_default": text("1")})  # continue_as_new adds one
    next_inputs: str | None = _payload()  # those of a later generation
    start_seq: int = _count()  # where this generation's replay begins
    start_position: int = _count()
    cancel_seq: int | None
    parent_id: str | None = _text()
    parent_step: str | None = _text()
    depth: int = _count()
    forked_from: str | None = _text()
    trace: str | None = _text()  # a W3C traceparent
    created_at: float = _time()
    began_at: float = _time()  # when this generation was due to start
    deadline_at: float | None = _time()
    stuck_at: float | None = _time()
    ended_at: float | None = _time()


class StepRow(Table, table=True):
    __tablename__ = "ripstop_steps"
    __table_args__ = (
        _index("steps_settled", "run_id", "seq", where="seq IS NOT NULL", unique=True),
        # Partial like the rest, or a planner without statistics may take it to look up one step by its key.
        _index("steps_issued", "run_id", "position", where="position IS NOT NULL"),
        _index("steps_due", "status", "due_at", where="due_at IS NOT NULL"),
        _index("steps_needing", "run_id", "status", where="status IN ('held', 'in_doubt')"),
        _index("steps_held", "created_at", where="status = 'held'"),
        _index("steps_spending", "settled_at", where="usage IS NOT NULL"),
        _index("steps_approval", "approval_id", where="approval_id IS NOT NULL", unique=True),
        _index("steps_keyed", "business_key", where="waits_for = 'key'"),
        _index("steps_receiving", "run_id", "name", "position", where="waits_for = 'signal'"),
        _index("steps_seated", "seat_lane", where="seated"),
        _index("steps_unseated", "seat_lane", "created_at", "position", where="waits_for = 'seat'"),
    )

    run_id: str = _text(primary_key=True)
    key: str = _text(primary_key=True)
    position: int | None  # the order in which the workflow asked
    cause: int | None  # the seq that the workflow had reached then
    seq: int | None  # the order of settling; a row that has one never changes
    kind: str = _text()
    name: str = _text()
    handler: str | None = _text()
    queue: str = _text()
    status: str = _text()
    waits_for: str | None = _text()  # while waiting: time, signal, child, key, seat, rate, retry or code
    input: str = _payload()
    digest: str = _text()
    policy: str | None = _text()
    idempotency_key: str | None = _text()
    business_key: str | None = _text()
    seat_lane: str | None = _text()
    rate_lane: str | None = _text()
    seated: bool = _flag()
    child_id: str | None = _text()
    request: str | None = _payload()
    approval_id: str | None = _text()
    role: str | None = _text()
    decision: str | None = _payload()
    result: str | None = _payload()
    error: str | None = _payload()
    usage: str | None = _text()
    attempt: int = _count()  # the fencing token
    failures: int = _count()
    crashes: int = _count()
    unsure: bool = _flag()  # an attempt was interrupted, and may have had its effect
    withdrawn: bool = _flag()  # the workflow gave up on it, and waits only for the true outcome
    shielded: bool = _flag()  # part of a `finally`, so cancelling the run does not withdraw it
    holder: str | None = _text()  # the worker and claim of the last attempt
    due_at: float | None = _time()  # when the sweeper looks: a lease's end, a timer, an expiry or a lost message
    expires_at: float | None = _time()
    created_at: float = _time()
    started_at: float | None = _time()
    settled_at: float | None = _time()


class EntryRow(Table, table=True):
    """Append-only: what a step's row does not keep, such as its earlier attempts and every decision."""

    __tablename__ = "ripstop_entries"
    __table_args__ = (_index("entries_by_run", "run_id", "id"),)

    id: int = _serial()
    run_id: str = _text()
    step: str | None = _text()
    kind: str = _text()
    data: str = _payload()
    at: float = _time()


class KeyRow(Table, table=True):
    """A business key. It carries its outcome, so it outlives the run that held it."""

    __tablename__ = "ripstop_keys"
    __table_args__ = (_index("keys_expiring", "expires_at", where="state <> 'open'"),)

    tenant: str = _text(primary_key=True)
    key: str = _text(primary_key=True)
    state: str = _text()  # open, done, unsure, or freed: the next call inherits the idempotency key
    run_id: str = _text()
    step: str = _text()
    idempotency_key: str = _text()
    asked: str = _text()  # digests of the call, as first asked for and as approved
    approved: str = _text()
    result: str | None = _payload()
    error: str | None = _payload()
    decision: str | None = _payload()
    expires_at: float | None = _time()


class SignalRow(Table, table=True):
    __tablename__ = "ripstop_signals"
    __table_args__ = (
        _index("signals_sent", "run_id", "name", "dedup", unique=True),
        _index("signals_by_run", "run_id", "id"),
        _index("signals_kept", "run_id", "name", "id", where="seq IS NULL"),
    )

    id: int = _serial()
    run_id: str = _text()
    name: str = _text()
    dedup: str = _text()
    value: str = _payload()
    seq: int | None  # of the step that received it
    sent_at: float = _time()


class LaneRow(Table, table=True):
    """The steps that share a limit. Its row is their lock."""

    __tablename__ = "ripstop_lanes"

    name: str = _text(primary_key=True)
    booked_until: float = _time()  # the latest turn given to a step that waits for the rate
    used_at: float = _time()


class StartRow(Table, table=True):
    """A start that still counts against a rate limit."""

    __tablename__ = "ripstop_starts"
    __table_args__ = (_index("starts_by_lane", "lane", "at"),)

    id: int = _serial()
    lane: str = _text()
    at: float = _time()
    counts_until: float = _time()


class LabelRow(Table, table=True):
    __tablename__ = "ripstop_labels"
    __table_args__ = (_index("labels_by_value", "name", "value"),)

    run_id: str = _text(primary_key=True)
    name: str = _text(primary_key=True)
    value: str = _text()


class ScheduleRow(Table, table=True):
    __tablename__ = "ripstop_schedules"
    __table_args__ = (_index("schedules_due", "next_at", where="NOT paused"),)

    tenant: str = _text(primary_key=True)
    name: str = _text(primary_key=True)
    workflow: str = _text()
    inputs: str = _payload()
    cron: str | None = _text()
    every: int | None = Field(sa_type=BigInteger)
    timezone: str = _text()
    overlap: str = _text()
    missed: str = _text()
    queue: str = _text()
    labels: str = _text()
    digest: str = _text()  # of the definition, which is all of the above
    declared_at: float | None = _time()  # when a worker last had this definition in its code; None if a client made it
    paused: bool = _flag()
    next_at: float = _time()  # the oldest tick that has been neither started nor skipped
    last_tick: float | None = _time()
    last_run: str | None = _text()
    waits_for: str | None = _text()  # the run that must end before that tick


class CipherRow(Table, table=True):
    """An encryption key that payloads may need, by its fingerprint."""

    __tablename__ = "ripstop_ciphers"

    key_id: str = _text(primary_key=True)
    added_at: float = _time()
    used_at: float = _time()


class TokenRow(Table, table=True):
    __tablename__ = "ripstop_tokens"

    hash: str = _text(primary_key=True)
    name: str = _text()
    roles: str = _text()
    tenant: str | None = _text()
    created_at: float = _time()
    revoked_at: float | None = _time()
