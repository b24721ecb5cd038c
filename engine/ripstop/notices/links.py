"""Signed, expiring tokens. Each lets its holder make one decision, with no login."""

import hmac
from datetime import datetime
from typing import NamedTuple

import jwt

from ripstop.errors import Expired, InvalidValue, UsageError
from ripstop.settings import Settings

_ALGORITHM = "HS256"
_LONGEST_TOKEN = 2000
_NOT_VALID = "This link is not valid. Copy the whole of it from the notice, or sign in to the console."


class Link(NamedTuple):
    approval: str
    by: str  # recorded as the decider


def make(settings: Settings, approval_id: str, by: str, expires_at: float | datetime) -> str:
    """The token for `{public url}/decide/{token}`. A number in `expires_at` is seconds since the epoch."""
    if settings.signing_key is None:
        raise UsageError("A link needs RIPSTOP_SIGNING_KEY. Make one with: openssl rand -base64 32")
    ends = expires_at.timestamp() if isinstance(expires_at, datetime) else expires_at
    claims = {"sub": approval_id, "by": by, "exp": int(ends)}
    return jwt.encode(claims, _key(settings.signing_key), _ALGORITHM, headers={"typ": None})


def read(settings: Settings, token: str) -> Link:
    """Raises Expired for a valid link that is too old, and InvalidValue for anything else."""
    if settings.signing_key is None or len(token) > _LONGEST_TOKEN or not token.isascii():
        raise InvalidValue(_NOT_VALID)
    try:
        claims = jwt.decode(token, _key(settings.signing_key), [_ALGORITHM], options={"require": ["sub", "by", "exp"]})
    except jwt.ExpiredSignatureError:
        raise Expired("This link has expired. If the decision is still open, it is in the console's inbox.") from None
    except jwt.InvalidTokenError:
        raise InvalidValue(_NOT_VALID) from None
    return Link(claims["sub"], claims["by"])


def _key(signing_key: str) -> bytes:
    """A key for links alone, so that nothing else signed with the setting passes for one."""
    return hmac.digest(signing_key.encode(), b"ripstop link", "sha256")
