"""Reads for metrics and traces. None touches a payload."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.tables import RunRow

_STEPS = "ripstop_steps AS steps JOIN ripstop_runs AS runs ON runs.id = run_id"
_OF_TENANT = "(:tenant = '' OR tenant = :tenant)"
# Work becomes due one grace after it became ready, which after an approval or a retry is long after it was made.
_READY = f"""
    SELECT steps.queue AS name, count(*) AS steps,
           min(CASE WHEN steps.due_at - :grace > steps.created_at THEN steps.due_at - :grace
                    ELSE steps.created_at END) AS since
    FROM {_STEPS} WHERE steps.status = 'ready' AND steps.due_at IS NOT NULL AND {_OF_TENANT} GROUP BY steps.queue"""
_DUE_RUNS = f"""
    SELECT queue, min(due_at) AS since FROM ripstop_runs WHERE due_at <= {{now}} AND {_OF_TENANT} GROUP BY queue"""
_NEEDING = f"""
    SELECT steps.status AS name, count(*) AS steps, min(steps.created_at) AS since
    FROM {_STEPS} WHERE steps.status IN ('held', 'in_doubt') AND {_OF_TENANT} GROUP BY steps.status"""
# In two parts, each of which has an index. An inquiry under way has a lease, which ends long before most timers do.
_RECONCILING = f"""
    SELECT (SELECT count(*) FROM {_STEPS} WHERE waits_for = 'reconcile' AND {_OF_TENANT}
               AND ask_at IS NOT NULL AND steps.due_at IS NULL)
         + (SELECT count(*) FROM {_STEPS} WHERE waits_for = 'reconcile' AND {_OF_TENANT}
               AND steps.status = 'waiting' AND steps.due_at <= {{now}} + :lease + 3600) AS count"""
_DUPLICATES = f"""
    SELECT count(*) AS count FROM ripstop_entries JOIN ripstop_runs AS runs ON runs.id = run_id
    WHERE kind = 'duplicate' AND {_OF_TENANT}"""
_RUN = """
    SELECT id, workflow, status, queue, tenant, parent_id, trace, created_at, ended_at
    FROM ripstop_runs WHERE id = :id"""


class Backlog(NamedTuple):
    name: str  # of a queue or a status
    steps: int
    since: float  # when the oldest began to wait


class ModelSpend(NamedTuple):
    tenant: str
    calls: int
    tokens: int | Decimal
    usd: float | Decimal


@dataclass(frozen=True)
class Census:
    """What the journal holds at `now`."""

    now: float
    runs: dict[str, int]  # by status
    ready: dict[str, Backlog]  # by queue
    due_runs: dict[str, float]  # since, by queue
    needing: dict[str, Backlog]  # the steps that are held and in doubt
    reconciling: int
    duplicates: int


@query
def census(tx: Transaction, tenant: str | None) -> Census:
    where = "" if tenant is None else "WHERE tenant = :tenant"  # without it, the index alone answers
    values = {"tenant": tenant or "", "grace": tx.grace}
    return Census(
        runs=tx.mapping(str, int, f"SELECT status, count(*) FROM ripstop_runs {where} GROUP BY status", **values),
        ready={row.name: row for row in tx.all(Backlog, _READY, **values)},
        due_runs=tx.mapping(str, float, _DUE_RUNS, **values),
        needing={row.name: row for row in tx.all(Backlog, _NEEDING, **values)},
        reconciling=tx.value(int, _RECONCILING, **values, lease=tx.settings.lease),
        duplicates=tx.value(int, _DUPLICATES, **values),
        now=tx.clock(),
    )


@query
def spend(tx: Transaction, after: float, until: float) -> list[ModelSpend]:
    """By tenant, the model calls recorded between two times."""
    usage = "usage" if tx.database.is_sqlite else "CAST(usage AS json)"
    field = f"json_extract({usage}, '$.%s')" if tx.database.is_sqlite else f"{usage} ->> '%s'"
    sql = f"""SELECT tenant, count(*) AS calls, coalesce(sum(CAST({field % "tokens"} AS bigint)), 0) AS tokens,
                     coalesce(sum(CAST({field % "usd"} AS numeric)), 0) AS usd
              FROM {_STEPS} WHERE usage IS NOT NULL AND settled_at > :after AND settled_at <= :until GROUP BY tenant"""
    return tx.all(ModelSpend, sql, after=after, until=until)


@query
def run_and_origin(tx: Transaction, id: str) -> tuple[RunRow, RunRow]:
    """A run, and the run that its trace comes from: itself if it has a traceparent, or else its first ancestor."""
    run = origin = tx.one(RunRow, _RUN, id=id)
    while origin.trace is None and origin.parent_id and (parent := tx.first(RunRow, _RUN, id=origin.parent_id)):
        origin = parent
    return run, origin
