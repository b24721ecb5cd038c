"""The inbox: a row for each thing that waits. Nothing is decided here."""

import time
from bisect import insort
from operator import attrgetter

from fastapi import Request, Response

from ripstop.journal.reads import console, inbox
from ripstop.kernel.states import RunStatus
from ripstop.web import actions
from ripstop.web.access import journal_of
from ripstop.web.console import calls, conversation, totals, waiting
from ripstop.web.console.doubts import card_of
from ripstop.web.console.login import Viewer, ViewersClient
from ripstop.web.console.pages import new_router, page
from ripstop.web.console.waiting import ViewersPlace

router = new_router()


@router.get("/")
def inbox_page(
    request: Request, viewer: Viewer, client: ViewersClient, place: ViewersPlace, done: str = "", all: bool = False
) -> Response:
    """`done` is the approval that the viewer has just decided. Its outcome stands where its row stood."""
    journal = journal_of(request)
    found = waiting.find(journal, viewer, place)
    in_doubt = [(step.run_id, step.position) for step in found.shown if not step.approval_id]
    doubts = inbox.doubts(journal, in_doubt) if in_doubt else []
    shown = calls.read(journal, viewer, [step.approval_id for step in found.shown if step.approval_id])
    rows, decided = [call for call in shown if call.approval.id != done], None
    pickable = sum(not call.refusal for call in rows)
    if done:
        for decided in calls.read(journal, viewer, [actions.approval_for(client, viewer, done).id]):
            insort(rows, decided, key=attrgetter("order"))
    return page(
        request,
        "inbox",
        place=place,
        found=found,
        rows=[*doubts, *rows],
        done=decided,
        pickable=pickable,
        all=all,
        totals=totals.of(call.approval for call in shown),
        watch=" ".join([*(f"{step.run_id}:{step.key}" for step in doubts), *(call.state for call in shown)]),
        arguments_used=conversation.arguments_used,
        card_of=card_of,
        doubts=len(doubts),
        stuck=console.run_counts(journal, client._connection.reader, [RunStatus.STUCK.value]).get(RunStatus.STUCK, 0),
        now=time.time(),
    )
