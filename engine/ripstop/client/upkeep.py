"""What a client tells of schedules and of pruning."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ripstop.journal import schedules
from ripstop.journal.transactions import Row
from ripstop.kernel import codec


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

    @classmethod
    def of(cls, row: Row) -> "ScheduleInfo":
        in_code, status = row.declared_at is not None, "waiting" if row.waits_for else "active"
        if row.paused or (in_code and not schedules.is_declared(row)):
            status = "paused" if row.paused else "unserved"
        as_stored = ("name", "workflow", "cron", "every", "timezone", "overlap", "missed", "queue", "last_run")
        return cls(
            **{name: getattr(row, name) for name in as_stored},
            inputs=codec.loads(row.inputs),
            labels=codec.loads(row.labels),
            tenant=row.tenant or None,
            in_code=in_code,
            status=status,
            next_at=None if row.paused else datetime.fromtimestamp(row.next_at, UTC),
        )

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"next_at": self.next_at and self.next_at.isoformat()}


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
