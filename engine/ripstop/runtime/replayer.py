"""Brings a run's execution up to date with the journal. It only reads."""

from ripstop.journal import advances
from ripstop.journal.records import Position
from ripstop.journal.transactions import Journal, Row
from ripstop.kernel.context import Context
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import FORMAT, Start
from ripstop.kernel.replay import Mismatch
from ripstop.kernel.workflows import Registry
from ripstop.runtime.cache import Warm


def begin(journal: Journal, registry: Registry, head: Row) -> Warm | None:
    """A new execution of the run, or None if this code lacks its workflow."""
    if head.format > FORMAT or (workflow := registry.find(head.workflow, head.version)) is None:
        return None
    row = advances.read_start(journal, head.id)
    start = Start(
        run=head.id,
        entropy=row.entropy,
        inputs=row.inputs,
        at=row.began_at,
        max_payload=journal.settings.max_payload,
        tenant=head.tenant,
        depth=row.depth,
        generation=row.generation,
        seq=head.start_seq,
    )
    position = Position(head.id, head.seed, workflow.version, head.queue, issued=head.start_position)
    return Warm(Execution(workflow, start, Context), position)


def catch_up(journal: Journal, warm: Warm, head: Row) -> None:
    """Feed the execution all that `head` accounts for. Raises Mismatch."""
    position = warm.position
    issued, settlements = advances.read_history(journal, head, position.issued, warm.execution.fed)
    position.status, position.applied, position.issued = head.status, head.applied, head.issued
    warm.execution.feed(head.applied, issued, settlements)


def explain(journal: Journal, run: str, mismatch: Mismatch) -> str:
    return mismatch.explain(run, advances.read_input(journal, run, mismatch.key))
