"""Removing ended runs, and the keys, limits and channels that no longer bind, in batches that never wait for a lock."""

from collections import Counter
from collections.abc import Iterator

from ripstop.journal.db.transactions import Journal, Transaction, query, statement, transaction
from ripstop.journal.lifecycle import outbox, runs
from ripstop.journal.reads import views
from ripstop.journal.tables import RunRow

_RUNS_A_BATCH = 50
_ROWS_A_BATCH = 500
PARTS_OF_A_RUN = ("steps", "entries", "signals", "labels", "search")  # tables with a `run_id`

# A freed key is one whose effect may yet be reported, and that report needs its step.
_IS_NEEDED = """
    EXISTS (
        SELECT 1 FROM ripstop_steps WHERE run_id = this.id
           AND (seq IS NULL AND kind NOT IN ('patch', 'note') OR EXISTS (
            SELECT 1 FROM ripstop_keys WHERE tenant = this.tenant AND ripstop_keys.key = business_key
               AND ripstop_keys.run_id = this.id AND state = 'freed' AND inherited_until > {{now}}
               AND NOT (:keys_lapse AND coalesce(ripstop_keys.expires_at <= {{now}}, FALSE)))))
    OR EXISTS (SELECT 1 FROM ripstop_runs WHERE id = this.parent_id AND ended_at IS NULL)
    OR EXISTS (SELECT 1 FROM ripstop_steps WHERE run_id = this.parent_id AND key = this.parent_step AND seq IS NULL)"""
# A fork stays while its source does, so that the next fork counts what it did.
_OLD_RUNS = f"""
    SELECT id, created_at FROM ripstop_runs AS this
    WHERE (created_at, id) > (:created_at, :id) AND created_at <= :before AND ended_at <= :before {{of_tenant}}
      AND NOT ({_IS_NEEDED})
      AND (forked_from IS NULL OR NOT EXISTS (
          SELECT 1 FROM ripstop_runs AS source
          WHERE id IN ({runs.lineage("this.forked_from")}) AND ({_IS_NEEDED.replace("this.", "source.")})))
    ORDER BY created_at, id LIMIT :limit {{lock}}"""
# By table: its primary key, and which rows are spent. A lane is made again by the next step that needs it.
_SPENT = {
    "keys": ("tenant, key", "state <> 'open' AND expires_at <= {now} AND :keys_lapse"),
    "releases": ("id", "at <= :before AND at <= {now} - :key_retention AND :keys_lapse"),
    "skips": ("tenant, schedule, first_at", "last_at <= :before"),
    "starts": ("id", "counts_until <= {now}"),
    "lanes": (
        "name",
        """used_at <= :before AND booked_until <= {now} AND seated = 0
           AND NOT EXISTS (SELECT 1 FROM ripstop_starts WHERE lane = name AND counts_until > {now})""",
    ),
}


def batches(journal: Journal, age: float, tenant: str | None, *, dry_run: bool = False) -> Iterator[Counter[str]]:
    """Each iteration removes one batch of what ended `age` seconds ago or earlier, and counts its rows by table."""
    scope: dict[str, object] = {"before": views.now(journal) - age, "tenant": tenant}
    scope["keys_lapse"] = journal.settings.key_retention is not None
    scope["key_retention"] = journal.settings.key_retention or 0.0
    of_tenant = "" if tenant is None else " AND tenant = :tenant"
    old_runs = _OLD_RUNS.format(of_tenant=of_tenant, lock="" if dry_run else "{unless_locked}")
    after = {"created_at": -1.0, "id": ""}
    while True:
        found, counts = (_count_runs if dry_run else _remove_runs)(journal, old_runs, scope | after)
        yield counts
        if len(found) < _RUNS_A_BATCH:
            break
        after = {"created_at": found[-1].created_at, "id": found[-1].id}
    for table in _SPENT if tenant is None else ["keys", "releases", "skips"]:
        while True:
            count = (_count_spent if dry_run else _remove_spent)(journal, table, of_tenant, scope)
            yield Counter({table: count})
            if dry_run or count < _ROWS_A_BATCH:
                break
    while tenant is None and not dry_run and outbox.prune(journal, _ROWS_A_BATCH) == _ROWS_A_BATCH:
        yield Counter()


@query
def _count_runs(tx: Transaction, sql: str, values: dict[str, object]) -> tuple[list[RunRow], Counter[str]]:
    found = tx.all(RunRow, sql, **values, limit=_RUNS_A_BATCH)
    counts, ids = Counter(runs=len(found)), [run.id for run in found]
    for table in PARTS_OF_A_RUN:
        counts[table] = tx.value(int, f"SELECT count(*) FROM ripstop_{table} WHERE run_id IN :ids", ids=ids)
    return found, counts


@transaction
def _remove_runs(tx: Transaction, sql: str, values: dict[str, object]) -> tuple[list[RunRow], Counter[str]]:
    counts: Counter[str] = Counter()
    if found := tx.all(RunRow, sql, **values, limit=_RUNS_A_BATCH):
        ids = [run.id for run in found]
        # Without this, a worker would mistake a pruned claim of its own for a lost commit.
        tx.run(
            "UPDATE ripstop_journal SET pruned_through = :before WHERE coalesce(pruned_through, 0) < :before", **values
        )
        for table in PARTS_OF_A_RUN:
            counts[table] = tx.run(f"DELETE FROM ripstop_{table} WHERE run_id IN :ids", ids=ids)
        counts["runs"] = tx.run("DELETE FROM ripstop_runs WHERE id IN :ids", ids=ids)
    return found, counts


@query
def _count_spent(tx: Transaction, table: str, of_tenant: str, scope: dict[str, object]) -> int:
    return tx.value(int, f"SELECT count(*) FROM ripstop_{table} WHERE {_SPENT[table][1]}{of_tenant}", **scope)


@statement
def _remove_spent(tx: Transaction, table: str, of_tenant: str, scope: dict[str, object]) -> int:
    key, spent = _SPENT[table]
    chosen = f"SELECT {key} FROM ripstop_{table} WHERE {spent}{of_tenant} LIMIT :limit {{unless_locked}}"
    return tx.run(f"DELETE FROM ripstop_{table} WHERE ({key}) IN ({chosen})", **scope, limit=_ROWS_A_BATCH)
