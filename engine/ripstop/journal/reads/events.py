"""What is new in one run. Each read is bounded by a head, so all that it gives was committed together."""

from collections.abc import Iterator

from ripstop.journal.db.transactions import Journal, Row, Transaction, query
from ripstop.journal.reads.audit import paged

# By way of all running steps, which the workers' slots bound. The run's own steps may be far more.
_RUNNING = """
    WITH running AS MATERIALIZED (
        SELECT run_id, position, key, kind, name, attempt, holder, started_at FROM ripstop_steps
        WHERE status = 'running' AND due_at IS NOT NULL)
    SELECT position, key, kind, name, attempt, holder, started_at FROM running
    WHERE run_id = :run ORDER BY started_at"""
# Entries and signals are added under the run's lock, so within a run their ids are in the order of commits.
# With `=` or max(), PostgreSQL may walk back through every run's rows by id. The range keeps it to the run's index.
_LAST = "WHERE run_id BETWEEN :run AND :run ORDER BY run_id DESC, id DESC LIMIT 1"
_HEAD = f"""
    SELECT id, workflow, status, issued, settled, result, error, created_at, ended_at, {{now}} AS now,
           CASE WHEN :with_inputs THEN inputs END AS inputs,
           coalesce((SELECT id FROM ripstop_entries {_LAST}), 0) AS entry,
           coalesce((SELECT id FROM ripstop_signals {_LAST}), 0) AS signal
    FROM ripstop_runs WHERE id = :run"""
# A step with a business key asks for approval only once it has the key, and not at all if it reuses an outcome.
# Until then, it is not known whether the key has an earlier call that holds it.
_ASKED = """
    SELECT position, cause, key, kind, name, queue, input, child_id, approval_id, role, request, expires_at,
           created_at AS at,
           approval_id IS NOT NULL OR standby IS NOT NULL AND waits_for = 'key' AS may_be_held,
           approval_id IS NOT NULL AND coalesce(waits_for, '') <> 'key' AND NOT (
               business_key IS NOT NULL AND attempt = 0 AND status IN ('succeeded', 'failed')) AS was_held
    FROM ripstop_steps WHERE run_id = :run AND """
_ISSUED = _ASKED + "position > :position AND position <= :last ORDER BY position LIMIT :limit"
_SETTLED = """
    SELECT seq, position, key, kind, name, status, result, error, usage, attempt, holder, started_at, unsure,
           settled_at AS at
    FROM ripstop_steps WHERE run_id = :run AND seq > :seq AND seq <= :last ORDER BY seq LIMIT :limit"""
# Not a join, for which PostgreSQL may read all the run's steps.
_ITS_STEP = "FROM ripstop_steps WHERE run_id = entries.run_id AND key = entries.step"
_ENTRIES = f"""
    SELECT id, step AS key, kind AS type, data, at, (SELECT position {_ITS_STEP}) AS position,
           (SELECT kind {_ITS_STEP}) AS kind, (SELECT name {_ITS_STEP}) AS name
    FROM ripstop_entries AS entries WHERE run_id = :run AND id > :id AND id <= :last ORDER BY id LIMIT :limit"""
_SIGNALS = """
    SELECT id, name, value, sent_at AS at FROM ripstop_signals
    WHERE run_id = :run AND id > :id AND id <= :last ORDER BY id LIMIT :limit"""
_LAST_ENTRIES = """
    SELECT step, max(id) AS id FROM ripstop_entries
    WHERE run_id = :run AND id > :id AND id <= :last
      AND kind NOT IN ('late_result', 'duplicate', 'signal_returned', 'signal_set_aside') GROUP BY step"""
_RECEIVED = "SELECT seq, id FROM ripstop_signals WHERE run_id = :run AND id > :id AND id <= :last AND seq IS NOT NULL"


@query
def head(tx: Transaction, run: str, with_inputs: bool) -> Row | None:
    """How far the run has got. Its `running` steps are read first, so their earlier attempts are within its bounds."""
    running = tx.all(_RUNNING, run=run)
    if found := tx.first(_HEAD, run=run, with_inputs=with_inputs):
        found.running = running
    return found


def issued(journal: Journal, head: Row, after: int) -> Iterator[Row]:
    return _between(journal, _ISSUED, head.id, "position", after, head.issued)


def settled(journal: Journal, head: Row, after: int) -> Iterator[Row]:
    return _between(journal, _SETTLED, head.id, "seq", after, head.settled)


def entries(journal: Journal, head: Row, after: int) -> Iterator[Row]:
    return _between(journal, _ENTRIES, head.id, "id", after, head.entry)


def signals(journal: Journal, head: Row, after: int) -> Iterator[Row]:
    return _between(journal, _SIGNALS, head.id, "id", after, head.signal)


@query
def issued_at(tx: Transaction, head: Row, positions: list[int]) -> list[Row]:
    sql = _ASKED + "position IS NOT NULL AND position IN :positions ORDER BY position"
    return tx.all(sql, run=head.id, positions=positions) if positions else []


@query
def last_entries(tx: Transaction, head: Row, after: int) -> dict[str, int]:
    """By step: the last new entry that came before it settled."""
    rows = tx.all(_LAST_ENTRIES, run=head.id, id=after, last=head.entry) if head.entry > after else []
    return {row.step: row.id for row in rows}


@query
def received(tx: Transaction, head: Row, after: int) -> dict[int, int]:
    """By the seq of a step: the new signal that it received."""
    rows = tx.all(_RECEIVED, run=head.id, id=after, last=head.signal) if head.signal > after else []
    return {row.seq: row.id for row in rows}


def _between(journal: Journal, sql: str, run: str, column: str, after: int, last: int) -> Iterator[Row]:
    return paged(journal, sql, {column: after}, run=run, last=last) if last > after else iter(())
