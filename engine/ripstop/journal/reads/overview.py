"""Counts for the overview: runs by status, groups of failures, and the work that waits for a worker."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.search import entries, indexing
from ripstop.journal.search.entries import Entry
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.runs import ASKING, READY, UNINDEXED
from ripstop.kernel import codec

_Column = Literal["failure", "failed_tool"]
# Work is due one grace after it became ready. A run that is delayed has yet to begin.
_WAITING = f"""
    SELECT queue, workflow, CAST(version AS TEXT) AS code, TRUE AS is_run, count(*) AS count, min(due_at) AS since
    FROM ripstop_runs WHERE due_at <= {{now}} + :grace AND began_at <= {{now}} %(runs)s
    GROUP BY queue, workflow, version
    UNION ALL SELECT queue, workflow, handler, FALSE, count(*), min(due_at)
    FROM ripstop_steps WHERE {READY} %(steps)s GROUP BY queue, workflow, handler
    UNION ALL SELECT queue, workflow, handler, FALSE, count(*), min(ask_at)
    FROM ripstop_steps WHERE {ASKING} AND ask_at <= {{now}} %(steps)s GROUP BY queue, workflow, handler"""
_NOT_BEHIND = "run_id NOT IN (SELECT behind.key FROM json_each(:names) AS behind)"


class Scope(NamedTuple):
    tenant: str | None
    since: float | None  # when the runs were created

    @property
    def condition(self) -> str:
        """On a run or its search entry."""
        parts = ["tenant = :tenant AND tenant <> ''"] * (self.tenant is not None)
        return " AND ".join(parts + ["created_at >= :since"] * (self.since is not None)) or "TRUE"


class Group(NamedTuple):
    name: str  # the id of a failure, or a tool's name
    runs: int
    first: float  # when its runs were created
    last: float
    newest: str = ""  # a run's id


class Waiting(NamedTuple):
    """The runs or the steps on one queue that need the same code."""

    queue: str
    workflow: str | None  # none for a step that names its queue
    code: str  # a run's version, or a step's handler
    is_run: bool
    count: int  # type: ignore[assignment]
    since: float


@query
def statuses(tx: Transaction, scope: Scope) -> dict[str, int]:
    sql = f"SELECT status, count(*) FROM ripstop_runs WHERE {scope.condition} GROUP BY status"
    return tx.mapping(str, int, sql, **scope._asdict())


@query
def waiting(tx: Transaction, tenant: str | None) -> list[Waiting]:
    mine = {"runs": "AND tenant = :tenant", "steps": "AND run_tenant = :tenant"}
    return tx.all(Waiting, _WAITING % (mine if tenant else dict.fromkeys(mine, "")), tenant=tenant, grace=tx.grace)


def groups(journal: Journal, scope: Scope, most: int) -> dict[_Column, tuple[list[Group], int]]:
    """Of failures and of failed tools, the `most` largest groups, and how many groups there are."""
    indexing.catch_up(journal)
    behind = _behind(journal, scope)
    ended = [run.id for run in behind if run.status in ("failed", "succeeded")]
    fresh = [entry for batch in entries.in_batches(journal, ended, inputs=False, errors=True) for entry in batch]
    names = codec.dumps(dict.fromkeys(run.id for run in behind))
    columns: tuple[_Column, ...] = "failure", "failed_tool"
    return {column: _groups(journal, scope, column, names, fresh, most) for column in columns}


@query
def _behind(tx: Transaction, scope: Scope) -> list[RunRow]:
    sql = f"SELECT id, status FROM ripstop_runs WHERE {UNINDEXED} AND {scope.condition}"
    return tx.all(RunRow, sql, **scope._asdict())


@query
def _groups(
    tx: Transaction, scope: Scope, column: _Column, behind: str, fresh: Iterable[Entry], most: int
) -> tuple[list[Group], int]:
    rows = f"FROM ripstop_search WHERE {column} IS NOT NULL AND {scope.condition} AND {_NOT_BEHIND}"
    counting = f"SELECT {column} AS name, count(*) AS runs, min(created_at) AS first, max(created_at) AS last"
    values = scope._asdict() | {"names": behind}
    found = {group.name: group for group in tx.all(Group, f"{counting} {rows} GROUP BY {column}", **values)}
    for entry in fresh:
        if name := getattr(entry, column):
            at = entry.created_at
            _, runs, first, last, newest = found.get(name, Group(name, 0, at, at))
            found[name] = Group(name, runs + 1, min(first, at), max(last, at), entry.run_id if at >= last else newest)
    largest = sorted(found.values(), key=lambda group: (-group.runs, -group.last, group.name))[:most]
    newest = f"SELECT max(run_id) {rows} AND {column} = :name AND created_at = :last"
    return [
        group._replace(newest=group.newest or tx.value(str, newest, **values, name=group.name, last=group.last))
        for group in largest
    ], len(found)
