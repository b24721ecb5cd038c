"""Finds the open runs that some code would break, by replaying each. It only reads, and performs no step."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import audit
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import DEFAULTS, FORMAT, Issued, Settlement
from ripstop.kernel.replay import DoesIO, Mismatch
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import Signature
from ripstop.kernel.states import RunStatus, Stuck
from ripstop.kernel.values.fingerprints import has_drawn
from ripstop.kernel.workflows import Registry
from ripstop.redaction import redact
from ripstop.runtime import replayer, stuck_reasons
from ripstop.runtime.cache import Warm
from ripstop.runtime.watchdog import Overrun

_BATCH = 1000  # runs and steps that are read together


class Problem(NamedTuple):
    code: str
    step: str | None
    message: str


def check_open_runs(
    journal: Journal, registry: Registry, workflows: Sequence[str] = ()
) -> Iterator[tuple[RunRow, Problem | None]]:
    """Each open run's head, oldest first, with the first thing that would break it."""
    for heads in _batches(audit.open_runs(journal, workflows)):
        histories = audit.histories(journal, [head.id for head in heads])
        for head in heads:
            yield head, _check(journal, registry, head, histories.pop(head.id))


def _batches(heads: Iterable[RunRow]) -> Iterator[list[RunRow]]:
    """By their number of steps, so that long runs are not all in memory together."""
    batch: list[RunRow] = []
    size = 0
    for head in heads:
        batch.append(head)
        if (size := size + 1 + head.issued) >= _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _check(journal: Journal, registry: Registry, head: RunRow, steps: list[StepRow]) -> Problem | None:
    if (warm := replayer.begin(journal, registry, head)) is None:
        return _missing_workflow(registry, head)
    if head.stuck_for == Stuck.CRASHES:  # its replay might end this process too
        return None
    with closing(warm):
        execution, start = warm.execution, warm.execution.start
        is_kept = any(step.key.endswith(f"input/{DEFAULTS}#1") for step in steps)  # replay reads them from that note
        if not is_kept and (refusal := _refusal(execution.workflow.signature, start.inputs, start.format > 1)):
            return Problem("invalid_inputs", None, f"its inputs no longer validate. {refusal}")
        try:
            problem = _replay(warm, head, steps)
        except Mismatch as mismatch:
            problem = Problem("mismatch", mismatch.key, replayer.difference(journal, head.id, mismatch))
        except Overrun as place:
            problem = Problem("timeout", None, stuck_reasons.overrun(warm.timeout, str(place)))
        if deed := execution.loop.refused:
            problem = Problem("does_io", None, redact(DoesIO(deed).difference))
    unperformable = (_unperformable(registry, step) for step in steps if step.seq is None and step.handler)
    return problem or next(filter(None, unperformable), None)


def _missing_workflow(registry: Registry, head: RunRow) -> Problem:
    if head.format > FORMAT:
        return Problem("newer_format", None, "it was started by a newer release of ripstop")
    if versions := registry.workflows.get(head.workflow):
        has = ", ".join(map(str, sorted(versions)))
        return Problem("missing_version", None, f"it needs version {head.version}, and the code has only {has}")
    return Problem("missing_workflow", None, f"the code has no workflow or agent called {head.workflow}")


def _replay(warm: Warm, head: RunRow, steps: list[StepRow]) -> Problem | None:
    """Raises Mismatch or Overrun. Workers may have gone on since `head` was read, so its counters bound the steps."""
    issued = [
        Issued(step.key, step.kind, step.digest, step.input if has_drawn(step.digest) else None)
        for step in steps
        if head.start_position < (step.position or 0) <= head.issued
    ]
    settled = {step.seq: step for step in steps if step.seq and head.start_seq < step.seq <= head.settled}
    settlements = [
        Settlement(seq, step.key, step.kind, step.status, step.settled_at or 0, step.result, step.error, step.decision)
        for seq, step in sorted(settled.items())
    ]
    seen = max(head.applied - head.start_seq, 0)
    warm.feed(head.applied, issued, settlements[:seen])
    if problem := _leaves_early(warm.execution, head, steps):
        return problem
    # The old code has not met these yet, and might have failed by them too. Only a mismatch says anything.
    warm.feed(head.applied, (), settlements[seen:])
    return None


def _leaves_early(execution: Execution, head: RunRow, steps: list[StepRow]) -> Problem | None:
    """Whether the code raises, returns or gives up a step at the point where the run waits."""
    advance, ending = execution.pending(), execution.ending
    awaited = {step.key for step in steps if step.seq is None and not step.withdrawn}
    dropped = next((key for key in advance.withdrawals if key in awaited), None)
    error = codec.loads(ending.error) if ending and ending.status == RunStatus.FAILED else None
    if error and (advance.ending or dropped):
        where = "at its start" if head.applied < head.start_seq else "where the run waits"
        return Problem("raises", dropped, f"the code now raises {error['type']} {where} ({error['message']:.300})")
    if dropped or (advance.ending and head.applied >= head.start_seq):
        return Problem("mismatch", dropped, f"the code now {'ends' if ending else 'cancels it'} where the run waits")
    return None


def _unperformable(registry: Registry, step: StepRow) -> Problem | None:
    if (definition := registry.steps.get(step.handler or "")) is None:
        return Problem("missing_step", step.key, f"the code has no step called {step.handler}")
    if refusal := _refusal(definition.code.signature, step.input):
        return Problem("invalid_arguments", step.key, f"its stored arguments no longer validate. {refusal}")
    return None


def _refusal(signature: Signature, arguments: str, from_outside: bool = False) -> str | None:
    try:
        signature.unpack(Packed.of(arguments), from_outside=from_outside, rules="refuse")
    except Exception as error:  # validators are the user's code
        return redact(f"{str(error) or type(error).__name__:.500}")
    return None
