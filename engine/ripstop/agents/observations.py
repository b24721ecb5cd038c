"""Tells a model what came of a tool call."""

import json
from typing import Any

from ripstop.agents.records import Observation
from ripstop.errors import Expired, KeyConflict, Rejected, StepFailed
from ripstop.kernel.futures import StepFuture

_LONGEST_ERROR = 4000  # the whole of it stays in the tool's step
NOT_MADE = "Error: the call was not made. "
_UNSURE = (
    "The call may or may not have been done. Do not repeat it: its error is no proof that it took no effect. "
    "If the error plainly blames an argument, you may correct that and call again. Otherwise say in your answer that "
    "the outcome is unknown."
)
UNANSWERED = Observation(error="Error: the call was not made, because the conversation ended first.")


def observe(future: StepFuture) -> Observation:
    """The observation for a settled call. A `once` call in doubt is not settled, so it has none yet."""
    observation = Observation(step=future.key)
    if future.cancelled() or not future.done():
        return observation | Observation(error="Error: the call was cancelled, and gave no result.")
    decision = future.decision or {}
    try:
        future.result()
    except (StepFailed, KeyConflict, Rejected, Expired) as error:
        observation["error"] = shorten_error(_explain(error, future.has_effect))
    notes = []
    if edit := decision.get("edit"):
        notes.append(f"The approver changed these arguments before the call: {json.dumps(edit, ensure_ascii=False)}")
    if decision.get("resolved") and "error" not in observation:
        notes.append("A person confirmed that this call was done. Do not repeat it.")
    if notes:
        observation["note"] = "\n".join(notes)
    return observation


def may_have_happened(failure: StepFailed) -> bool:
    return failure.happened or bool(failure.details.get("unsure"))


def shorten_error(text: str) -> str:
    """Shorten an error, but never inside an address or a number, where the PII guard would miss the rest."""
    if len(text) <= _LONGEST_ERROR:
        return text
    head, last_words = text[: _LONGEST_ERROR - 300], text[_LONGEST_ERROR - 300 : _LONGEST_ERROR]
    return (head + (last_words.rpartition(" ")[0] or last_words)).rstrip("0123456789 ()+-.") + " ..."


def as_text(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def render(note: str | None, outcome: Any, cap: int) -> str:
    """A tool message's text, from an observation's note and its error or result."""
    if len(text := as_text(outcome)) > cap:
        text = f"{text[:cap]}\n[Cut here: these are the first {cap:,} of {len(text):,} characters.]"
    return f"{note}\n{text}" if note else text


def _explain(error: Exception, has_effect: bool) -> str:
    match error:
        case StepFailed(happened=True):
            return f"The call was done and must not be repeated, but its result is unusable: {error.message}"
        case StepFailed() if has_effect and may_have_happened(error):
            return f"{_UNSURE} The error was {error.type}: {error.message}"
        case StepFailed():
            return f"Error: {error.type}: {error.message}"
        case Rejected():
            reason = f" Their comment: {error.comment}" if error.comment else ""
            return f"Error: the call was not made, because the approver rejected it.{reason}"
        case Expired():
            return "Error: the call was not made, because nobody approved it in time."
        case _:
            return f"{NOT_MADE}{error}"
