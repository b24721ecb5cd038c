"""The schema. Times are seconds since the epoch by the database's clock.

Payloads are JSON in TEXT, because JSONB refuses NUL, reorders keys and rewrites numbers.
"""

from importlib import import_module
from pkgutil import iter_modules

from ripstop.journal.tables.columns import Table
from ripstop.journal.tables.runs import LabelRow, RunRow, StepRow

__all__ = ["LabelRow", "RunRow", "StepRow", "Table"]

for _module in iter_modules(__path__):  # so that Table.metadata is the whole schema
    import_module(f"{__name__}.{_module.name}")
for _feature in ("autonomy", "factory", "knowledge", "memory", "sessions"):
    import_module(f"ripstop.{_feature}.tables")
