"""A lane is the set of steps, or of runs, that share a limit. Its row is their lock.

A transaction locks a lane and then reads its steps. A batch cannot: its one statement sees other rows as they were
before it waited for the lock. Only the locked row itself is current, so the counts that a batch needs are kept there.
"""

from collections.abc import Iterable

from ripstop.journal.db.dialect import SetStatement, or_fail, record_set, sorted_by
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption import lookups

WINDOW = "OVER (PARTITION BY lane ORDER BY n)"  # a row, and those before it in its lane
_LOCK = SetStatement(f"""
    INSERT INTO ripstop_lanes (name, booked_until, used_at)
    SELECT lane, 0, {{now}} FROM {record_set("rows", "new", {"lane": "text"})} WHERE TRUE ORDER BY lane
    ON CONFLICT (name) DO UPDATE SET used_at = {{now}} RETURNING {lookups.FORM}""")


def lock(tx: Transaction, lanes: Iterable[str | None]) -> None:
    """Lanes are locked in the order of their names, and before any business key or any step that waits in them."""
    if wanted := sorted({lane for lane in lanes if lane is not None} - tx.lanes):
        form = tx.run_set(dict, _LOCK, [{"lane": lane} for lane in wanted])[0]["form"]
        for lane in wanted:
            lookups.check(tx, lane, form)
        tx.lanes.update(wanted)


def locking(*columns: str) -> str:
    """A stage that locks the `lane` of each row, and adds its columns. They are NULL if the lane has no row yet."""
    added = ", ".join(f"(SELECT {it} FROM ripstop_lanes WHERE name = lane {{locked}}) AS lane_{it}" for it in columns)
    return f"SELECT new.*, {added} FROM {sorted_by('lane')} ORDER BY n"


def before_waiting(column: str) -> str:
    """The column of a row's `lane` as it was when the statement began."""
    return f"(SELECT {column} FROM ripstop_lanes WHERE name = lane)"


def setting(**totals: str) -> tuple[str, str]:
    """Writes that set columns of the lanes in `found` to aggregates of their rows.

    `locking` must have read the first of these columns, which shows whether a lane has a row. One that has none is
    inserted. If another worker has just done so, the statement fails and changes nothing.
    """
    columns, known = ", ".join(totals), f"count(lane_{next(iter(totals))}) > 0 AS known"
    each = f"""(SELECT lane, {known}, {", ".join(f"{total} AS {it}" for it, total in totals.items())}
                FROM found WHERE lane IS NOT NULL GROUP BY lane) AS totals"""
    return (
        f"""UPDATE ripstop_lanes SET used_at = {{now}}, {", ".join(f"{it} = totals.{it}" for it in totals)}
            FROM {each} WHERE name = ANY(ARRAY[lane]) AND known""",
        f"""INSERT INTO ripstop_lanes (name, booked_until, used_at, {columns})
            SELECT lane, 0, {{now}}, {columns} FROM {each} WHERE NOT known {or_fail("name", "name")}""",
    )
