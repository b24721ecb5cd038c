"""Deciding several calls at once: a page that lists exactly those calls, and then what became of each."""

import hashlib
import time
from typing import Any

from fastapi import HTTPException, Request, Response

from ripstop.client import Client
from ripstop.journal.api_tokens import Bearer
from ripstop.web import actions
from ripstop.web.access import journal_of
from ripstop.web.console import calls, fields, totals
from ripstop.web.console.calls import Call
from ripstop.web.console.login import Viewer, ViewersClient, ViewersForm
from ripstop.web.console.pages import Urls, new_router, page, see
from ripstop.web.console.waiting import PAGE, ViewersPlace
from ripstop.web.responses import refusal_of

_REVIEWS = {"approve_selected": "approve", "reject_selected": "reject"}
_UNSENT = "You typed an edit or a comment on its card, and did not send it. Decide it there, or clear what you typed."

router = new_router()


@router.get("/selection")
def selection_page(request: Request, _: Viewer, place: ViewersPlace) -> Response:
    """Where a login leads, if the one before it ended over a selection."""
    return see(Urls(request)("/", **place.query))


@router.post("/selection")
def select(request: Request, viewer: Viewer, client: ViewersClient, place: ViewersPlace, form: ViewersForm) -> Response:
    """The inbox posts `review`, which decides nothing. The page that this gives posts `decision`."""
    picks = {name.removeprefix("pick."): revision for name, revision in form.items() if name.startswith("pick.")}
    verdict = _REVIEWS.get(form["review"]) if "review" in form else form.get("decision")
    if verdict not in ("approve", "reject"):
        raise HTTPException(422, "Choose to approve or reject.")
    if not 0 < len(picks) <= PAGE:
        raise HTTPException(422, f"You selected {len(picks)} calls. Select from 1 to {PAGE} in the inbox.")
    journal, now = journal_of(request), time.time()
    picked = calls.read(journal, viewer, [id for id in picks if id.isprintable()])
    if len(picked) < len(picks) or not all(call.has_role for call in picked):
        raise HTTPException(404, "Not all of these are in your inbox, so nothing was done. Select them again.")
    shared = {"place": place, "verdict": verdict, "now": now}

    if "review" in form:
        reasons = [(call, _why_not(call, form, verdict, now)) for call in picked]
        chosen = [call for call, why in reasons if not why]
        return page(
            request,
            "selection",
            chosen=chosen,
            left_out=[(call, why) for call, why in reasons if why],
            card=_card(chosen),
            descriptions={it.approval.name: it.approval.description for it in chosen if it.approval.description},
            totals=totals.of(call.approval for call in chosen),
            **shared,
        )

    comment = fields.comment_from(form, _card(picked))
    refusals = _decide(client, viewer, picked, form, verdict, comment)
    picked = calls.read(journal, viewer, list(picks))
    stored = [call for call in picked if call.approval.id not in refusals]
    return page(
        request,
        "outcomes",
        stored=stored,
        refused=[(call, refusals[call.approval.id]) for call in picked if call.approval.id in refusals],
        unfinished=sum(call.approval.open for call in stored),
        comment=comment,
        totals=totals.of(call.approval for call in stored),
        **shared,
    )


def _card(chosen: list[Call]) -> str:
    """Names the selection's comment, so that it is restored to no other."""
    return "selection-" + hashlib.sha256(" ".join(call.approval.id for call in chosen).encode()).hexdigest()[:16]


def _why_not(call: Call, form: dict[str, str], verdict: str, now: float) -> str | None:
    if call.decided:
        return f"It is already decided: {call.decided['by']} chose to {call.decided['decision']}."
    if not call.is_open(now):
        return "It no longer waits for a decision."
    if form[f"pick.{call.approval.id}"] != call.approval.revision:
        return "It was edited after you selected it. Read it again."
    return call.refusal or _why_alone(call, form, verdict)


def _why_alone(call: Call, form: dict[str, str], verdict: str) -> str | None:
    """The script names the calls for which the tab holds a draft."""
    if f"unsent.{call.approval.id}" in form:
        return _UNSENT
    return call.why_alone if verdict == "approve" else None


def _decide(
    client: Client, viewer: Bearer, picked: list[Call], form: dict[str, str], verdict: Any, comment: str
) -> dict[str, str]:
    """Each call is a decision of its own. Gives the reasons for those that are refused, by id."""
    refusals = {}
    for call in picked:
        id = call.approval.id
        if why := _why_alone(call, form, verdict):
            refusals[id] = why
            continue
        try:
            actions.decide(client, viewer, id, verdict, comment=comment, revision=form[f"pick.{id}"])
        except Exception as error:
            if (refusal := refusal_of(error)) is None:
                raise
            if refusal.status == 503:
                stopped = "Some of the selection may be decided. Sending it again decides only the rest."
                raise HTTPException(503, f"{refusal.detail} {stopped}", refusal.headers) from None
            refusals[id] = refusal.detail
    return refusals
