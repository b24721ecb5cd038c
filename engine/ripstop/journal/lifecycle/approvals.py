"""What people decide: approvals, answers, and the outcomes of steps in doubt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ripstop.errors import AlreadyDecided, Conflict, Expired, InvalidValue, NotFound
from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.journal.lifecycle import entries, moves, runs, steps, unknown_outcomes
from ripstop.journal.lifecycle.moves import Changes
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind, error_text
from ripstop.kernel.shapes import Packed
from ripstop.kernel.states import StepStatus

Verdict = Literal["approve", "reject", "answer"]
Resolution = Literal["happened", "retry", "fail"]
# From a JSON value, its JSON Schema, its name and its types, the form to store. It refuses what does not fit.
Fit = Callable[[Any, dict[str, Any], str, Any], Any]

_RESOLUTIONS = "SELECT data FROM ripstop_entries WHERE run_id = :run AND step = :step AND kind = 'resolution'"


@dataclass(frozen=True)
class HumanDecision:
    verdict: Verdict
    by: str
    comment: str | None = None
    edit: dict[str, Any] | None = None
    value: Any = None
    types: Any = None  # of the edit or the value, as `codec.with_types` takes them


@transaction
def decide(tx: Transaction, id: str, tenant: str | None, decision: HumanDecision, fit: Fit) -> None:
    """Store the first decision, and wake the run, as one. The same person may repeat the same decision."""
    found = tx.first(StepRow, "SELECT run_id, key FROM ripstop_steps WHERE approval_id = :id", id=id)
    run = runs.lock(tx, found.run_id) if found else None
    if found is None or run is None or tenant not in (None, run.tenant):
        raise NotFound(f"There is no approval {id!r}. List the open ones with: ripstop approvals")
    step = steps.lock(tx, run, found.key)
    if (first := codec.loads(step.decision)) and "decision" in first:
        if not _repeats(first, step, decision, fit):
            raise AlreadyDecided(id, first["decision"], first["by"])
        return
    if step.status == StepStatus.EXPIRED or (step.status == StepStatus.HELD and (step.expires_at or 1e99) <= tx.now):
        raise Expired(f"Approval {id} expired before this decision. Nothing was done.")
    if step.status != StepStatus.HELD:
        raise Conflict(f"Approval {id} is not open: its step is {step.status}.")

    made: dict[str, Any] = _checked(step, decision, fit) | {"comment": decision.comment, "at": tx.now}
    seen = {"name": step.name, "arguments": codec.loads(step.input), "role": step.role}
    entries.append(tx, run.id, step.key, "decision", approval=id, seen=seen, **made)
    if step.kind == Kind.BUDGET and decision.verdict != "reject":
        offered = {unit: seen["arguments"][unit] for unit in codec.loads(step.request)["schema"]["properties"]}
        result = codec.dumps(offered | made.get("edit", {}))
        move = moves.to(step, StepStatus.SUCCEEDED, decision=codec.dumps(made), result=result)
    elif decision.verdict == "approve":
        move = moves.go_on(tx, step, decision=codec.with_types(codec.dumps(made), decision.types), error=None)
    elif decision.verdict == "reject":
        move = moves.to(step, StepStatus.REJECTED, decision=codec.dumps(made))
    else:
        result = codec.with_types(codec.dumps(made["value"]), decision.types)
        move = moves.to(step, StepStatus.SUCCEEDED, decision=codec.dumps(made), result=result)
    moves.apply(tx, [move])


def _checked(step: StepRow, decision: HumanDecision, fit: Fit) -> dict[str, Any]:
    """The parts of a decision that make it the same as another."""
    made: dict[str, Any] = {"decision": decision.verdict, "by": decision.by}
    schema, is_question = codec.loads(step.request)["schema"], step.kind == Kind.QUESTION
    if decision.verdict == "answer" and step.kind == Kind.BUDGET:
        return made | {"edit": fit(_amounts(decision.value, list(schema["properties"])), schema, "The top-up", None)}
    if decision.verdict == "approve" and is_question:
        raise InvalidValue(f"{step.approval_id} is a question. Answer it or reject it.")
    if decision.verdict == "answer" and not is_question:
        raise InvalidValue(f"{step.approval_id} is an approval, not a question. Approve it or reject it.")
    if decision.verdict == "answer":
        made["value"] = fit(decision.value, schema, "The answer", decision.types)
    elif decision.edit:
        editable = schema["properties"] if schema else {}
        if forbidden := [name for name in decision.edit if name not in editable]:
            allowed = f"Only {', '.join(editable)} can be." if editable else "No argument of this step can be."
            raise InvalidValue(f"{forbidden[0]!r:.80} cannot be edited. {allowed}")
        made["edit"] = fit(decision.edit, schema | {"required": []}, "The edit", decision.types)
    return made


def _amounts(answer: Any, units: list[str]) -> Any:
    """A top-up of a budget with one limit may be a bare amount."""
    if isinstance(answer, dict) or (isinstance(answer, str) and answer.lstrip().startswith("{")):
        return answer
    if len(units) > 1:
        raise InvalidValue(f'This budget limits {" and ".join(units)}. Name the amounts, as in {{"{units[0]}": 100}}.')
    return {units[0]: answer.strip().removeprefix("$") if isinstance(answer, str) and units == ["usd"] else answer}


def _repeats(first: dict[str, Any], step: StepRow, decision: HumanDecision, fit: Fit) -> bool:
    try:
        again = _checked(step, decision, fit)
    except InvalidValue:
        return False
    return all(first.get(part) == again.get(part) for part in ("decision", "by", "edit", "value"))


def resolve(
    journal: Journal,
    id: str,
    key: str,
    resolution: Resolution,
    given: Packed,
    by: str,
    comment: str | None,
    fit: Fit,
    attempt: int | None = None,
) -> None:
    """Take a person's word for what became of a step in doubt.

    The word is about one `attempt`: by default, the one now in doubt. Repeated after a lost reply, or by a second
    person, a "retry" must not answer for the attempt that it began.
    """
    attempt = _attempt_in_doubt(journal, id, key) if attempt is None else attempt
    _resolve(journal, id, key, attempt, resolution, given, by, comment, fit)


@transaction
def _attempt_in_doubt(tx: Transaction, id: str, key: str) -> int:
    step = steps.lock(tx, runs.lock(tx, id), key)
    if not steps.is_unknown(step):
        raise Conflict(f"Step {key} of run {id} is {step.status}, not in doubt, so there is nothing to resolve.")
    return step.attempt


@transaction
def _resolve(
    tx: Transaction,
    id: str,
    key: str,
    attempt: int,
    resolution: Resolution,
    given: Packed,
    by: str,
    comment: str | None,
    fit: Fit,
) -> None:
    run = runs.lock(tx, id)
    step = steps.lock(tx, run, key)
    word = {"attempt": attempt, "resolution": resolution, "by": by}
    if not steps.is_unknown(step) or step.attempt != attempt:
        if any(word.items() <= codec.loads(data).items() for data in tx.column(str, _RESOLUTIONS, run=id, step=key)):
            return
        raise Conflict(f"Attempt {attempt} at step {key} of run {id} is no longer in doubt. See: ripstop show {id}")
    if resolution != "happened" and unknown_outcomes.call_is_running(step, tx.now):
        raise Conflict(
            f"Step {key} of run {id} is still running on worker {entries.worker_of(step.holder)}, and may yet take "
            "effect. Wait for the call to end, or stop that worker. Then check with the receiver again."
        )
    if (result := given.plain) is not None:
        schema = codec.loads(step.error)["details"].get("result_schema", {})
        result = fit(result, schema, f"The result of {step.name}", given.types)
    entries.append(tx, id, key, "resolution", **word, result=result, comment=comment)
    decision = codec.dumps((codec.loads(step.decision) or {}) | {"resolved": resolution, "resolved_by": by})
    if resolution == "happened":
        text = codec.with_types(codec.dumps(result), given.types)
        move = moves.to(step, StepStatus.SUCCEEDED, result=text, decision=decision)
    elif resolution == "fail":
        error = error_text("NotDone", f"{by} found that it did not happen" + (f": {comment}" if comment else ""))
        move = moves.to(step, StepStatus.FAILED, error=error, decision=decision, unsure=False, called_until=tx.now)
    else:
        afresh = Changes(decision=decision) if step.withdrawn else Changes(crashes=0, inquiry_crashes=0)
        move = unknown_outcomes.not_done(tx, step, **afresh | Changes(called_until=tx.now))
    moves.apply(tx, [move])
