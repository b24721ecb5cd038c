"""After a rejection or an unsure failure, a later call is held for a person, whatever its rule's `when` says."""

from dataclasses import asdict, replace
from typing import NamedTuple

from ripstop.journal.db.dialect import Clause, any_of
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import runs
from ripstop.journal.lifecycle.tallies import Tally
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Command, Request, error_line
from ripstop.kernel.states import StepStatus, Superseded

_LONGEST = 300  # characters of the earlier call's arguments, and of what was said about it
_STOPPED = "(status = 'rejected' OR status = 'failed' AND unsure)"
_LAST_STOPPED = f"""
    SELECT run_id, key, name, role, status, input, decision, tally, error FROM ripstop_steps
    WHERE run_id IN ({runs.lineage(":run")}) AND name = :name AND {_STOPPED}
      AND (status = 'rejected' OR coalesce(superseded, '') <> '{Superseded.TAKEN_UP}')
    ORDER BY settled_at DESC, position DESC LIMIT 1"""
# A step that settled while the statement waited for the run's lock cannot be seen, and may be such a call.
_FOLLOWS_ONE = f"""
    forked_from IS NOT NULL OR new.settled <> (SELECT settled FROM ripstop_runs WHERE id = run)
    OR (SELECT 1 FROM ripstop_steps WHERE run_id = run AND name = value AND {_STOPPED} LIMIT 1) IS NOT NULL"""
# An advance is left out if a step with one of its `names` may have to be held.
NONE_STOPPED = Clause({"names": "text[]"}, f"SELECT * FROM (<rows>) AS new WHERE NOT {any_of('names', _FOLLOWS_ONE)}")


class Earlier(NamedTuple):
    """What a key remembers of such a call. `brief` has neither its arguments nor what was said about it.

    A rejection from format 1 has only that.
    """

    brief: str
    full: str | None = None
    role: str | None = None
    run: str = ""
    step: str = ""

    def told(self, in_full: bool) -> str:
        return self.full if in_full and self.full else self.brief


def recalled(stored: str | None) -> Earlier | None:
    return Earlier(**codec.loads(stored)) if stored else None


def names_to_check(commands: list[Command]) -> list[str]:
    return sorted({command.name for command in commands if _is_guarded(command)})


def _is_guarded(command: Command) -> bool:
    """It has an approval rule and no key. A key carries its own earlier call."""
    return command.standby is not None and command.business_key is None


def applied(tx: Transaction, run: str, commands: list[Command], but: set[str]) -> list[Command]:
    """With those held that follow such a call in their run or its source, `but` for the commands with these keys."""
    stopped = {name: tx.first(StepRow, _LAST_STOPPED, run=run, name=name) for name in names_to_check(commands)}
    return [
        _held(it, earlier) if _is_guarded(it) and it.key not in but and (earlier := stopped[it.name]) else it
        for it in commands
    ]


def _held(command: Command, earlier: StepRow) -> Command:
    assert command.standby
    return replace(command, request=_insisting(command.standby, command.request, describe(earlier).told(in_full=True)))


def request_after(step: StepRow, earlier: Earlier) -> str | None:
    """What to ask about a keyed step, given its key's earlier call. None if it has no approval rule."""
    standby, request = (Request(**codec.loads(text)) if text else None for text in (step.standby, step.request))
    if (rule := standby or request) is None:
        return None
    # Steps of different roles may share a key, and one role's approvers do not read another's calls.
    return codec.dumps(asdict(_insisting(rule, request, earlier.told(in_full=earlier.role == rule.role))))


def _insisting(rule: Request, other: Request | None, earlier: str) -> Request:
    """The rule's own role decides, even if the call is also held for another reason with a weaker one."""
    reason = f"{other.reason} {earlier}" if other and other.reason else earlier
    return replace(rule, insist=True, reason=reason, question=other.question if other else None)


def describe(step: StepRow) -> Earlier:
    """A settled step that was rejected or may have taken effect, for whoever approves the next."""
    decision = codec.loads(step.decision) or {}
    asked = (Tally.of(step).arguments(step) if step.tally else codec.loads(step.input)) | (decision.get("edit") or {})
    arguments = _clipped(", ".join(f"{name}={codec.preview(value)}" for name, value in asked.items()))
    if step.status == StepStatus.REJECTED:
        fate, said = f"was rejected by {decision['by']}", decision.get("comment")
    else:
        fate, said = "may have taken effect", error_line(step.error)
    rest = f"in step {step.key} of run {step.run_id}, {fate}"
    full = f"An earlier call, {step.name}({arguments}) {rest}" + (f": {_clipped(said)}" if said else ".")
    return Earlier(f"An earlier call, {step.name} {rest}.", full, step.role, step.run_id, step.key)


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
