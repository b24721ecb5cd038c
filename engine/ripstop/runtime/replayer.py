"""Brings a run's execution up to date with the journal. It only reads."""

import shlex

from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import runs
from ripstop.journal.reads import replay
from ripstop.journal.records import Position
from ripstop.journal.tables import RunRow
from ripstop.kernel.context import Context
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import FORMAT, Start
from ripstop.kernel.replay import DoesIO, Mismatch
from ripstop.kernel.workflows import Registry
from ripstop.redaction import redact
from ripstop.runtime import io_guard
from ripstop.runtime.cache import Warm


def begin(journal: Journal, registry: Registry, head: RunRow) -> Warm | None:
    """A new execution of the run, or None if this code lacks its workflow."""
    if head.format > FORMAT or (workflow := registry.find(head.workflow, head.version)) is None:
        return None
    io_guard.install()
    start = Start(
        run=head.id,
        entropy=head.entropy,
        inputs=getattr(head, "inputs", None) or replay.read_inputs(journal, head.id),
        at=head.began_at,
        max_payload=journal.settings.max_payload,
        tenant=head.tenant,
        depth=head.depth,
        generation=head.generation,
        seq=head.start_seq,
        budgets=head.budgets,
        format=head.format,
        former_ids=runs.former_ids(head),
    )
    position = Position(head.id, head.seed, head.workflow, workflow.version, head.queue, head.depth > 0, head.format)
    position.issued, position.is_retried = head.start_position, head.retries > 0
    return Warm(Execution(workflow, start, Context), position, journal.settings.advance_timeout)


def catch_up(journal: Journal, warm: Warm, head: RunRow) -> None:
    """Feed the execution all that `head` accounts for. Raises Mismatch or Overrun."""
    position = warm.position
    issued, settlements = replay.read_history(journal, head, position.issued, warm.execution.fed)
    position.status, position.applied, position.issued = head.status, head.applied, head.issued
    warm.feed(head.applied, issued, settlements)


def difference(journal: Journal, run: str, mismatch: Mismatch) -> str:
    return redact(mismatch.describe(replay.read_input(journal, run, mismatch.key)))


def explain(journal: Journal, run: str, mismatch: Mismatch) -> str:
    if isinstance(mismatch, DoesIO):
        return (
            f"Run {run} is stuck: {redact(mismatch.difference)}. "
            f"Move this into a step, under `if ctx.patched(...)`, then: ripstop resume {shlex.quote(run)}"
        )
    return (
        f"Run {run} is stuck at step {mismatch.key}: {difference(journal, run, mismatch)}. "
        f"Deploy the earlier code or guard the change with ctx.patched(), then: ripstop resume {shlex.quote(run)}"
    )
