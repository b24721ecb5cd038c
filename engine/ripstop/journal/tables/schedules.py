"""Schedules and their skipped ticks."""

from sqlalchemy import BigInteger, Double, text
from sqlmodel import Field

from ripstop.journal.tables.columns import Table, flag, index, moment, payload, string


class ScheduleRow(Table, table=True):
    __tablename__ = "ripstop_schedules"
    __table_args__ = (index("schedules_due", "next_at", where="NOT paused"),)

    tenant: str = string(primary_key=True)
    name: str = string(primary_key=True)
    workflow: str = string()
    inputs: str = payload()
    cron: str | None = string()
    every: int | None = Field(sa_type=BigInteger)
    timezone: str = string()
    overlap: str = string()
    missed: str = string()
    queue: str = string()
    labels: str = string()
    priority: str = string(sa_column_kwargs={"server_default": text("'normal'")})
    digest: str = payload()  # of the definition, which is all of the above
    declared_at: float | None = moment()  # when a worker last had this definition in its code; None if a client made it
    paused: bool = flag()
    next_at: float = moment()  # the oldest tick that has been neither started nor skipped
    last_tick: float | None = moment()
    last_run: str | None = string()
    waits_for: str | None = string()  # the run that must end before that tick


class SkipRow(Table, table=True):
    """Consecutive ticks that started no run, for one cause. It outlives its schedule, so it has the timing too."""

    __tablename__ = "ripstop_skips"

    tenant: str = string(primary_key=True)
    schedule: str = string(primary_key=True)
    first_at: float = Field(primary_key=True, sa_type=Double)
    last_at: float = moment()
    ticks: int = Field(sa_type=BigInteger)
    cause: str = string()
    run: str | None = string()  # the one that was in the way
    workflow: str = string()
    cron: str | None = string()
    every: int | None = Field(sa_type=BigInteger)
    timezone: str = string()
