"""The card of a step in doubt, and the form that resolves it."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

from fastapi import HTTPException, Request, Response

from ripstop.client import DoubtInfo, Run, reviews
from ripstop.errors import Conflict, InvalidValue, NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle.steps import is_unknown
from ripstop.journal.lifecycle.unknown_outcomes import first_error
from ripstop.journal.reads import console, views
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_line
from ripstop.kernel.states import Wait
from ripstop.web import actions
from ripstop.web.access import journal_of
from ripstop.web.console import conversation, fields, history
from ripstop.web.console.login import Viewer, ViewersClient, ViewersForm
from ripstop.web.console.pages import Urls, new_router, page, see, status_of

router = new_router()


@dataclass(frozen=True)
class Doubt:
    step: StepRow
    arguments: dict[str, Any]
    error: str | None
    wait: DoubtInfo | None
    problem: str | None  # why its type refused the last result that was given

    @classmethod
    def of(cls, step: StepRow, now: float) -> Self:
        arguments, wait = conversation.arguments_used(step), DoubtInfo.of(step, now)
        problem = reviews.refused_result(step)
        return cls(step, arguments, error_line(first_error(step) if problem else step.error), wait, problem)

    @property
    def result(self) -> list[fields.Field]:
        return fields.for_result(reviews.result_schema(self.step), self.id)

    @property
    def id(self) -> str:
        return card_of(self.step)


def card_of(step: StepRow, attempt: int | None = None) -> str:
    return f"{_cards_of(step)}{attempt or step.attempt}-"


def _cards_of(step: StepRow) -> str:
    """How the ids of the cards for all its attempts begin."""
    return f"doubt-{hashlib.sha256(repr((step.run_id, step.key)).encode()).hexdigest()[:16]}-"


def list_doubts(journal: Journal, run: str, limit: int) -> list[Doubt]:
    steps = console.doubts(journal, run, limit)
    now = views.now(journal) if steps else 0.0
    return [Doubt.of(step, now) for step in steps]


@router.get("/resolve")
def doubt_page(
    request: Request, run: str, viewer: Viewer, client: ViewersClient, step: str = "", answered: int = 0
) -> Response:
    """The card alone. After an attempt was `answered` it has no later one's buttons, which a second tap would reach."""
    if not step:
        return see(Urls(request).run(run))
    handle = client.get(run)
    row = _step(request, handle, step)
    return _page(request, row, answered, refusal=actions.refusal(viewer, "resolve", handle, row.key))


@router.post("/resolve")
def resolve(request: Request, run: str, viewer: Viewer, client: ViewersClient, form: ViewersForm) -> Response:
    """The form names the attempt that its page showed, so that an old page cannot answer for a later one.

    That it did not happen is taken only from a second form, with a tick. No taps on one spot can give both.
    """
    handle = client.get(run)
    step, given = _step(request, handle, form.get("step", "")), form.get("attempt", "")
    actions.permit(viewer, "resolve", handle, step.key)
    if form.get("operation") not in ("happened", "retry", "fail") or not (given.isdecimal() and len(given) < 10):
        raise HTTPException(422, "Say whether the step happened, in the form on its page.")

    def look() -> StepRow:
        return console.step(journal_of(request), step.run_id, step.key) or step

    attempt = int(given)
    try:
        outcome = _outcome(step, attempt, form)
        if form["operation"] not in ("happened", form.get("confirmed")):
            _require_doubt(step, attempt)
            return _page(request, step, attempt, form, confirming=True)
        actions.resolve(viewer, handle, step.key, attempt=attempt, **outcome)
    except (InvalidValue, Conflict) as error:
        return _page(request, look(), attempt, form, error)
    now = reviews.step_after_review(look)
    if is_unknown(now) and now.attempt == attempt and (problem := reviews.refused_result(now)):
        return _page(request, now, attempt, form, InvalidValue(problem))
    return see(Urls(request)("/resolve", run=step.run_id, step=step.key, answered=attempt))


def _step(request: Request, run: Run[Any], key: str) -> StepRow:
    if not key.isprintable() or (step := console.step(journal_of(request), run.id, key)) is None:
        raise NotFound(f"Run {run.id} has no step {key!r:.200}.")
    return step


def _outcome(step: StepRow, attempt: int, form: dict[str, str]) -> dict[str, Any]:
    card, schema = card_of(step, attempt), reviews.result_schema(step)
    outcome = {form["operation"]: True, "comment": fields.comment_from(form, card)}
    if form["operation"] != "happened":
        if any(each.is_changed(form) for each in fields.for_result(schema, card)):
            raise InvalidValue("A result goes only with a step that happened. Clear it, or say that it happened.")
        return outcome
    try:
        return outcome | {"result": fields.result_from(schema, form, card)}
    except InvalidValue:
        _require_doubt(step, attempt)
        raise


def _require_doubt(step: StepRow, attempt: int) -> None:
    if not is_unknown(step) or step.attempt != attempt:
        raise Conflict(f"Attempt {attempt} is no longer in doubt. What you sent was not stored.")


def _page(
    request: Request,
    step: StepRow,
    answered: int,
    typed: dict[str, str] | None = None,
    error: Exception | None = None,
    refusal: str | None = None,
    confirming: bool = False,
) -> Response:
    journal = journal_of(request)
    is_open = is_unknown(step) and answered in (0, step.attempt)
    card, typed, refused = card_of(step, answered), typed or {}, None
    if error and is_open:
        refused = fields.Refused(fields.problems_in(error), {}, "")
    elif error:  # a step that has ended no longer has the schema that its form was made from
        texts = [text for name, text in typed.items() if name.startswith(f"field.{card}.") and text]
        lost = {"The result": ", ".join(texts)} if texts else {}
        refused = fields.Refused(fields.problems_in(error), lost, fields.comment_from(typed, card))
    return page(
        request,
        "doubt",
        (error and status_of(error)) or 200,
        step=step,
        each=Doubt.of(step, views.now(journal)) if is_open else None,
        is_in_doubt_again=is_unknown(step),
        in_review=step.waits_for == Wait.REVIEW,
        answered=answered,
        arguments=conversation.arguments_used(step),
        result=codec.loads(step.result),
        history=[] if is_open else history.of(journal, step.run_id, step.key),
        typed=typed,
        refused=refused,
        confirming=confirming,
        refusal=refusal,
        cards=_cards_of(step),
    )
