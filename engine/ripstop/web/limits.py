"""Limits on the size of a body and on the rate of requests and wrong tokens. Each process counts for itself."""

import math
import threading
import time
from collections import OrderedDict

from fastapi import HTTPException, Request
from limits import RateLimitItem, parse
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ripstop.journal import api_tokens
from ripstop.web.responses import Problem

REQUESTS = parse("5000 per 10 seconds")
WRONG_TOKENS = parse("30 per minute")
_TOKENS_REMEMBERED = 10_000


class _Allowance:
    """A rate limit for each client address."""

    def __init__(self, rate: RateLimitItem, what: str) -> None:
        self._rate, self._what, self._limiter = rate, what, FixedWindowRateLimiter(MemoryStorage())

    def use(self, scope: Scope) -> None:
        """Answers 429 if none is left."""
        reset_at, left = self._limiter.get_window_stats(self._rate, _address(scope))
        if not left:
            wait, rate = max(math.ceil(reset_at - time.time()), 1), self._rate
            limit = f"{rate.amount:,} {self._what} in {rate.get_expiry()} seconds"
            detail = f"This address has reached the limit of {limit}. Try again in {wait} s."
            raise HTTPException(429, detail, {"Retry-After": str(wait)})
        self._limiter.hit(self._rate, _address(scope))


class Limits:
    """Middleware for the rate of requests and the size of their bodies."""

    def __init__(self, app: ASGIApp, largest_body: int) -> None:
        self._app, self._largest_body, self._requests = app, largest_body, _Allowance(REQUESTS, "requests")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            self._requests.use(scope)
        except HTTPException as refused:
            return await Problem(refused.status_code, refused.detail, refused.headers)(scope, receive, send)
        await self._app(scope, self._within_limit(receive), send)

    def _within_limit(self, receive: Receive) -> Receive:
        size, limit = 0, self._largest_body

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise HTTPException(413, f"The body is past the limit of {limit:,} bytes (RIPSTOP_MAX_PAYLOAD).")
            return message

        return counting


class Guesses:
    """Tells an address that tries many wrong tokens to stop.

    A right token is never refused: it is too long to guess, and a guesser may share its proxy with everyone.
    """

    def __init__(self) -> None:
        self._wrong, self._lock = _Allowance(WRONG_TOKENS, "wrong tokens"), threading.Lock()
        self._tried: OrderedDict[str, None] = OrderedDict()  # hashes, the oldest first

    def count_wrong(self, request: Request, token: str) -> None:
        """Count a wrong token. A repeat, as from a client whose token was revoked, is not counted."""
        if (hash := api_tokens.hash_of(token)) in self._tried:
            return
        self._wrong.use(request.scope)
        with self._lock:
            self._tried[hash] = None
            if len(self._tried) > _TOKENS_REMEMBERED:
                self._tried.popitem(last=False)


def _address(scope: Scope) -> str:
    return str((scope.get("client") or [""])[0])
