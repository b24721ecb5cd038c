"""The stylesheet, the scripts and the icon."""

import hashlib
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

_TYPES = {
    "console.css": "text/css",
    "overview.css": "text/css",
    "forms.css": "text/css",
    "bulk.js": "text/javascript",
    "console.js": "text/javascript",
    "drafts.js": "text/javascript",
    "taps.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_CONTENT = {name: (files(__package__) / "static" / name).read_bytes() for name in _TYPES}
_HEADERS = {"Cache-Control": "max-age=31536000, immutable", "X-Content-Type-Options": "nosniff"}

VERSION = hashlib.sha256(b"".join(_CONTENT.values())).hexdigest()[:12]  # in their URLs, so that they can be cached

router = APIRouter()


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in _TYPES:
        raise HTTPException(404, "There is no such file.")
    return Response(_CONTENT[name], media_type=_TYPES[name], headers=_HEADERS)
