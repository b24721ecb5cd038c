"""The ids, names, statuses and times of runs and steps, for Flower. It reads no payload, so it needs no key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ripstop.base.app_names import DEFAULT_APP
from ripstop.base.database_urls import shown
from ripstop.errors import NotFound
from ripstop.journal.db import apps
from ripstop.journal.db.database import Database, is_transient
from ripstop.journal.db.dialect import FIRST_APP, SetStatement, for_each, lookup, record_set
from ripstop.journal.db.statements import Statements
from ripstop.journal.encryption.keyring import Keyring
from ripstop.journal.lifecycle import runs
from ripstop.journal.records import WAITS_FOR_CODE, WAITS_FOR_SEAT
from ripstop.kernel.records import MARKERS
from ripstop.kernel.states import ENDED, RunStatus
from ripstop.settings import Settings

_LONGEST_SILENCE = 5.0
_RUNS = """
    SELECT id, workflow, status, parent_id, forked_from, generation, retries, issued, created_at, ended_at,
           in_line_at IS NOT NULL AS is_in_line, coalesce(advancer_until > {now}, FALSE) AS is_advancing,
           CASE WHEN status IN ('paused', 'in_doubt') THEN (
               SELECT status || ' ' || kind || ' ' || name FROM ripstop_steps
               WHERE run_id = runs.id AND status IN ('held', 'in_doubt') ORDER BY status DESC LIMIT 1) END AS need
    FROM ripstop_runs AS runs WHERE id IN :ids"""
_NEWEST = "SELECT id, status FROM ripstop_runs {} ORDER BY created_at DESC, id DESC LIMIT :limit"
_STEP_COLUMNS = """run_id, key, kind, name, status, waits_for, attempt, holder, created_at, started_at, settled_at,
                   superseded IS NOT NULL AS is_superseded,
                   status = 'running' AND coalesce(due_at < {now}, FALSE) AS is_lost"""
_LAST_STEPS = for_each(f"""
    SELECT {_STEP_COLUMNS} FROM ripstop_steps
    WHERE run_id = new.id AND position IS NOT NULL AND position >= new.since ORDER BY position DESC LIMIT :limit""")
_STEPS_SINCE = SetStatement(
    f"SELECT chosen.* FROM {record_set('rows', 'new', {'id': 'text', 'since': 'int'})} CROSS JOIN {_LAST_STEPS}"
)
_STEPS_BY_KEY = SetStatement(f"""
    SELECT {_STEP_COLUMNS} FROM {record_set("rows", "given", {"id": "text", "step": "text"})}
    {lookup("steps", "run_id = given.id AND key = given.step", "*", lock="")}""")


class RunOutline(NamedTuple):
    id: str
    workflow: str
    status: str
    parent_id: str | None
    forked_from: str | None
    generation: int
    retries: int
    issued: int
    created_at: float
    ended_at: float | None
    is_in_line: bool
    is_advancing: bool  # a live worker has claimed its advance
    need: str | None  # the status, kind and name of a step that needs a person

    @property
    def reason(self) -> str | None:
        """What it waits for, in the words of its bulletin."""
        if self.status == RunStatus.STUCK:
            return WAITS_FOR_CODE
        if self.need:
            return runs.need_of(*self.need.split(" ", 2))[1]
        return WAITS_FOR_SEAT if self.is_in_line else None


class StepOutline(NamedTuple):
    run_id: str
    key: str
    kind: str
    name: str
    status: str
    waits_for: str | None
    attempt: int
    holder: str | None
    created_at: float
    started_at: float | None
    settled_at: float | None
    is_superseded: bool
    is_lost: bool  # its lease has run out, and no sweeper has reaped it yet


class Outlines:
    """Reads every app of a journal, on one thread. It creates nothing, and tries each read once."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._no_keys = replace(settings, encryption_keys=()), Keyring(())
        self._databases: dict[str, Database] = {}

    def apps(self) -> list[str]:
        """Their names, as they are now. The other methods take only these."""
        url = self._settings.database_url
        if url.startswith("sqlite:") and not Path(url.removeprefix("sqlite:///")).exists():
            raise self._no_journal()
        listed = apps.listed(url)  # a journal has none until a worker or a name comes
        numbers = {name: app.number for name, app in listed.items()} or {DEFAULT_APP: FIRST_APP}
        self._databases = {name: self._open(name, number) for name, number in numbers.items()}
        return list(numbers)

    def newest(self, app: str, limit: int) -> dict[str, str]:
        """Statuses, by id."""
        with self._reading(app) as tx:
            return tx.mapping(str, str, _NEWEST.format(""), limit=limit)

    def newest_open(self, app: str, limit: int) -> dict[str, str]:
        """Up to `limit` for each status, so that a backlog hides no run that needs a person."""
        found: dict[str, str] = {}
        with self._reading(app) as tx:
            for status in sorted(set(RunStatus) - ENDED):
                found |= tx.mapping(str, str, _NEWEST.format(f"WHERE status = '{status}'"), limit=limit)
        return found

    def runs(self, app: str, ids: list[str]) -> dict[str, RunOutline]:
        with self._reading(app) as tx:
            return {run.id: run for run in tx.all(RunOutline, _RUNS, ids=ids)}

    def steps(
        self, app: str, since: Sequence[tuple[str, int]], limit: int, keys: Sequence[tuple[str, str]]
    ) -> list[StepOutline]:
        """The last `limit` steps of each run `since` a position, and the steps with these runs and `keys`."""
        with self._reading(app) as tx:
            found = tx.run_set(StepOutline, _STEPS_SINCE, [{"id": id, "since": at} for id, at in since], limit=limit)
            found += tx.run_set(StepOutline, _STEPS_BY_KEY, [{"id": id, "step": key} for id, key in keys])
        return [step for step in found if step.kind not in MARKERS]

    def _open(self, app: str, number: int) -> Database:
        if (database := self._databases.get(app)) and database.number == number:
            return database
        if (journal := apps.open_read_only(replace(self._settings, app_name=app))) is None:
            raise self._no_journal()
        return journal.database

    def _no_journal(self) -> NotFound:
        where = shown(self._settings.database_url)
        return NotFound(f"There is no journal at {where}. Set RIPSTOP_DATABASE_URL to that of the workers.")

    @contextmanager
    def _reading(self, app: str) -> Iterator[Statements]:
        """Not through a `Journal`, which refuses a process that lacks the keys."""
        database = self._databases[app]
        try:
            with database.connection() as connection:
                database.limit_silence(connection, _LONGEST_SILENCE)
                yield Statements(database, self._no_keys, connection.cursor())
        except Exception as error:
            if is_transient(error):
                raise database.unavailable(error) from None
            raise
