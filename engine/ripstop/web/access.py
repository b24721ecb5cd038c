"""Who is calling, and the part of the journal that they may see."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException as StarletteHTTPException

from ripstop.client import Client
from ripstop.client.connection import Connection
from ripstop.journal import api_tokens
from ripstop.journal.db.transactions import Journal
from ripstop.web import host_login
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


async def authenticate(request: Request, credentials: Credentials) -> api_tokens.Bearer:
    challenge = 'Bearer realm="ripstop"'
    if _is_the_hosts(request, credentials):
        if (bearer := await host_login.caller(request)) is None:
            detail = f"{host_login.NOT_LOGGED_IN} A service sends the header Authorization: Bearer TOKEN."
            raise HTTPException(401, detail, {"WWW-Authenticate": challenge})
        host_login.refuse_other_sites(request)
    elif credentials is None:
        detail = "Send the header Authorization: Bearer TOKEN. Make a token with: ripstop token create NAME"
        raise HTTPException(401, detail, {"WWW-Authenticate": challenge})
    elif (bearer := await run_in_threadpool(identify, request, credentials.credentials)) is None:
        challenge += ', error="invalid_token"'
        raise HTTPException(401, "This token is unknown or revoked.", {"WWW-Authenticate": challenge})
    return bearer


def _is_the_hosts(request: Request, credentials: Credentials) -> bool:
    """The host may have bearer tokens too. One of ours is never shown to it, and never falls back on its cookie."""
    is_ours = credentials is not None and credentials.credentials.strip().startswith(api_tokens.PREFIX)
    return host_login.is_used(request) and not is_ours


Caller = Annotated[api_tokens.Bearer, Depends(authenticate)]


@dataclass(frozen=True)
class Login:
    """How a request was authenticated, for a response that goes on for long."""

    request: Request
    credentials: Credentials
    caller: Caller

    @property
    def is_the_hosts(self) -> bool:
        return _is_the_hosts(self.request, self.credentials)

    async def holds(self) -> bool:
        """Whether the request still stands for the same caller, with the same rights."""
        try:
            return await authenticate(self.request, self.credentials) == self.caller
        except StarletteHTTPException:
            return False


def client_of(request: Request, caller: api_tokens.Bearer, tenant: str | None = None) -> Client:
    """The client for all that a caller reads. Their own tenant wins over `tenant`."""
    client: Client = request.app.state.clients(tenant=caller.tenant or tenant)
    if caller.scope == "all":
        return client
    connection = client._connection.without_tracebacks()  # an approver or a front end has no need of the source
    return Client._from_connection(connection.narrowed_to(caller.roles) if caller.scope == "decide" else connection)


def _client(request: Request, caller: Caller) -> Client:
    return client_of(request, caller)


CallersClient = Annotated[Client, Depends(_client)]
