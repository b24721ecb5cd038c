"""What a client sees of schedules and of pruning."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from ripstop.client import audit_trail
from ripstop.client.connection import Connection
from ripstop.client.info import _Info, moment
from ripstop.journal.schedules import schedules, skips
from ripstop.journal.tables.schedules import SkipRow
from ripstop.kernel import codec
from ripstop.kernel.names import check_name
from ripstop.kernel.timing import Timing

_TIMES_IN_JSON = 100


@dataclass(frozen=True)
class SkippedTicks(_Info):
    """Consecutive ticks that started no run. `cause` is "overlap", with the `run` in the way, "missed" or "paused"."""

    schedule: str
    workflow: str
    tenant: str | None
    cause: str
    run: str | None
    first_at: datetime
    last_at: datetime
    ticks: int
    cron: str | None
    every: int | None
    timezone: str

    @classmethod
    def of(cls, row: SkipRow) -> "SkippedTicks":
        shown: dict[str, Any] = {name: getattr(row, name) for name in cls.__dataclass_fields__}
        shown |= {"tenant": row.tenant or None, "first_at": moment(row.first_at), "last_at": moment(row.last_at)}
        return cls(**shown)

    def times(self) -> Iterator[datetime]:
        """The time of each tick."""
        timing = Timing(self.cron, self.every, self.timezone)
        return (moment(at) for at in timing.between(self.first_at.timestamp(), self.last_at.timestamp()))

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"times": [at.isoformat() for at in islice(self.times(), _TIMES_IN_JSON)]}

    def as_record(self) -> audit_trail.Record:
        """As the audit trail has it."""
        details = self.as_json()
        record = {"record": "skip", "at": self.first_at.isoformat(timespec="microseconds")}
        record |= {"name": details.pop("schedule"), "outcome": details.pop("cause")}
        record |= {column: details.pop(column) for column in ("workflow", "tenant")}
        return dict.fromkeys(audit_trail.COLUMNS) | record | {"details": details}


def skipped_ticks(
    connection: Connection, name: str | None, since: datetime | timedelta | str | None, workflow: str | None = None
) -> Iterator[SkippedTicks]:
    """Raises NotFound for a name that has neither a schedule nor a skipped tick."""
    journal, tenant = connection.journal, connection.tenant
    if name is not None:
        name, tenant = check_name(name, "A schedule's name"), tenant or ""
        if not any(skips.every(journal, tenant, name, None, None)):
            schedules.find(journal, tenant, name)
    start = None if since is None else audit_trail.epoch_of(since, journal)
    return map(SkippedTicks.of, skips.every(journal, tenant, name, workflow, start))


@dataclass(frozen=True)
class ScheduleInfo:
    name: str
    workflow: str
    inputs: dict[str, Any]
    cron: str | None
    every: int | None  # seconds
    timezone: str
    overlap: str
    missed: str
    queue: str
    labels: dict[str, str]
    tenant: str | None
    in_code: bool
    status: str  # active, waiting (for its last run), paused, or unserved: no running worker declares it
    next_at: datetime | None
    last_run: str | None
    skipped: list[SkippedTicks]  # the latest ten, oldest first
    priority: str

    @classmethod
    def of(cls, described: schedules.Described) -> "ScheduleInfo":
        row = described.row
        in_code, status = row.declared_at is not None, "waiting" if row.waits_for else "active"
        if row.paused or (in_code and not described.is_declared):
            status = "paused" if row.paused else "unserved"
        as_stored = ("name", "workflow", "cron", "every", "timezone", "overlap", "missed", "queue", "last_run")
        return cls(
            **{name: getattr(row, name) for name in as_stored},
            inputs=codec.loads(row.inputs),
            labels=codec.loads(row.labels),
            priority=row.priority,
            tenant=row.tenant or None,
            in_code=in_code,
            status=status,
            next_at=None if row.paused else datetime.fromtimestamp(row.next_at, UTC),
            skipped=[SkippedTicks.of(each) for each in described.skips],
        )

    def as_json(self) -> dict[str, Any]:
        skipped = [each.as_json() for each in self.skipped]
        return vars(self) | {"next_at": self.next_at and self.next_at.isoformat(), "skipped": skipped}


@dataclass(frozen=True)
class Pruned:
    """How many rows of each kind were removed or, in a dry run, would be."""

    runs: int = 0
    steps: int = 0
    entries: int = 0
    signals: int = 0
    labels: int = 0
    keys: int = 0
    lanes: int = 0
    starts: int = 0
    records: int = 0  # of ledgers
    releases: int = 0  # of keys
    skips: int = 0  # stretches of skipped ticks
