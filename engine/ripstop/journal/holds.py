"""After a rejection or an unsure failure, a later call is held for a person, whatever its rule's `when` says."""

from dataclasses import replace
from typing import Any

from ripstop.journal.transactions import Row, Transaction
from ripstop.kernel import codec
from ripstop.kernel.records import Command, StepStatus, error_line

_LONGEST = 300  # characters of the earlier call's arguments, and of what was said about it
_LAST_STOPPED = """
    SELECT run_id, key, name, status, input, decision, error FROM ripstop_steps
    WHERE run_id = :run AND name = :name AND (status = 'rejected' OR status = 'failed' AND unsure)
    ORDER BY position DESC LIMIT 1"""


def applied(tx: Transaction, run: str, commands: list[Command]) -> list[Command]:
    """With those held that have no key and follow such a call in their run. A key carries its own earlier call."""
    guarded = [command.standby is not None and command.business_key is None for command in commands]
    names = {command.name for command, is_guarded in zip(commands, guarded, strict=True) if is_guarded}
    stopped = {name: tx.first(_LAST_STOPPED, run=run, name=name) for name in sorted(names)}
    return [
        _held(command, earlier) if is_guarded and (earlier := stopped[command.name]) else command
        for command, is_guarded in zip(commands, guarded, strict=True)
    ]


def _held(command: Command, earlier: Row) -> Command:
    request = command.request or command.standby
    assert request
    return replace(command, request=replace(request, **_insisting(request.reason, describe(earlier))))


def request_after(step: Row, earlier: str) -> str | None:
    """What to ask about a keyed step, given its key's earlier call. None if it has no approval rule."""
    if (request := codec.loads(step.request or step.standby)) is None:
        return None
    return codec.dumps(request | _insisting(request.get("reason"), earlier))


def _insisting(reason: str | None, earlier: str) -> dict[str, Any]:
    return {"insist": True, "reason": f"{reason} {earlier}" if reason else earlier}


def describe(step: Row) -> str:
    """A settled step that was rejected or may have taken effect, for whoever approves the next."""
    decision = codec.loads(step.decision) or {}
    asked = codec.loads(step.input) | (decision.get("edit") or {})
    arguments = _clipped(", ".join(f"{name}={codec.preview(value)}" for name, value in asked.items()))
    call = f"An earlier call, {step.name}({arguments}) in step {step.key} of run {step.run_id},"
    if step.status == StepStatus.REJECTED:
        fate, said = f"was rejected by {decision['by']}", decision.get("comment")
    else:
        fate, said = "may have taken effect", error_line(step.error)
    return f"{call} {fate}: {_clipped(said)}" if said else f"{call} {fate}."


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
