"""Lists in pages: a plain JSON array, with the next page's address in a Link header."""

from collections.abc import Sequence

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field

from ripstop.client import AgentInfo, ApprovalInfo, RunInfo
from ripstop.web.responses import Json


class Page(BaseModel):
    """Unknown parameters are refused: a misspelt filter would list everything."""

    model_config = ConfigDict(extra="forbid")

    limit: int = Field(100, ge=1, le=1000)
    after: str | None = Field(None, description="The last id of the page before.")

    def answer(self, request: Request, found: Sequence[RunInfo | ApprovalInfo | AgentInfo]) -> Json:
        """`found` was asked for with one more than the limit, which tells whether a page follows."""
        shown, headers = found[: self.limit], {}
        if len(found) > self.limit:
            headers["Link"] = f'<{request.url.include_query_params(after=shown[-1].id)}>; rel="next"'
        return Json([each.as_json() for each in shown], headers=headers)
