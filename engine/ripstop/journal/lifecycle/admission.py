"""What stands between a new step and `ready`: its business key, and then its approval."""

from typing import Unpack

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import business_keys, earlier_calls, entries, limits, moves, steps
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.states import StepStatus


def admit(tx: Transaction, step: StepRow) -> Move:
    """Let a step go on if its key is free, give it the key's outcome if there is one, or else let it wait."""
    run = tx.runs[step.run_id]
    limits.lock(tx, [step.seat_lane])  # the move may need the lane, which is locked before any key
    key = business_keys.acquire(tx, run, step)
    if isinstance(key, business_keys.Taken):
        return moves.stay(step, None)  # it is woken when the key is released
    if isinstance(key, business_keys.Answered):
        entries.append(tx, run.id, step.key, "reused", run=key.run, step=key.step, conflict=key.conflict)
        status = StepStatus.FAILED if key.error else StepStatus.SUCCEEDED
        return moves.to(step, status, result=key.result, error=key.error, decision=key.decision)
    changes = Changes(idempotency_key=key.idempotency_key, unsure=bool(key.unsure or step.unsure))
    if key.earlier and (after := earlier_calls.request_after(step, key.earlier)):
        changes["request"] = step.request = after
    if (request := codec.loads(step.request)) is None:
        return moves.go_on(tx, step, **changes)
    changes["approval_id"] = step.approval_id = step.approval_id or steps.approval_id(run.seed, step.key)
    changes["role"] = step.role = request["role"]
    if approved := approved_in_advance(tx, step, **changes):
        return approved
    changes["expires_at"] = ends = None if request["expires"] is None else tx.now + request["expires"]
    return moves.to(step, StepStatus.HELD, ends, **changes)


def approved_in_advance(tx: Transaction, step: StepRow, **changes: Unpack[Changes]) -> Move | None:
    """Let a step go on if somebody approved such calls when the run was started. Nobody is then notified."""
    if codec.loads(step.request).get("insist") or not (by := entries.advance_approver(tx, step)):
        return None
    made = {"decision": "approve", "by": by, "comment": "Approved in advance, for the whole run.", "at": tx.now}
    seen = {"name": step.name, "arguments": codec.loads(step.input), "role": step.role}
    entries.append(tx, step.run_id, step.key, "decision", approval=step.approval_id, seen=seen, **made)
    changes["decision"], changes["expires_at"] = codec.dumps(made), None
    return moves.go_on(tx, step, **changes)
