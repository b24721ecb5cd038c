"""Reads for the page of one run. None gives more than a page of payloads, however long the run is."""

from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.reads.readers import Reader
from ripstop.journal.tables.runs import OUTCOME_UNKNOWN, EntryRow, RunRow, StepRow

_FAULTS = "status IN ('failed', 'in_doubt', 'rejected', 'expired') AND superseded IS NULL"
_OPEN = "status IN ('waiting', 'held', 'ready', 'running', 'in_doubt')"
# Only those of a conversation come with their payloads.
_DRAWN = """key, position, kind, name, status, waits_for, attempt, unsure, superseded, business_key, created_at,
            started_at, settled_at, """ + ", ".join(
    f"CASE WHEN kind IN ('agent', 'model', 'tool') AND superseded IS NULL THEN {column} END AS {column}"
    for column in ("input", "result", "error", "decision")
)
_BLAMED = "SELECT key, position, name, status, child_id, error FROM ripstop_steps WHERE run_id = :run"
# A step's last attempt is in its row, and the others are entries.
_HISTORY = """
    SELECT id, step, kind, data, at, NULL AS status, NULL AS attempt, NULL AS holder, NULL AS started_at, NULL AS error
    FROM ripstop_entries WHERE run_id = :run AND %s
    UNION ALL
    SELECT NULL, key, 'attempt', NULL, coalesce(settled_at, started_at), status, attempt, holder, started_at, error
    FROM ripstop_steps WHERE run_id = :run AND %s AND attempt > 0 AND started_at IS NOT NULL
        AND (seq IS NOT NULL OR status = 'running')
    ORDER BY at DESC, id DESC NULLS FIRST, step DESC LIMIT :most OFFSET :before"""


class Band(NamedTuple):
    """Consecutive steps, from position `first` to `last`. `open` and `bad` are counts."""

    first: int
    last: int
    began: float
    ended: float
    open: int
    bad: int


class Happening(NamedTuple):
    """An entry, which has `data`, or a step's last attempt, which has the fields after `at`."""

    step: str | None
    kind: str
    data: str | None
    at: float
    status: str
    attempt: int
    holder: str | None
    started_at: float | None
    error: str | None
    id: int | None


@query
def stretch(tx: Transaction, run: str, first: int, last: int) -> list[StepRow]:
    """The steps at these positions."""
    sql = f"""SELECT {_DRAWN} FROM ripstop_steps
              WHERE run_id = :run AND position >= :first AND position <= :last ORDER BY position"""
    return tx.all(StepRow, sql, run=run, first=first, last=last)


@query
def spoken(tx: Transaction, run: str, keys: list[str]) -> list[StepRow]:
    sql = f"SELECT {_DRAWN} FROM ripstop_steps WHERE run_id = :run AND key IN :keys"
    return tx.all(StepRow, sql, run=run, keys=keys)


@query
def calls_after(tx: Transaction, run: str, position: int, limit: int) -> list[StepRow]:
    """The next tool calls and setups of agents, without their payloads."""
    sql = """SELECT key, position, kind, name, NULL AS input, NULL AS result FROM ripstop_steps
             WHERE run_id = :run AND position > :position AND kind IN ('agent', 'tool') AND superseded IS NULL
             ORDER BY position LIMIT :limit"""
    return tx.all(StepRow, sql, run=run, position=position, limit=limit)


@query
def bands(tx: Transaction, run: str, size: int) -> list[Band]:
    """The whole run, in bands of `size` steps."""
    sql = f"""SELECT min(position) AS first, max(position) AS last, min(created_at) AS began,
                     max(coalesce(settled_at, created_at)) AS ended,
                     count(CASE WHEN {_OPEN} THEN 1 END) AS open, count(CASE WHEN {_FAULTS} THEN 1 END) AS bad
              FROM ripstop_steps WHERE run_id = :run AND position IS NOT NULL
              GROUP BY (position - 1) / :size ORDER BY 1"""
    return tx.all(Band, sql, run=run, size=size)


@query
def history(tx: Transaction, run: str, step: str | None, skipped: int, limit: int) -> list[Happening]:
    """Newest first. That of a whole run leaves out the attempts that were a step's first and did not fail."""
    sql = _HISTORY % (("step = :step", "key = :step") if step else ("TRUE", "(attempt > 1 OR status = 'failed')"))
    return tx.all(Happening, sql, run=run, step=step, before=skipped, most=limit)


@query
def duplicates(tx: Transaction, run: str, limit: int) -> list[EntryRow]:
    sql = """SELECT step, kind, data, at FROM ripstop_entries
             WHERE run_id = :run AND kind = 'duplicate' ORDER BY id LIMIT :limit"""
    return tx.all(EntryRow, sql, run=run, limit=limit)


@query
def by_keys(tx: Transaction, run: str, keys: list[str]) -> list[StepRow]:
    """In the order in which they settled."""
    return tx.all(StepRow, f"{_BLAMED} AND key IN :keys ORDER BY seq", run=run, keys=keys)


@query
def last_faults(tx: Transaction, run: str, limit: int, only_tools: bool = False) -> list[StepRow]:
    of_tools = "AND kind = 'tool'" * only_tools
    return tx.all(
        StepRow, f"{_BLAMED} AND {_FAULTS} {of_tools} ORDER BY position DESC LIMIT :limit", run=run, limit=limit
    )


@query
def position_at(tx: Transaction, run: str, seq: int) -> int | None:
    row = tx.first(StepRow, "SELECT position FROM ripstop_steps WHERE run_id = :run AND seq = :seq", run=run, seq=seq)
    return row.position if row else None


@query
def needing_nobody(tx: Transaction, run: str, limit: int) -> tuple[list[StepRow], int]:
    """The first open steps that no person is asked about, and how many there are."""
    such = f"""FROM ripstop_steps WHERE run_id = :run AND status IN ('waiting', 'ready', 'running')
               AND {OUTCOME_UNKNOWN} IS NOT TRUE AND coalesce(waits_for, '') <> 'share'"""
    steps = tx.all(StepRow, f"SELECT * {such} ORDER BY position LIMIT :limit", run=run, limit=limit)
    return steps, len(steps) if len(steps) < limit else tx.value(int, f"SELECT count(*) AS steps {such}", run=run)


def _below(reader: Reader) -> str:
    """A run's descendants. One that the reader may not see hides those below it too."""
    return f"""WITH RECURSIVE family (id) AS (
        SELECT id FROM ripstop_runs WHERE parent_id = :run AND {reader.sees}
        UNION SELECT ripstop_runs.id FROM ripstop_runs JOIN family ON parent_id = family.id WHERE {reader.sees})"""


@query
def usages_below(tx: Transaction, run: str, reader: Reader) -> list[str]:
    sql = f"""{_below(reader)} SELECT usage FROM ripstop_steps
              WHERE run_id IN (SELECT id FROM family) AND usage IS NOT NULL"""
    return tx.column(str, sql, run=run, **reader.values)


@query
def needy_below(tx: Transaction, run: str, reader: Reader, limit: int) -> list[RunRow]:
    """The oldest descendants that need a person, or wait for a reconcile function."""
    sql = f"""{_below(reader)} SELECT id, status, error FROM ripstop_runs
              WHERE id IN (SELECT id FROM family) AND (
                  status IN ('paused', 'in_doubt', 'stuck') OR status = 'running' AND EXISTS (
                      SELECT 1 FROM ripstop_steps WHERE run_id = ripstop_runs.id AND waits_for = 'reconcile'))
              ORDER BY created_at, id LIMIT :limit"""
    return tx.all(RunRow, sql, run=run, limit=limit, **reader.values)
