"""The core's tables. Each feature has its own `tables.py`, and `ripstop.features.SCHEMA` holds them all.

Times are seconds since the epoch by the database's clock.
Payloads are JSON in TEXT, because JSONB refuses NUL, reorders keys and rewrites numbers.
"""

from ripstop.journal.tables import (  # noqa: F401
    access,
    encryption,
    erasures,
    identity,
    keys_and_limits,
    outbox,
    schedules,
    search,
    workers,
)
from ripstop.journal.tables.columns import Table
from ripstop.journal.tables.runs import LabelRow, RunRow, StepRow

__all__ = ["CORE_TABLES", "LabelRow", "RunRow", "StepRow", "Table"]

CORE_TABLES = frozenset(Table.metadata.tables)  # a feature's tables import this package, so they always come later
