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


def _time() -> Any:
    return Field(sa_type=Double)


def _count() -> Any:
    return Field(sa_column_kwargs={"server_default": text("0")})


def _flag() -> Any:
    return Field(sa_column_kwargs={"server_default": text("false")})


def _index(name: str, *columns: str, where: str | None = None, unique: bool = False) -> Index:
    condition = None if where is None else text(where)
    return Index(f"ripstop_{name}", *columns, unique=unique, postgresql_where=condition, sqlite_where=condition)


class RunRow(Table, table=True):
    __tablename__ = "ripstop_runs"
    __table_args__ = (
        _index("runs_due", "due_at", where="due_at IS NOT NULL"),
        _index("runs_newest", "created_at", "id"),
        _index("runs_by_status", "status", "created_at", "id"),
    )

    id: str = _text(primary_key=True)
    workflow: str = _text()
    version: int  # 0 until a worker picks one
    format: int
    tenant: str = _text()
    queue: str = _text()
    seed: str = _text()
    status: str = _text()
    inputs: str = _text()
    result: str | None = _text()
    error: str | None = _text()
    issued: int = _count()  # steps asked for
    settled: int = _count()  # the last seq given out
    applied: int  # the last seq that the workflow's stored steps account for; -1 before it starts
    due_at: float | None = _time()  # when the sweeper looks; always set while settled > applied
    created_at: float = _time()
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
        _index("steps_approval", "approval_id", where="approval_id IS NOT NULL", unique=True),
        _index("steps_keyed", "business_key", where="business_key IS NOT NULL AND status = 'waiting'"),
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
    input: str = _text()
    digest: str = _text()
    policy: str | None = _text()
    idempotency_key: str | None = _text()
    business_key: str | None = _text()
    request: str | None = _text()
    approval_id: str | None = _text()
    role: str | None = _text()
    decision: str | None = _text()
    result: str | None = _text()
    error: str | None = _text()
    usage: str | None = _text()
    attempt: int = _count()  # the fencing token
    failures: int = _count()
    crashes: int = _count()
    unsure: bool = _flag()  # an attempt was interrupted, and may have had its effect
    withdrawn: bool = _flag()  # the workflow gave up on it, and waits only for the true outcome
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

    id: int = Field(primary_key=True, sa_type=BigInteger().with_variant(Integer, "sqlite"))
    run_id: str = _text()
    step: str | None = _text()
    kind: str = _text()
    data: str = _text()
    at: float = _time()


class KeyRow(Table, table=True):
    """A business key. It carries its outcome, so it outlives the run that held it."""

    __tablename__ = "ripstop_keys"

    tenant: str = _text(primary_key=True)
    key: str = _text(primary_key=True)
    state: str = _text()  # open, done or unsure
    run_id: str = _text()
    step: str = _text()
    idempotency_key: str = _text()
    asked: str = _text()  # digests of the call, as first asked for and as approved
    approved: str = _text()
    result: str | None = _text()
    error: str | None = _text()
    decision: str | None = _text()
    expires_at: float | None = _time()


class TokenRow(Table, table=True):
    __tablename__ = "ripstop_tokens"

    hash: str = _text(primary_key=True)
    name: str = _text()
    roles: str = _text()
    tenant: str | None = _text()
    created_at: float = _time()
    revoked_at: float | None = _time()
