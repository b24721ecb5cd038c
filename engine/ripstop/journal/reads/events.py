"""Reads what is new in one run. Each read stops at the run's `Head`, so that together they show one moment."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.reads.audit import paged
from ripstop.journal.tables.runs import EntryRow, RunRow, SignalRow, StepRow

# It starts from all running steps, which are no more than the workers' slots. The run's own steps may be far more.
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
           user_id, started_by, retries,
           CASE WHEN :with_inputs THEN inputs END AS inputs,
           coalesce((SELECT id FROM ripstop_entries {_LAST}), 0) AS entry,
           coalesce((SELECT id FROM ripstop_signals {_LAST}), 0) AS signal
    FROM ripstop_runs WHERE id = :run"""
_ASKED = """
    SELECT position, cause, key, kind, name, queue, input, child_id, approval_id, role, request, expires_at, created_at,
           standby, waits_for, business_key, attempt, status
    FROM ripstop_steps WHERE run_id = :run AND """
_ISSUED = _ASKED + "position > :position AND position <= :last ORDER BY position LIMIT :limit"
_SETTLED = """
    SELECT seq, position, key, kind, name, status, result, error, usage, attempt, holder, started_at, unsure,
           settled_at, decision
    FROM ripstop_steps WHERE run_id = :run AND seq > :seq AND seq <= :last ORDER BY seq LIMIT :limit"""
# Not a join, for which PostgreSQL may read all the run's steps.
_ITS_STEP = "FROM ripstop_steps WHERE run_id = entries.run_id AND key = entries.step"
_ENTRIES = f"""
    SELECT id, step AS key, kind AS type, data, at, (SELECT position {_ITS_STEP}) AS position,
           (SELECT kind {_ITS_STEP}) AS kind, (SELECT name {_ITS_STEP}) AS name
    FROM ripstop_entries AS entries WHERE run_id = :run AND id > :id AND id <= :last ORDER BY id LIMIT :limit"""
_OPERATIONS = """
    SELECT id, data, at FROM ripstop_entries
    WHERE run_id = :run AND kind = 'operation' AND id > :id AND id <= :last ORDER BY id"""
_LAST_DECISION = """
    SELECT data FROM ripstop_entries
    WHERE run_id = :run AND step = :step AND kind = 'decision' AND id < :id ORDER BY id DESC LIMIT 1"""
_SIGNALS = """
    SELECT id, name, value, sent_at FROM ripstop_signals
    WHERE run_id = :run AND id > :id AND id <= :last ORDER BY id LIMIT :limit"""
_LAST_ENTRIES = """
    SELECT step, max(id) AS id FROM ripstop_entries
    WHERE run_id = :run AND id > :id AND id <= :last
      AND kind NOT IN ('late_result', 'duplicate', 'signal_returned', 'signal_set_aside') GROUP BY step"""
_RECEIVED = "SELECT seq, id FROM ripstop_signals WHERE run_id = :run AND id > :id AND id <= :last AND seq IS NOT NULL"


class Head(NamedTuple):
    """How far a run had got at `now`, with the ids of its last entry and its last signal."""

    run: RunRow
    now: float
    entry: int
    signal: int


class Entry(NamedTuple):
    """An entry of some `type`. The other fields describe its step, if it has one."""

    id: int
    type: str
    data: str
    at: float
    key: str | None
    position: int | None
    kind: str | None
    name: str | None


@query
def head(tx: Transaction, run: str, with_inputs: bool) -> tuple[list[StepRow], Head | None]:
    """The running steps and the head. The steps are read first, so that the head covers their earlier attempts."""
    return tx.all(StepRow, _RUNNING, run=run), tx.first(Head, _HEAD, run=run, with_inputs=with_inputs)


def issued(journal: Journal, run: str, after: int, last: int) -> Iterator[StepRow]:
    return paged(journal, StepRow, _ISSUED, {"position": after}, run=run, last=last) if last > after else iter(())


def settled(journal: Journal, run: str, after: int, last: int) -> Iterator[StepRow]:
    return paged(journal, StepRow, _SETTLED, {"seq": after}, run=run, last=last) if last > after else iter(())


def entries(journal: Journal, run: str, after: int = 0, last: int = sys.maxsize) -> Iterator[Entry]:
    return paged(journal, Entry, _ENTRIES, {"id": after}, run=run, last=last) if last > after else iter(())


def signals(journal: Journal, run: str, after: int, last: int) -> Iterator[SignalRow]:
    return paged(journal, SignalRow, _SIGNALS, {"id": after}, run=run, last=last) if last > after else iter(())


@query
def operations(tx: Transaction, run: str, after: int, last: int) -> list[EntryRow]:
    return tx.all(EntryRow, _OPERATIONS, run=run, id=after, last=last) if last > after else []


@query
def decision_before(tx: Transaction, run: str, entry: Entry) -> str:
    """The data of the last decision on the entry's step."""
    return tx.column(str, _LAST_DECISION, run=run, step=entry.key, id=entry.id)[0]


@query
def issued_at(tx: Transaction, run: str, positions: list[int]) -> list[StepRow]:
    sql = _ASKED + "position IS NOT NULL AND position IN :positions ORDER BY position"
    return tx.all(StepRow, sql, run=run, positions=positions) if positions else []


@query
def last_entries(tx: Transaction, run: str, after: int, last: int) -> dict[str, int]:
    """By step: the last new entry that came before it settled."""
    return tx.mapping(str, int, _LAST_ENTRIES, run=run, id=after, last=last) if last > after else {}


@query
def received(tx: Transaction, run: str, after: int, last: int) -> dict[int, int]:
    """By the seq of a step: the new signal that it received."""
    return tx.mapping(int, int, _RECEIVED, run=run, id=after, last=last) if last > after else {}
