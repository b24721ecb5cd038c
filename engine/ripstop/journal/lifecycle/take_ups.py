"""After a retry, a new step takes up the superseded one that it stands for, so that no effect is made twice.

| The superseded step | The new one |
|---|---|
| Had its effect | Gets its outcome |
| May have had it | Is unsure, under the same idempotency key: a `once` call asks reconcile or a person first |
| Was approved, and did not have it | Keeps the approval |
| Is a child that did not succeed | Waits for the same child, which is retried |
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import business_keys, children, entries, moves, retries, steps
from ripstop.journal.lifecycle.moves import Move
from ripstop.journal.lifecycle.new_steps import NewStep
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec, decisions
from ripstop.kernel.records import Command, Kind
from ripstop.kernel.states import StepStatus, Superseded, Wait
from ripstop.kernel.values import fingerprints

_KEYS_A_STATEMENT = 10_000
_SET_ASIDE = f"""
    SELECT key, kind, name, cause, digest, status, policy, business_key, idempotency_key, child_id, role, decision,
           result, error, unsure, called_until, withdrawn, attempt
    FROM ripstop_steps
    WHERE run_id = :run AND key > :prefix AND key < :beyond AND superseded = '{Superseded.SET_ASIDE}' AND name IN :names
    ORDER BY position"""
_LATE = "SELECT step FROM ripstop_entries WHERE run_id = :run AND kind = 'late_result'"
_TAKE = f"UPDATE ripstop_steps SET superseded = '{Superseded.TAKEN_UP}' WHERE run_id = :run AND key IN :keys"


class TakeUp(NamedTuple):
    """A superseded step. The new one `is_same` if it has the same arguments, and not just the same place."""

    step: StepRow
    is_same: bool

    @property
    def gives_outcome(self) -> bool:
        """A business key gives its own. An idempotent call whose result was unusable can be made again."""
        step, repeatable = self.step, steps.policy_of(self.step.policy).effect == "idempotent"
        happened = step.status == StepStatus.SUCCEEDED or (business_keys.happened(step) and not repeatable)
        return happened and step.business_key is None


def find(tx: Transaction, run: str, commands: list[Command]) -> dict[str, TakeUp]:
    """By the commands' keys. Keys are numbered anew after the failure, so the arguments count before the place."""
    if not (wanting := [each for each in commands if _may_take_up(each)]):
        return {}
    bounds = {"prefix": retries.PREFIX, "beyond": retries.PREFIX + "\U0010ffff"}
    rows = tx.all(StepRow, _SET_ASIDE, run=run, names=sorted({each.name for each in wanting}), **bounds)
    late = set(tx.column(str, _LATE, run=run) if rows else ())
    by_digest, by_place, found, taken = defaultdict(list), {}, {}, set()
    for step in rows:
        step.unsure = step.unsure or step.key in late
        by_place[step.key.partition("/")[2], step.cause] = step
        for part in step.digest.split(" "):
            by_digest[step.kind, step.name, part].append(step)

    def candidates(command: Command) -> Iterator[StepRow]:
        yield from filter(None, [by_place.get((command.key, command.cause))])
        for part in command.digest.split(" "):
            yield from by_digest.get((command.kind, command.name, part), ())

    for command in wanting:
        alike = (it for it in candidates(command) if it.key not in taken and it.kind == command.kind)
        if same := next((it for it in alike if fingerprints.same(it.digest, command.digest)), None):
            found[command.key] = TakeUp(same, is_same=True)
            taken.add(same.key)
    for command in wanting:
        placed = by_place.get((command.key, command.cause))
        is_free = placed and placed.key not in taken and command.key not in found
        if placed and is_free and placed.kind == command.kind and placed.status != StepStatus.SUCCEEDED:
            found[command.key] = TakeUp(placed, is_same=False)
    return found


def unsure(found: dict[str, TakeUp]) -> set[str]:
    """The keys of those that go in doubt, which is the question that a hold after an unsure call would ask."""
    return {key for key, earlier in found.items() if earlier.step.unsure}


def _may_take_up(command: Command) -> bool:
    if command.policy is None:
        return command.kind in (Kind.CHILD, Kind.RELEASE)
    return command.policy.effect != "read" and not command.policy.internal


def adapt(command: Command, earlier: TakeUp) -> Command:
    """The command without what the earlier step has been through already."""
    if earlier.gives_outcome:
        return replace(command, request=None, standby=None, business_key=None, seat_lane=None, rate_lane=None)
    return replace(command, request=None) if _keeps_approval(command, earlier) else command


def _keeps_approval(command: Command, earlier: TakeUp) -> bool:
    """It holds for the very same call, unless the rule now wants another role or more people."""
    decision, request = codec.loads(earlier.step.decision), command.request
    if not (earlier.is_same and decision and decision.get("decision") == "approve"):
        return False
    if request is None:
        return True
    has_enough = request.approvers is not None and request.approvers <= len(decisions.approved_by(decision))
    return has_enough and request.role in (None, earlier.step.role)


def prepare(new: NewStep, earlier: TakeUp) -> NewStep:
    """Give a step, made from the adapted command, what it inherits."""
    row, command, step = new.row, new.command, earlier.step
    row.child_id = step.child_id or row.child_id
    if earlier.gives_outcome:  # `follow_up` settles it, as a key's outcome would
        row.status, row.waits_for = StepStatus.WAITING, Wait.KEY
        return new._replace(due_in=None)
    if step.called_until is not None:  # a worker that was taken for dead may yet report under an earlier number
        row.attempt = step.attempt
    # A business key carries the doubt itself, and knows whether it has been ended since.
    is_keyed = step.business_key is not None and step.business_key == command.business_key
    if not is_keyed and (step.unsure or step.called_until is not None or business_keys.happened(step)):
        row.idempotency_key, row.called_until = step.idempotency_key, step.called_until
        row.unsure = bool(step.unsure or business_keys.happened(step))
    if command.request is None and _keeps_approval(command, earlier):
        row.decision, row.role = step.decision, step.role
    return new


def follow_up(tx: Transaction, run: RunRow, taking: list[tuple[StepRow, TakeUp]]) -> list[Move]:
    """Call it once the new steps are stored."""
    keys, made, reused = [earlier.step.key for _, earlier in taking], [], []
    for first in range(0, len(keys), _KEYS_A_STATEMENT):
        tx.run(_TAKE, run=run.id, keys=keys[first : first + _KEYS_A_STATEMENT])
    for step, earlier in taking:
        if earlier.gives_outcome:
            outcome = moves.Changes(
                result=earlier.step.result, error=earlier.step.error, decision=earlier.step.decision
            )
            made.append(moves.to(step, StepStatus(earlier.step.status), **outcome))
            reused.append(entries.entry(run.id, step.key, "reused", run=run.id, step=earlier.step.key, conflict=False))
        elif earlier.step.child_id is not None:
            retries.carry_on_child(tx, step, earlier.step, None if earlier.is_same else step.input)
            children.wake_step(tx, run, run.id, step.key)  # the child may have ended by now
    entries.append_all(tx, reused)
    return made
