"""The real schema and the real transactions, on one SQLite connection in memory."""

import sqlite3
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import sqlalchemy

from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from ripstop.journal.db.transactions import Journal
from ripstop.journal.tables import Table

# The trace comes from the database, so it shows what was written, whichever code wrote it.
_STEP = "'step ' || new.run_id || ' ' || new.key || ': ' || new.status || ', attempt ' || new.attempt"
_TRIGGERS = f"""
    CREATE TRIGGER step_issued AFTER INSERT ON ripstop_steps BEGIN SELECT note({_STEP}); END;
    CREATE TRIGGER step_moved AFTER UPDATE ON ripstop_steps WHEN old.status != new.status OR old.attempt != new.attempt
    BEGIN SELECT note({_STEP} || coalesce(', seq ' || new.seq, '')); END;
    CREATE TRIGGER run_moved AFTER UPDATE ON ripstop_runs WHEN old.status != new.status OR old.applied != new.applied
    BEGIN SELECT note('run ' || new.id || ': ' || new.status || ', applied ' || new.applied); END;
    CREATE TRIGGER settled_rows_never_change AFTER UPDATE ON ripstop_steps WHEN old.seq IS NOT NULL
    BEGIN SELECT violate('settled_rows_never_change', {_STEP}); END;
    CREATE TRIGGER applied_never_goes_back AFTER UPDATE ON ripstop_runs
    WHEN new.applied < old.applied AND new.generation = old.generation
    BEGIN SELECT violate('applied_never_goes_back', new.id); END"""
# What is pruned is kept aside, so that the other invariants still see it.
_PRUNED = """
    CREATE TABLE pruned_{1} AS SELECT * FROM ripstop_{1};
    CREATE VIEW every_{0} AS SELECT * FROM ripstop_{1} UNION ALL SELECT * FROM pruned_{1};
    CREATE TRIGGER {0}_pruned BEFORE DELETE ON ripstop_{1} BEGIN
        INSERT INTO pruned_{1} SELECT * FROM ripstop_{1} WHERE rowid = old.rowid;
        SELECT violate('nothing_open_is_pruned', {2}) WHERE {3};
    END"""


class MemoryDatabase(Database):
    """No actor pauses inside a transaction, so all of them can share one connection."""

    def __init__(self):
        super().__init__("sqlite:///simulated")
        self.sim = None
        self.driver = driver = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
        driver.create_function("ripstop_now", 0, lambda: self.sim.database_time())
        driver.create_function("note", 1, lambda text: self.sim.note(text))
        driver.create_function("violate", 2, lambda name, text: self.sim.violate(name, text))
        self.engine = sqlalchemy.create_engine(
            "sqlite://", creator=lambda: driver, poolclass=sqlalchemy.StaticPool, isolation_level="AUTOCOMMIT"
        )
        migrate(self, upgrade=True)
        driver.executescript(_TRIGGERS)
        driver.executescript(_PRUNED.format("run", "runs", "old.id", "old.ended_at IS NULL"))
        driver.executescript(_PRUNED.format("step", "steps", "old.run_id || ' ' || old.key", "old.seq IS NULL"))
        driver.executescript(_PRUNED.format("entry", "entries", "old.run_id", "FALSE"))

    @contextmanager
    def connection(self):
        try:
            yield self.driver
        except BaseException:
            self.driver.rollback()
            raise

    def rows(self, sql, *values):
        cursor = self.driver.execute(sql, values)
        return [
            SimpleNamespace(**{column[0]: value for column, value in zip(cursor.description, row, strict=True)})
            for row in cursor.fetchall()
        ]


_database = cache(MemoryDatabase)


def empty_database(sim):
    """This process's one database, emptied: migrating takes longer than a seed."""
    database = _database()
    database.sim = SimpleNamespace(violate=lambda name, text: None)  # emptying is not pruning
    for table in (*Table.metadata.tables, "pruned_runs", "pruned_steps", "pruned_entries"):
        if table != "ripstop_journal":  # its one row comes from a migration
            database.driver.execute(f"DELETE FROM {table}")
    database.driver.execute("UPDATE ripstop_journal SET seed = ?", [str(sim.seed)])
    database.sim = sim
    return database


class _ConnectionLost(Exception):
    pass


class FaultyJournal(Journal):
    """Others may run, and faults strike, before each transaction and between its commit and its news."""

    def __init__(self, sim, tell):
        super().__init__(sim.database, sim.settings, self._tell)
        self._sim, self._pass_on, self._untold = sim, tell, None

    def _tell(self, news):
        if self._untold is None:
            self._pass_on(news)
        else:
            self._untold.append(news)

    def attempt(self, *args, **kwargs):
        sim, driver = self._sim, self.database.driver
        sim.faults.pause()
        if sim.faults.is_cut_off() or sim.faults.strikes("lost_request"):
            raise _ConnectionLost
        changes, untold = driver.total_changes, []
        self._untold = untold
        try:
            result = super().attempt(*args, **kwargs)
        finally:
            self._untold = None
        if driver.total_changes != changes:
            sim.committed()
            if sim.faults.strikes("lost_reply"):
                raise _ConnectionLost
        sim.faults.pause()
        for news in untold:
            self._pass_on(news)
        return result

    def persist(self, attempt):
        """Retries as the real one does, in simulated time."""
        while True:
            try:
                return attempt()
            except _ConnectionLost:
                self._sim.faults.reconnect()
