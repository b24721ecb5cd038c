"""After a retry, a new step takes up the superseded one that it stands for, so that no effect is made twice.

| The superseded step | The new one |
|---|---|
| Had its effect | Gets its outcome |
| May have had it | Is unsure, under the same idempotency key: a `once` call asks reconcile or a person first |
| Had it with no usable result, or may have had it as another call | Is unsure, and only a person can say |
| Was approved, and did not have it | Keeps the approval |
| Is a child that did not succeed | Waits for the same child, which is retried |
| Is such a child, and cannot go on as the new one | Fails, so that the next retry asks before it starts a child |
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import business_keys, children, entries, moves, repeats, retries, steps
from ripstop.journal.lifecycle.moves import Move
from ripstop.journal.lifecycle.new_steps import NewStep
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec, decisions
from ripstop.kernel.records import Command, Kind, error_text
from ripstop.kernel.states import StepStatus, Superseded, Wait
from ripstop.kernel.values import fingerprints

_KEYS_A_STATEMENT = 10_000
# Only a doubt outlasts a continue_as_new. A later generation's call is another one, though its arguments are the same.
_SET_ASIDE = f"""
    SELECT key, kind, name, cause, digest, status, policy, business_key, idempotency_key, child_id, role, decision,
           result, error, unsure, called_until, withdrawn, attempt, superseded
    FROM ripstop_steps
    WHERE run_id = :run AND key > :prefix AND key < :beyond AND superseded <> '{Superseded.TAKEN_UP}'
      AND (name IN :names OR status IN ('failed', 'cancelled') AND (unsure OR attempt > 0 OR child_id IS NOT NULL))
      AND (unsure OR position > (SELECT start_position FROM ripstop_runs WHERE id = :run))
    ORDER BY position"""
_LATE = "SELECT step FROM ripstop_entries WHERE run_id = :run AND kind = 'late_result'"
_TAKE = "UPDATE ripstop_steps SET superseded = :state WHERE run_id = :run AND key IN :keys"
_REFUSED = (
    "it may have done some of this child's work before the retry, under another name or with other inputs. "
    "To start a new child all the same, retry with repeat_effects."
)


class Match(Enum):
    """What a new step shares with a superseded one."""

    ARGUMENTS = auto()
    PLACE = auto()
    NAME = auto()  # so it may be another call altogether
    FORMER_INPUTS = auto()  # those of a child that has gone on with others
    ALL_BUT_NAME = auto()  # its arguments, so it may have been renamed
    CAUSE = auto()  # it was asked for at the same point, so it may have been renamed and changed


class TakeUp(NamedTuple):
    step: StepRow
    match: Match
    is_refused: bool = False  # a child cannot go in doubt

    @property
    def is_same(self) -> bool:
        return self.match == Match.ARGUMENTS

    @property
    def may_be_another(self) -> bool:
        return self.match in (Match.NAME, Match.ALL_BUT_NAME, Match.CAUSE)

    @property
    def gives_outcome(self) -> bool:
        """A business key gives its own."""
        return self.step.status == StepStatus.SUCCEEDED and self.step.business_key is None

    @property
    def needs_person(self) -> bool:
        """Reconcile could take one call's effect for another's, or miss one that is known to have happened."""
        if self.gives_outcome or self.step.kind == Kind.CHILD:
            return False
        return self.may_be_another or repeats.lacks_result(self.step)

    @property
    def leaves(self) -> Superseded:
        if self.match in (Match.FORMER_INPUTS, Match.CAUSE):
            return Superseded(self.step.superseded or "")
        if self.is_refused or self.match == Match.ALL_BUT_NAME:
            return Superseded.QUESTIONED
        keeps_doubt = not self.is_same and (self.step.child_id is not None or _may_have_happened(self.step))
        return Superseded.STOOD_IN_FOR if keeps_doubt else Superseded.TAKEN_UP


def find(tx: Transaction, run: str, commands: list[Command]) -> dict[str, TakeUp]:
    """By the commands' keys. Keys are numbered anew after the failure, so the arguments count before the place."""
    if not (wanting := [each for each in commands if _may_take_up(each)]):
        return {}
    bounds = {"prefix": retries.PREFIX, "beyond": retries.PREFIX + "\U0010ffff"}
    rows = tx.all(StepRow, _SET_ASIDE, run=run, names=sorted({each.name for each in wanting}), **bounds)
    late = set(tx.column(str, _LATE, run=run) if rows else ())
    for step in rows:
        step.unsure = step.unsure or step.key in late or repeats.was_never_doubted(step)
    # Of identical calls, those that did something go first, in case the code now makes fewer.
    rows.sort(key=lambda step: not _may_have_happened(step))
    index = defaultdict[tuple[object, ...], list[StepRow]](list)
    for step in rows:
        for entry in _entries_of(step):
            index[entry].append(step)

    def candidates(match: Match, command: Command) -> Iterable[StepRow]:
        if match == Match.PLACE:
            return index[match, command.kind, command.key, command.cause]
        if match == Match.NAME:
            return index[match, command.kind, command.name]
        if match == Match.CAUSE:
            return index[match, command.kind, command.cause]
        name = None if match == Match.ALL_BUT_NAME else command.name
        alike = (it for part in command.digest.split(" ") for it in index[match, command.kind, name, part])
        return (it for it in alike if it.key not in taken and fingerprints.same(it.digest, command.digest))

    @cache
    def leaves_nothing(child: str | None) -> bool:
        return child is not None and retries.has_nothing_to_keep(tx, child)

    found: dict[str, TakeUp] = {}
    taken: set[str] = set()
    for match in Match:
        for command in [each for each in wanting if each.key not in found]:
            free = (it for it in candidates(match, command) if it.key not in taken)
            if earlier := next(
                (it for it in free if match == Match.ARGUMENTS or not leaves_nothing(it.child_id)), None
            ):
                found[command.key] = _take_up(tx, command, earlier, match)
                taken.add(earlier.key)
    return found


def _entries_of(step: StepRow) -> Iterator[tuple[object, ...]]:
    """All by which a new step can find it."""
    parts, is_child = step.digest.split(" "), step.kind == Kind.CHILD
    was_stood_in_for, was_questioned = (
        step.superseded == it for it in (Superseded.STOOD_IN_FOR, Superseded.QUESTIONED)
    )
    match = Match.FORMER_INPUTS if is_child and was_stood_in_for else Match.ARGUMENTS
    yield from ((match, step.kind, step.name, part) for part in parts)
    if step.status == StepStatus.SUCCEEDED or was_stood_in_for or (is_child and was_questioned):
        return
    yield Match.PLACE, step.kind, step.key.partition("/")[2], step.cause
    if _must_be_taken_up(step):
        yield Match.NAME, step.kind, step.name
        if not (was_questioned or steps.policy_of(step.policy).internal):
            yield Match.CAUSE, step.kind, step.cause
            yield from ((Match.ALL_BUT_NAME, step.kind, None, part) for part in parts)


def _take_up(tx: Transaction, command: Command, step: StepRow, match: Match) -> TakeUp:
    if step.child_id is not None and match != Match.ARGUMENTS:
        goes_on = match in (Match.PLACE, Match.NAME) and retries.takes_other_inputs(tx, step)
        return TakeUp(step, match, is_refused=not goes_on)
    # The place does not tell a mended call from another that was put before it.
    is_open = match == Match.PLACE and _may_have_happened(step) and not _is_keyed(step, command)
    return TakeUp(step, Match.NAME if is_open else match)


def _is_keyed(step: StepRow, command: Command) -> bool:
    """A business key carries the doubt itself, and knows whether it has been ended since."""
    is_same = step.business_key is not None and step.business_key == command.business_key
    return is_same and not repeats.was_never_doubted(step)


def _may_have_happened(step: StepRow) -> bool:
    return step.kind != Kind.CHILD and (step.unsure or business_keys.happened(step))


def _must_be_taken_up(step: StepRow) -> bool:
    """A retry does not warn of these, so a call that the newest code has both changed and moved must not pass them."""
    is_owed = step.superseded in (Superseded.OWED, Superseded.QUESTIONED)
    if step.kind == Kind.CHILD:
        return is_owed and step.child_id is not None
    is_once = steps.policy_of(step.policy).effect == "once"
    return _may_have_happened(step) and step.business_key is None and (is_owed or is_once)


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
    if earlier.needs_person and command.policy:
        command = replace(command, policy=replace(command.policy, effect="once", reconciles=None))
    return replace(command, request=None) if _keeps_approval(command, earlier) else command


def _keeps_approval(command: Command, earlier: TakeUp) -> bool:
    """It holds for the very same call, once, unless the rule now wants more, or an earlier call holds this one back."""
    decision, request = codec.loads(earlier.step.decision), command.request
    if not (earlier.is_same and decision and decision.get("decision") == "approve"):
        return False
    if earlier.step.status == StepStatus.SUCCEEDED or (request and request.insist):
        return False
    if request is None:
        return True
    has_enough = request.approvers is not None and request.approvers <= len(decisions.approved_by(decision))
    return has_enough and request.role in (None, earlier.step.role)


def prepare(new: NewStep, earlier: TakeUp) -> NewStep:
    """Give a step, made from the adapted command, what it inherits."""
    row, command, step = new.row, new.command, earlier.step
    row.child_id = None if earlier.is_refused else step.child_id or row.child_id
    if earlier.gives_outcome or earlier.is_refused:  # `follow_up` settles it, as a key's outcome would
        row.status, row.waits_for = StepStatus.WAITING, Wait.KEY
        return new._replace(due_in=None)
    if earlier.may_be_another:  # the other call's idempotency key could have the receiver drop this one
        row.unsure = earlier.needs_person
        return new
    if step.called_until is not None:  # a worker that was taken for dead may yet report under an earlier number
        row.attempt = step.attempt
    if not _is_keyed(step, command) and (step.unsure or step.called_until is not None or business_keys.happened(step)):
        row.idempotency_key, row.called_until = step.idempotency_key, step.called_until
        row.unsure = bool(step.unsure or business_keys.happened(step))
    if command.request is None and _keeps_approval(command, earlier):
        row.decision, row.role = step.decision, step.role
    return new


def follow_up(tx: Transaction, run: RunRow, taking: list[tuple[StepRow, TakeUp]]) -> list[Move]:
    """Call it once the new steps are stored."""
    made, reused = [], []
    for state in (Superseded.TAKEN_UP, Superseded.STOOD_IN_FOR, Superseded.QUESTIONED):
        keys = [earlier.step.key for _, earlier in taking if earlier.leaves == state]
        for first in range(0, len(keys), _KEYS_A_STATEMENT):
            tx.run(_TAKE, run=run.id, state=state.value, keys=keys[first : first + _KEYS_A_STATEMENT])
    for step, earlier in taking:
        if earlier.gives_outcome:
            outcome = moves.Changes(result=earlier.step.result, decision=earlier.step.decision)
            made.append(moves.to(step, StepStatus.SUCCEEDED, **outcome))
            reused.append(entries.entry(run.id, step.key, "reused", run=run.id, step=earlier.step.key, conflict=False))
        elif earlier.is_refused:
            details = {"run": earlier.step.child_id, "status": "cannot go on", "error": _REFUSED}
            made.append(moves.to(step, StepStatus.FAILED, error=error_text("ChildFailed", _REFUSED, **details)))
        elif earlier.step.child_id is not None:
            retries.carry_on_child(tx, step, earlier.step, None if earlier.is_same else step.input)
            children.wake_step(tx, run, run.id, step.key)  # the child may have ended by now
    entries.append_all(tx, reused)
    return made
