"""Limits on the size of a body and on the rate of requests and failed logins. Each process counts for itself."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from fastapi import HTTPException, Request
from limits import RateLimitItem, parse
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ripstop.journal import tokens
from ripstop.web.responses import Problem

REQUESTS = parse("5000 per 10 seconds")
WRONG_TOKENS = parse("30 per minute")
_TOKENS_REMEMBERED = 10_000


class _Allowance:
    """So many of something for each client address."""

    def __init__(self, rate: RateLimitItem, what: str) -> None:
        self._rate, self._what, self._limiter = rate, what, FixedWindowRateLimiter(MemoryStorage())

    def use(self, scope: Scope) -> None:
        self._limiter.hit(self._rate, _address(scope))

    def check(self, scope: Scope) -> None:
        reset_at, left = self._limiter.get_window_stats(self._rate, _address(scope))
        if not left:
            wait, rate = max(math.ceil(reset_at - time.time()), 1), self._rate
            limit = f"{rate.amount:,} {self._what} in {rate.get_expiry()} seconds"
            detail = f"This address has reached the limit of {limit}. Try again in {wait} s."
            raise HTTPException(429, detail, {"Retry-After": str(wait)})


class Limits:
    """Middleware for the rate of requests and the size of their bodies."""

    def __init__(self, app: ASGIApp, largest_body: int) -> None:
        self._app, self._largest_body, self._requests = app, largest_body, _Allowance(REQUESTS, "requests")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            self._requests.check(scope)
        except HTTPException as refused:
            return await Problem(refused.status_code, refused.detail, refused.headers)(scope, receive, send)
        self._requests.use(scope)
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


class Logins:
    """Stops guessing. A token tried before is no guess, so a guesser behind the same proxy locks out nobody at work."""

    def __init__(self) -> None:
        self._wrong, self._lock = _Allowance(WRONG_TOKENS, "wrong tokens"), threading.Lock()
        self._tried: OrderedDict[str, None] = OrderedDict()  # hashes, the least recent first

    def attempt(
        self, request: Request, token: str, find: Callable[[str], tokens.Bearer | None]
    ) -> tokens.Bearer | None:
        hash = tokens.hash_of(token)
        if is_new := hash not in self._tried:
            self._wrong.check(request.scope)
        if (bearer := find(token)) is None and is_new:
            self._wrong.use(request.scope)
        with self._lock:
            self._tried[hash] = None
            self._tried.move_to_end(hash)
            if len(self._tried) > _TOKENS_REMEMBERED:
                self._tried.popitem(last=False)
        return bearer


def _address(scope: Scope) -> str:
    return str((scope.get("client") or [""])[0])
