"""Reads a posted form, and refuses one that another site made."""

import hmac
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

_MOST_FIELDS = 1000


async def _read(request: Request) -> dict[str, str]:
    try:
        body = await request.body()
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS)
    except (ValueError, ClientDisconnect):
        raise HTTPException(400, f"Send a whole form in UTF-8, with at most {_MOST_FIELDS:,} fields.") from None
    return {name: value.replace("\r\n", "\n") for name, value in pairs}  # a browser sends every line end as CRLF


Form = Annotated[dict[str, str], Depends(_read)]


def proof_of(secret: str) -> str:
    """What a form carries to show that it came from a page which was served to the holder of `secret`."""
    return hmac.new(secret.encode(), b"ripstop console form", "sha256").hexdigest()


def check_origin(request: Request, form: dict[str, str], secret: str | None) -> None:
    from_here = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    if not (from_here and secret and hmac.compare_digest(form.get("csrf", "").encode(), proof_of(secret).encode())):
        raise HTTPException(403, "This form is out of date or came from another site. Reload its page and try again.")
