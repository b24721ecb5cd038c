"""What a replay reads of a run: its row, the steps that it asked for, and how they settled."""

from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.lifecycle.runs import HEAD_COLUMNS
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel.records import Issued, Kind, Settlement
from ripstop.kernel.values.fingerprints import has_drawn

_INPUTS = "coalesce(next_inputs, inputs)"
_HEAD = f"""
    SELECT {HEAD_COLUMNS}, CASE WHEN applied < start_seq THEN {_INPUTS} END AS inputs,
           has_reviews, takes, advance_crashes, advancer,
           CASE WHEN advancer_until > {{now}} THEN advancer_until END AS advancer_until
    FROM ripstop_runs WHERE id = :id"""
KIND = f"CASE WHEN superseded IS NULL THEN kind ELSE '{Kind.SUPERSEDED}' END AS kind"  # as a replay sees it
_ISSUED = f"""
    SELECT key, {KIND}, digest FROM ripstop_steps
    WHERE run_id = :id AND position > :after AND position <= :last ORDER BY position"""
_GIVEN = "SELECT key, input FROM ripstop_steps WHERE run_id = :id AND position BETWEEN :first AND :last"
_SETTLED = f"""
    SELECT seq, key, {KIND}, status,
           settled_at AS at, result, error, decision
    FROM ripstop_steps WHERE run_id = :id AND seq > :after AND seq <= :last ORDER BY seq"""


@query
def read_head(tx: Transaction, id: str) -> RunRow | None:
    """It has its `inputs` only if the run has yet to start, which saves its first advance a trip.

    It has `advancer_until` only if that lease still holds.
    """
    return tx.first(RunRow, _HEAD, id=id)


@query
def read_inputs(tx: Transaction, id: str) -> str:
    if (run := tx.first(RunRow, f"SELECT {_INPUTS} AS inputs FROM ripstop_runs WHERE id = :id", id=id)) is None:
        raise NotFound(f"Run {id} has just been pruned.")
    return run.inputs


@query
def read_history(tx: Transaction, head: RunRow, issued: int, fed: int) -> tuple[list[Issued], list[Settlement]]:
    """The steps after position `issued` and the settlements after seq `fed`. The counters in `head` bound both."""
    asked = tx.all(Issued, _ISSUED, id=head.id, after=issued, last=head.issued) if head.issued > issued else []
    fed = max(fed, head.start_seq)
    settled = tx.all(Settlement, _SETTLED, id=head.id, after=fed, last=head.settled) if head.settled > fed else []
    if drew := [place for place, row in enumerate(asked, start=issued + 1) if has_drawn(row.digest)]:
        inputs = {row.key: row.input for row in tx.all(StepRow, _GIVEN, id=head.id, first=drew[0], last=drew[-1])}
        asked = [row._replace(input=inputs.get(row.key)) if has_drawn(row.digest) else row for row in asked]
    return asked, settled


@query
def read_input(tx: Transaction, id: str, key: str) -> str | None:
    row = tx.first(StepRow, "SELECT input FROM ripstop_steps WHERE run_id = :id AND key = :key", id=id, key=key)
    return row.input if row else None
