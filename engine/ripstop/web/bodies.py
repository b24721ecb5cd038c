"""A request's body as JSON, within a size limit."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

from ripstop.client import exact_json
from ripstop.web.access import Caller


async def _read(request: Request, _: Caller) -> Any:
    """It depends on the caller, so that a stranger's body is never read."""
    try:
        body = await request.body()
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off.") from None
    return exact_json.loads(body, "The body")


JsonBody = Annotated[Any, Depends(_read)]
