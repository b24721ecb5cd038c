"""The few columns by which many runs are put in order and checked. None is a payload, which may be large or damaged."""

from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.reads.readers import Reader
from ripstop.journal.tables.runs import OUTCOME_UNKNOWN


class Head(NamedTuple):
    id: str
    created_at: float
    status: str
    retries: int
    parent_id: str | None
    cancel_seq: int | None
    applied: int
    start_seq: int

    @property
    def has_begun(self) -> bool:
        return self.applied >= self.start_seq


@query
def of(tx: Transaction, ids: list[str], reader: Reader) -> list[Head]:
    """Newest first. Those that the reader cannot see are left out."""
    sql = f"""SELECT {", ".join(Head._fields)} FROM ripstop_runs WHERE id IN :ids AND {reader.sees}
              ORDER BY created_at DESC, id DESC"""
    return tx.all(Head, sql, ids=ids, **reader.values)


@query
def with_unknown_outcomes(tx: Transaction, ids: list[str]) -> list[str]:
    sql = f"SELECT DISTINCT run_id FROM ripstop_steps WHERE run_id IN :ids AND {OUTCOME_UNKNOWN}"
    return tx.column(str, sql, ids=ids)
