"""Many runs at the cost of one."""

from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.journal.tables import RunRow, StepRow


def copy_run(journal, run, times):
    """Copies the rows of a run and of its steps, under its id and a number."""
    for table, id in ((RunRow, "id"), (StepRow, "run_id")):
        others = ", ".join(name for name in table.model_fields if name != id)
        copy = f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {times})
                   INSERT INTO {table.__tablename__} ({id}, {others})
                   SELECT {id} || '-' || n, {others} FROM numbers, {table.__tablename__} WHERE {id} = :run"""
        transaction(Transaction.run)(journal, copy, run=run)
