"""What stands between a new step and `ready`: its business key, and then its approval."""

from functools import cache, partial
from typing import Any, Unpack

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import business_keys, earlier_calls, entries, lanes, moves, reminders, reviews, steps
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.lifecycle.tallies import Tally
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind
from ripstop.kernel.states import StepStatus, Wait

IN_ADVANCE = "Approved in advance, for the whole run."  # the comment of a decision that nobody was asked for


def admit_all(tx: Transaction, waiting: list[StepRow]) -> list[Move]:
    """The moves of steps that wait for their keys, or are newly held. Any number take the same few statements."""
    keyed = [step for step in waiting if step.waits_for == Wait.KEY]
    lanes.lock(tx, [step.seat_lane for step in waiting])  # a move may need its lane, which is locked before any key
    admission = _Admission(tx)
    made = [admission.with_key(*each) for each in zip(keyed, business_keys.acquire_all(tx, keyed), strict=True)]
    made += [admission.newly_held(step) for step in waiting if step.status == StepStatus.HELD]
    entries.append_all(tx, admission.entries)
    return [move for move in made if move]


class _Admission:
    def __init__(self, tx: Transaction) -> None:
        self.tx, self.advance_approvals = tx, cache(partial(entries.advance_approvals, tx))
        self.entries: list[dict[str, Any]] = []

    def with_key(self, step: StepRow, key: business_keys.Acquisition) -> Move | None:
        """Let a step go on if its key is free, give it the key's outcome if there is one, or else let it wait."""
        tx, run = self.tx, self.tx.runs[step.run_id]
        if isinstance(key, business_keys.Taken):
            return None if step.due_at is None else moves.stay(step, None)  # it is woken when the key is released
        if isinstance(key, business_keys.Answered):
            reused = entries.entry(run.id, step.key, "reused", run=key.run, step=key.step, conflict=key.conflict)
            self.entries.append(reused)
            status = StepStatus.FAILED if key.error else StepStatus.SUCCEEDED
            return moves.to(step, status, result=key.result, error=key.error, decision=key.decision)
        changes = Changes(idempotency_key=key.idempotency_key, unsure=bool(key.unsure or step.unsure))
        if key.earlier and (after := earlier_calls.request_after(step, key.earlier)):
            changes["request"] = step.request = after
        if (request := codec.loads(step.request)) is None:
            return moves.go_on(tx, step, **changes)
        changes["approval_id"] = step.approval_id = step.approval_id or steps.approval_id(run.seed, step.key)
        changes["role"] = step.role = request["role"]
        if step.decision is not None:  # it was approved before a retry, and the key's earlier call outweighs that
            changes["decision"] = step.decision = None
        return self.approved_in_advance(step, **changes) or reminders.begin(tx, step, request, **changes)

    def newly_held(self, step: StepRow) -> Move | None:
        """Its row has its expiry already."""
        approved, request = self.approved_in_advance(step), codec.loads(step.request)
        if approved is None and reminders.are_wanted(request):
            return reminders.begin(self.tx, step, request)
        return approved

    def approved_in_advance(self, step: StepRow, **changes: Unpack[Changes]) -> Move | None:
        """Let a tool call go on if somebody approved such calls when the run was started. Nobody is then notified."""
        if (
            step.kind != Kind.TOOL
            or codec.loads(step.request).get("insist")
            or (tally := Tally.of(step)).approvers != 1
        ):
            return None
        role, run = step.role, step.run_id
        approvers = [by for by, roles in self.advance_approvals(run) if role is None or roles is None or role in roles]
        if not approvers:
            return None
        made = {"decision": "approve", "by": approvers[0], "comment": IN_ADVANCE, "at": self.tx.now}
        seen = {"name": step.name, "arguments": codec.loads(step.input), "role": role}
        self.entries.append(entries.entry(run, step.key, "decision", approval=step.approval_id, seen=seen, **made))
        tally.approvals.append(made)
        return reviews.let_go(self.tx, step, tally, **changes | Changes(expires_at=None))
