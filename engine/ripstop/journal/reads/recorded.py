"""What a running step reads of its run's earlier steps."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ripstop.journal.db.dialect import SetStatement, lookup, record_set
from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.current import Recorded

# The LIMIT forces one lookup for each key. Without it, or given a list of keys, the planner reads the whole run.
_BY_KEY = SetStatement(
    f"""SELECT seq, key, input, result FROM {record_set("rows", "wanted", {"step": "text"})}
        {lookup("steps", "run_id = :id AND key = step LIMIT 1", "seq, key, input, result", lock="")}"""
)
# With seq in the WHERE or an ORDER BY, a planner may take the index on seq, and read the whole run.
_BY_NAME = """
    SELECT seq, key, input, result FROM ripstop_steps
    WHERE run_id = :id AND key >= :prefix AND key < :beyond AND name = :name AND result IS NOT NULL
      AND superseded IS NULL"""
_COUNT = """
    SELECT count(seq) AS settled FROM ripstop_steps
    WHERE run_id = :id AND name = :name AND result IS NOT NULL AND superseded IS NULL"""


@dataclass(frozen=True, slots=True)
class RecordedSteps:
    journal: Journal
    run: str

    def by_key(self, keys: Collection[str]) -> dict[str, Recorded]:
        return _settled(_by_key(self.journal, self.run, keys))

    def by_name(self, name: str, prefix: str) -> dict[str, Recorded]:
        return _settled(_by_name(self.journal, self.run, name, prefix))

    def count(self, name: str) -> int:
        return _count(self.journal, self.run, name)


@query
def _by_key(tx: Transaction, id: str, keys: Collection[str]) -> list[StepRow]:
    return tx.run_set(StepRow, _BY_KEY, [{"step": key} for key in keys], id=id)


@query
def _by_name(tx: Transaction, id: str, name: str, prefix: str) -> list[StepRow]:
    return tx.all(StepRow, _BY_NAME, id=id, name=name, prefix=prefix, beyond=prefix + "\U0010ffff")


@query
def _count(tx: Transaction, id: str, name: str) -> int:
    return tx.value(int, _COUNT, id=id, name=name)


def _settled(rows: Iterable[StepRow]) -> dict[str, Recorded]:
    settled = sorted((row for row in rows if row.seq is not None), key=lambda row: row.seq or 0)
    return {row.key: Recorded(codec.loads(row.input), codec.loads(row.result)) for row in settled}
