"""Each group's rung, its evidence, and what the next rung still needs."""

from fastapi import Request, Response

from ripstop.autonomy.evidence import agreement, figure
from ripstop.web.console.login import ViewersClient
from ripstop.web.console.pages import new_router, page

_MOST = 200  # groups on the page

router = new_router()


@router.get("/ladders")
def ladders_page(request: Request, client: ViewersClient, decision: str = "") -> Response:
    ladders = client.ladders
    found = sorted(ladders.standings(decision.strip() or None), key=lambda each: each.problem is None)
    return page(
        request,
        "ladders",
        standings=found[:_MOST],
        more=len(found[_MOST:]),
        agreement=agreement,
        figure=figure,
    )
