"""The workers that have reported lately. It is only shown to people: no lease or route depends on it."""

from ripstop.journal.tables.columns import Table, flag, moment, string


class WorkerRow(Table, table=True):
    __tablename__ = "ripstop_workers"

    name: str = string(primary_key=True)
    served: str = string()  # a `Served`, as JSON
    slots: int
    busy: int  # slots
    draining: bool = flag()
    started_at: float = moment()
    seen_at: float = moment()
