"""The real schema on SQLite or PostgreSQL, with a simulated clock and with triggers that write the trace.

No actor pauses inside a transaction, so all of them share one connection. The simulator's own SQL is written once:
it has `?` parameters, and uses only what both databases have.
"""

import os
import sqlite3
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import psycopg
import sqlalchemy

from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from ripstop_migrations import upgrade
from tests.support import transitions


class _Trigger(NamedTuple):
    name: str
    event: str
    when: str
    action: str


# The trace comes from the database, so it shows what was written, whichever code wrote it.
_STEP = "'step ' || new.run_id || ' ' || new.key || ': ' || new.status || ', attempt ' || new.attempt"
_TRIGGERS = [
    _Trigger("step_issued", "INSERT ON ripstop_steps", "TRUE", f"SELECT note({_STEP})"),
    _Trigger(
        "step_moved",
        "UPDATE ON ripstop_steps",
        "old.status != new.status OR old.attempt != new.attempt",
        f"SELECT note({_STEP} || coalesce(', seq ' || new.seq, ''))",
    ),
    _Trigger(
        "run_moved",
        "UPDATE ON ripstop_runs",
        "old.status != new.status OR old.applied != new.applied",
        "SELECT note('run ' || new.id || ': ' || new.status || ', applied ' || new.applied)",
    ),
    _Trigger(
        "settled_rows_never_change",
        "UPDATE ON ripstop_steps",
        "old.seq IS NOT NULL AND (new.superseded IS NULL OR old.status != new.status OR old.seq != new.seq)",
        f"SELECT violate('settled_rows_never_change', {_STEP})",
    ),
    _Trigger(
        "applied_never_goes_back",
        "UPDATE ON ripstop_runs",
        "new.applied < old.applied AND new.generation = old.generation AND new.retries = old.retries",
        "SELECT violate('applied_never_goes_back', new.id)",
    ),
    _Trigger(
        "open_run_pruned",
        "DELETE ON ripstop_runs",
        "old.ended_at IS NULL",
        "SELECT violate('nothing_open_is_pruned', old.id)",
    ),
    _Trigger(
        "open_step_pruned",
        "DELETE ON ripstop_steps",
        "old.seq IS NULL AND old.kind NOT IN ('patch', 'note')",
        "SELECT violate('nothing_open_is_pruned', old.run_id || ' ' || old.key)",
    ),
]
# What is pruned is kept aside, so that the other invariants still see it.
_VIEWS = {"runs": "every_run", "steps": "every_step", "entries": "every_entry"}


class _SimulatedDatabase(Database):
    """`changes` grows whenever a row is written."""

    def _create(self, dialect):
        self.engine = sqlalchemy.create_engine(
            dialect, creator=lambda: self.driver, poolclass=sqlalchemy.StaticPool, isolation_level="AUTOCOMMIT"
        )
        with patch("ripstop_migrations.upgrade", upgrade):  # the suite's stand-in adds triggers that raise
            migrate(self, upgrade=True)
        for table, view in _VIEWS.items():
            self.driver.execute(f"CREATE TABLE pruned_{table} AS SELECT * FROM ripstop_{table}")
            both = f"SELECT * FROM ripstop_{table} UNION ALL SELECT * FROM pruned_{table}"
            self.driver.execute(f"CREATE VIEW {view} AS {both}")
        catalog = sqlalchemy.inspect(self.engine)
        names = catalog.get_table_names() if self.is_sqlite else catalog.get_temp_table_names()
        # The rows of the other tables come from the migrations.
        self._tables = [name for name in names if not self.rows(f"SELECT 1 FROM {name}")]

    def _add_triggers(self):
        for trigger in _TRIGGERS:
            self._add_trigger(trigger)
        report = "SELECT moved({})" if self.is_sqlite else "RAISE NOTICE 'moved|%', {}"
        for sql in transitions.triggers(self.is_sqlite, report, only_forbidden=False):
            self.driver.execute(sql)
        for table in _VIEWS:
            columns = self.driver.execute(f"SELECT * FROM pruned_{table}").description
            keep = f"INSERT INTO pruned_{table} VALUES ({', '.join(f'old.{column[0]}' for column in columns)})"
            self._add_trigger(_Trigger(f"{table}_pruned", f"DELETE ON ripstop_{table}", "TRUE", keep))

    @contextmanager
    def connection(self):
        try:
            yield self.driver
        except BaseException:
            self.driver.rollback()
            raise

    @contextmanager
    def reading_together(self):
        """Around reads that are the same each time, with no write between them."""
        yield


class _SQLite(_SimulatedDatabase):
    def __init__(self):
        super().__init__("sqlite:///simulated")
        self.driver = driver = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
        driver.create_function("ripstop_now", 0, lambda: self.sim.database_time())
        driver.create_function("note", 1, lambda text: self.sim.note(text))
        driver.create_function("moved", 1, lambda transition: self.sim.moved(transition))
        driver.create_function("violate", 2, lambda name, text: self.sim.violate(name, text))
        self._create("sqlite://")
        self._add_triggers()

    @property
    def changes(self):
        return self.driver.total_changes

    def rows(self, sql, *values):
        cursor = self.driver.execute(sql, values)
        return [
            SimpleNamespace(**{column[0]: value for column, value in zip(cursor.description, row, strict=True)})
            for row in cursor.fetchall()
        ]

    def empty(self):
        for table in sorted(self._tables, reverse=True):  # a delete from ripstop_runs fills pruned_runs
            self.driver.execute(f"DELETE FROM {table}")

    def _add_trigger(self, trigger):
        self.driver.execute("CREATE TRIGGER {} AFTER {} WHEN {} BEGIN {}; END".format(*trigger))


# A trigger reaches the simulation by a notice, which comes with the reply to the statement.
_NOTICES = """
    CREATE FUNCTION note(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'note|%', $1; END $$;
    CREATE FUNCTION violate(text, text) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN RAISE NOTICE 'violate|%|%', $1, $2; END $$"""


class _Postgres(_SimulatedDatabase):
    """The order of rows that tie depends on the plan and on where the rows lie, and only the seed may decide it.

    So each statement has one plan, whatever ran before. And the tables are temporary: no vacuum, no statistics and
    no transaction of another process then has any effect on them.
    """

    def __init__(self, url):
        super().__init__(url)
        self.changes, self._written = 0, set()
        self._answers = {}  # to the simulator's own queries, until the next write
        self._together, self._is_together = {}, False
        self.driver = driver = self.connect()
        driver.execute(
            """SET search_path = pg_temp; SET plan_cache_mode = force_generic_plan;
               SET idle_in_transaction_session_timeout = 0"""
        )
        self._create("postgresql+psycopg://")
        # Functions are never looked up among temporary objects.
        schema = f"functions_{driver.info.backend_pid}"
        driver.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}; {_NOTICES}")
        self._add_triggers()
        for table in self._tables:
            event = f"INSERT OR UPDATE OR DELETE ON {table}"
            self._add_trigger(_Trigger(f"{table}_written", event, "TRUE", f"RAISE NOTICE 'written|{table}'"))
        driver.add_notice_handler(self._hear)
        driver.prepare_threshold, driver.prepared_max = 0, 1000
        driver.cursor_factory = _cursor_with_clock(lambda: self.sim.database_time())

    def translate(self, sql):
        sql = sql.replace("{clock}", "{now}").replace("{now}", "CAST(:simulated_now AS float8)")
        return super().translate(sql.replace("{started}", "0"))

    def rows(self, sql, *values):
        if self._is_together and not values:
            self._together[sql, ()] = sql
        if (sql, values) not in self._answers:
            (self._answers[sql, values],) = self._fetch((sql,), values)
        return self._answers[sql, values]

    @contextmanager
    def reading_together(self):
        """Makes in one trip all the reads that were made here before."""
        self._answers.update(zip(self._together, self._fetch(tuple(self._together.values())), strict=True))
        self._is_together = True
        try:
            yield
        finally:
            self._is_together = False

    def _fetch(self, queries, values=()):
        (results,) = self.driver.execute(_as_json(queries), values).fetchone()
        return [[SimpleNamespace(**row) for row in rows or ()] for rows in results]

    def empty(self):
        if self._written:
            self.driver.execute(f"TRUNCATE {', '.join(sorted(self._written))} RESTART IDENTITY", prepare=False)
            self._written.clear()
        self._answers.clear()

    def _add_trigger(self, trigger):
        name, event, when, action = trigger
        action = "PERFORM" + action.removeprefix("SELECT") if action.startswith("SELECT") else action
        self.driver.execute(
            f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NULL; END $$;
                CREATE TRIGGER {name} AFTER {event} FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION {name}()"""
        )

    def _hear(self, notice):
        match notice.message_primary.split("|", 1):
            case "written", table:
                self.changes += 1
                self._written.add(table)
                self._answers.clear()
            case "note", text:
                self.sim.note(text)
            case "moved", transition:
                self.sim.moved(transition)
            case "violate", text:
                self.sim.violate(*text.split("|", 1))


def _cursor_with_clock(clock):
    class Cursor(psycopg.Cursor):
        def execute(self, sql, values=None, **options):
            if isinstance(values, dict):
                values = values | {"simulated_now": clock()}
            return super().execute(sql, values, **options)

        def executemany(self, sql, rows):
            return super().executemany(sql, [{**row, "simulated_now": clock()} for row in rows])

    return Cursor


@cache
def _as_json(queries):
    results = ", ".join(f"(SELECT json_agg(found) FROM ({sql}) AS found)" for sql in queries)
    return f"SELECT json_build_array({results})".replace("%", "%%").replace("?", "%s")


@cache
def _database(postgres, process):
    """A forked process cannot use its parent's connection."""
    return _Postgres(postgres) if postgres else _SQLite()


def empty_database(sim, postgres):
    """This process's one database, emptied: migrating takes longer than a seed. `postgres` is a URL, or None."""
    database = _database(postgres, os.getpid())
    database.sim = SimpleNamespace(violate=lambda name, text: None)  # emptying is not pruning
    database.empty()
    database.driver.execute(f"UPDATE ripstop_journal SET seed = '{sim.seed:d}'")
    database.sim = sim
    return database
