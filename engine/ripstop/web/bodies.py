"""A request's body as JSON, within a size limit."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

from ripstop.client import exact_json
from ripstop.web.access import Caller


async def _read(request: Request, _: Caller) -> Any:
    """It depends on the caller, so that a stranger's body is never read."""
    limit, body = request.app.state.settings.max_payload, bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, f"The body is past the limit of {limit:,} bytes (RIPSTOP_MAX_PAYLOAD).")
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off.") from None
    return exact_json.loads(bytes(body), "The body")


JsonBody = Annotated[Any, Depends(_read)]
