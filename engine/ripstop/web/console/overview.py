"""The operators' first page: what needs attention."""

from fastapi import Request, Response

from ripstop.web import actions
from ripstop.web.console.login import Viewer, ViewersClient
from ripstop.web.console.pages import new_router, page
from ripstop.web.console.run_list import PERIODS

router = new_router()


@router.get("/overview")
def overview_page(request: Request, viewer: Viewer, client: ViewersClient, since: str = "") -> Response:
    actions.permit(viewer, "read overview")
    return page(request, "overview", found=client.overview(since=since.strip() or None), since=since, periods=PERIODS)
