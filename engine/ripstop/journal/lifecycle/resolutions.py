"""A person's word on what became of a step in doubt."""

from dataclasses import dataclass
from typing import Any, Literal

from ripstop.base.typed.schemas import NEEDS_REVIEW
from ripstop.errors import Conflict, InvalidValue
from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.journal.lifecycle import entries, moves, reviews, runs, steps, unknown_outcomes
from ripstop.journal.lifecycle.approvals import Fit
from ripstop.journal.lifecycle.moves import Changes
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import same_person
from ripstop.kernel.records import error_text, stored_traceback, with_traceback
from ripstop.kernel.shapes import Packed
from ripstop.kernel.states import StepStatus

Resolution = Literal["happened", "retry", "fail"]

_EARLIER = "SELECT data FROM ripstop_entries WHERE run_id = :run AND step = :step AND kind = 'resolution' ORDER BY id"
_WORDS = {"happened": "it happened", "retry": "it should run again", "fail": "it did not happen"}


@dataclass(frozen=True)
class Word:
    resolution: Resolution
    result: Packed
    by: str
    comment: str | None


def resolve(journal: Journal, id: str, key: str, word: Word, fit: Fit, attempt: int | None = None) -> None:
    """The word is about one `attempt`: by default, the one now in doubt.

    Repeated after a lost reply, or by a second person, a "retry" must not answer for the attempt that it began.
    """
    _resolve(journal, id, key, _attempt_in_doubt(journal, id, key) if attempt is None else attempt, word, fit)


@transaction
def _attempt_in_doubt(tx: Transaction, id: str, key: str) -> int:
    step = steps.lock(tx, runs.lock(tx, id), key)
    if not steps.is_unknown(step):
        raise Conflict(f"Step {key} of run {id} is {step.status}, not in doubt, so there is nothing to resolve.")
    return step.attempt


@transaction
def _resolve(tx: Transaction, id: str, key: str, attempt: int, word: Word, fit: Fit) -> None:
    run = runs.lock(tx, id)
    step = steps.lock(tx, run, key)
    sent = codec.digest(codec.dumps(word.result.plain))
    if not steps.is_unknown(step) or step.attempt != attempt:
        _refuse_unless_repeated(tx, step, attempt, word, sent)
        return
    is_running = unknown_outcomes.call_is_running(step, tx.now)
    if word.resolution != "happened" and is_running:
        raise Conflict(
            f"Step {key} of run {id} is still running on worker {entries.worker_of(step.holder)}, and may yet take "
            "effect. Wait for the call to end, or stop that worker. Then check with the receiver again."
        )
    schema = codec.loads(step.error)["details"].get("result_schema", {})
    result = _fitting(step, word.result, schema, fit) if word.resolution == "happened" else None
    said = {"attempt": attempt, "resolution": word.resolution, "by": word.by}
    entries.append(tx, id, key, "resolution", **said, result=result, comment=word.comment, sent=sent)
    made = (codec.loads(step.decision) or {}) | {"resolved": word.resolution, "resolved_by": word.by}
    decision = codec.dumps_typed(made, codec.types_of(step.decision))
    if word.resolution == "happened":
        outcome = Changes(result=codec.dumps_typed(result, word.result.types), decision=decision)
        needs_review = schema.get(NEEDS_REVIEW) or run.format == 1  # format 1 did not say
        if needs_review and run.ended_at is None and not is_running:
            move = reviews.ask_for(tx, step, **outcome)
        else:
            move = moves.to(step, StepStatus.SUCCEEDED, **outcome)
    elif word.resolution == "fail":
        found = f"{word.by} found that it did not happen" + (f": {word.comment}" if word.comment else "")
        error = with_traceback(error_text("NotDone", found), stored_traceback(unknown_outcomes.first_error(step)))
        move = moves.to(step, StepStatus.FAILED, error=error, decision=decision, unsure=False, called_until=tx.now)
    else:
        afresh = Changes(decision=decision) if step.withdrawn else Changes(crashes=0, inquiry_crashes=0)
        move = unknown_outcomes.not_done(tx, step, **afresh | Changes(called_until=tx.now))
    moves.apply(tx, [move])


def _fitting(step: StepRow, given: Packed, schema: dict[str, Any], fit: Fit) -> Any:
    try:
        return fit(given.plain, schema, f"The result of {step.name}", given.types)
    except InvalidValue:
        if given.plain is not None:
            raise
        raise InvalidValue(
            f"{step.name} returns a result, which the workflow goes on with. Give what the call would have returned."
        ) from None


def _refuse_unless_repeated(tx: Transaction, step: StepRow, attempt: int, word: Word, sent: str) -> None:
    about = f"Attempt {attempt} at step {step.key} of run {step.run_id}"
    earlier = [codec.loads(data) for data in tx.column(str, _EARLIER, run=step.run_id, step=step.key)]
    if (first := next((each for each in reversed(earlier) if each["attempt"] == attempt), None)) is None:
        raise Conflict(f"{about} is no longer in doubt. See: ripstop show {step.run_id}")
    same_result = first.get("sent") == sent or first["result"] == word.result.plain
    same_word = first["resolution"] == word.resolution and same_person(first["by"], word.by)
    if not (same_word and same_result and word.comment in (None, first["comment"])):
        result = "" if first["result"] is None else f", with the result {codec.preview(first['result'])}"
        raise Conflict(
            f"{about} is no longer in doubt: {first['by']} said that {_WORDS[first['resolution']]}{result}. "
            f"What you sent was not stored. See: ripstop show {step.run_id}"
        )
