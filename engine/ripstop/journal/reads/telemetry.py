"""Reads for metrics and traces. None touches a payload."""

from dataclasses import dataclass

from ripstop.journal.db.transactions import Row, Transaction, query

_STEPS = "ripstop_steps AS steps JOIN ripstop_runs AS runs ON runs.id = run_id"
_OF_TENANT = "(:tenant = '' OR tenant = :tenant)"
# Work becomes due one grace after it became ready, which after an approval or a retry is long after it was made.
_READY = f"""
    SELECT steps.queue, count(*) AS count,
           min(CASE WHEN steps.due_at - :grace > steps.created_at THEN steps.due_at - :grace
                    ELSE steps.created_at END) AS since
    FROM {_STEPS} WHERE steps.status = 'ready' AND steps.due_at IS NOT NULL AND {_OF_TENANT} GROUP BY steps.queue"""
_DUE_RUNS = f"""
    SELECT queue, min(due_at) AS since FROM ripstop_runs WHERE due_at <= {{now}} AND {_OF_TENANT} GROUP BY queue"""
_NEEDING = f"""
    SELECT steps.status, count(*) AS count, min(steps.created_at) AS since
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


@dataclass(frozen=True)
class Census:
    """What the journal holds at `now`."""

    now: float
    runs: dict[str, int]  # by status
    ready: dict[str, Row]  # count and since, by queue
    due_runs: dict[str, float]  # since, by queue
    needing: dict[str, Row]  # count and since, of the steps that are held and in doubt
    reconciling: int
    duplicates: int


@query
def census(tx: Transaction, tenant: str | None) -> Census:
    where = "" if tenant is None else "WHERE tenant = :tenant"  # without it, the index alone answers
    values = {"tenant": tenant or "", "grace": tx.grace}
    by_status = tx.all(f"SELECT status, count(*) AS count FROM ripstop_runs {where} GROUP BY status", **values)
    return Census(
        runs={row.status: row.count for row in by_status},
        ready={row.queue: row for row in tx.all(_READY, **values)},
        due_runs={row.queue: row.since for row in tx.all(_DUE_RUNS, **values)},
        needing={row.status: row for row in tx.all(_NEEDING, **values)},
        reconciling=tx.one(_RECONCILING, **values, lease=tx.settings.lease).count,
        duplicates=tx.one(_DUPLICATES, **values).count,
        now=tx.one("SELECT {now} AS now").now,
    )


@query
def spend(tx: Transaction, after: float, until: float) -> list[Row]:
    """By tenant, the model calls recorded between two times."""
    usage = "usage" if tx.journal.database.is_sqlite else "CAST(usage AS json)"
    field = f"json_extract({usage}, '$.%s')" if tx.journal.database.is_sqlite else f"{usage} ->> '%s'"
    return tx.all(
        f"""SELECT tenant, count(*) AS calls, coalesce(sum(CAST({field % "tokens"} AS bigint)), 0) AS tokens,
                   coalesce(sum(CAST({field % "usd"} AS numeric)), 0) AS usd
            FROM {_STEPS}
            WHERE usage IS NOT NULL AND settled_at > :after AND settled_at <= :until
            GROUP BY tenant""",
        after=after,
        until=until,
    )


@query
def run_and_origin(tx: Transaction, id: str) -> tuple[Row, Row]:
    """A run, and the run that its trace comes from: itself if it has a traceparent, or else its first ancestor."""
    run = origin = tx.one(_RUN, id=id)
    while origin.trace is None and origin.parent_id and (parent := tx.first(_RUN, id=origin.parent_id)):
        origin = parent
    return run, origin
