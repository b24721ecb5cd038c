"""Who is calling, and the part of the journal that they may see."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ripstop.client import Client
from ripstop.client.connection import Connection
from ripstop.journal import api_tokens
from ripstop.journal.db.transactions import Journal
from ripstop.web.limits import Guesses

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def journal_of(request: Request) -> Journal:
    return Connection(request.app.state.settings, None).journal


def identify(request: Request, token: str) -> api_tokens.Bearer | None:
    """Whom a token stands for. After too many wrong ones from an address, another wrong one answers 429."""
    guesses: Guesses = request.app.state.guesses
    if (bearer := api_tokens.find(journal_of(request), token.strip())) is None:
        guesses.count_wrong(request, token.strip())
    return bearer


def authenticate(request: Request, credentials: Credentials) -> api_tokens.Bearer:
    if credentials is None:
        detail = "Send the header Authorization: Bearer TOKEN. Make a token with: ripstop token create NAME"
        raise HTTPException(401, detail, {"WWW-Authenticate": 'Bearer realm="ripstop"'})
    if (bearer := identify(request, credentials.credentials)) is None:
        challenge = 'Bearer realm="ripstop", error="invalid_token"'
        raise HTTPException(401, "This token is unknown or revoked.", {"WWW-Authenticate": challenge})
    return bearer


def still_valid(request: Request) -> Callable[[], bool]:
    """Asks whether the token of a request that has been authenticated has been revoked since."""
    token = request.headers["Authorization"].partition(" ")[2].strip()
    return lambda: api_tokens.find(journal_of(request), token) is not None


Caller = Annotated[api_tokens.Bearer, Depends(authenticate)]


def client_of(request: Request, tenant: str | None) -> Client:
    client: Client = request.app.state.clients(tenant=tenant)
    return client


def _client(request: Request, caller: Caller) -> Client:
    return client_of(request, caller.tenant)


CallersClient = Annotated[Client, Depends(_client)]
