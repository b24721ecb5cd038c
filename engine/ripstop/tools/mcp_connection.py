"""One process's connection to one MCP server. Threads share a session, and a broken one is replaced."""

import asyncio
import atexit
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

import mcp_types
from mcp import Client, MCPError
from mcp.shared.exceptions import SessionNotFoundError

from ripstop.base.durations import describe
from ripstop.base.shared_loop import SharedLoop
from ripstop.errors import NotDone, OutcomeUnknown
from ripstop.tools.failures import ToolError
from ripstop.tools.mcp_http import DELIVERY, Delivery
from ripstop.tools.remote import CONNECT_TIMEOUT, LARGEST_REPLY, MOST_TOOLS

_MOST_PAGES = 1000
# The codes that only a server gives. The library also says INVALID_REQUEST of a reply which it cannot read.
_ANSWERS = (mcp_types.METHOD_NOT_FOUND, mcp_types.INVALID_PARAMS)


class Transport(Protocol):
    broken: bool  # the server has gone
    trouble: str | None  # why, if it has

    def streams(self) -> AbstractAsyncContextManager[Any]: ...


class _Session:
    """One task opens and closes the client, as its cancel scopes require."""

    def __init__(self, transport: Transport) -> None:
        self.opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.tools: list[mcp_types.Tool] = []
        self.calls = 0
        self.retired = False
        self.finish = asyncio.Event()
        self._transport = transport
        self.owner = asyncio.create_task(self._own())

    @property
    def usable(self) -> bool:
        return not self.retired and not (self.opened.done() and self._transport.broken)

    def retire(self) -> None:
        """Take no more calls, and close once those under way are over."""
        self.retired = True
        if self.calls == 0:
            self.finish.set()

    async def call(
        self, client: Client, tool: str, arguments: dict[str, Any], timeout: float
    ) -> mcp_types.CallToolResult:
        """Raises NotDone, ToolError or OutcomeUnknown, with only the cause as the message."""
        DELIVERY.set(delivery := Delivery())
        self.calls += 1
        try:
            async with asyncio.timeout(timeout) as delivery.deadline:
                return await client.call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in _ANSWERS and not isinstance(error, SessionNotFoundError):
                failure: Exception = ToolError(error.message, error.code)
            else:
                cause = self.cause(error, timeout, delivery)
                failure = NotDone(cause) if delivery.never_arrived else OutcomeUnknown(cause)
                self.retired |= isinstance(error, TimeoutError) or delivery.never_arrived  # it may be hung for good
        finally:
            delivery.deadline = None
            self.calls -= 1
            if not self.usable:
                self.retire()
        raise failure

    def cause(self, error: BaseException, timeout: float, delivery: Delivery) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if trouble := delivery.trouble or (self._transport.broken and self._transport.trouble):
            return trouble
        return f"no answer in {describe(timeout)}" if isinstance(error, TimeoutError) else str(error) or repr(error)

    async def _own(self) -> None:
        DELIVERY.set(delivery := Delivery())
        try:
            async with (
                asyncio.timeout(CONNECT_TIMEOUT) as delivery.deadline,
                Client(self._transport.streams(), cache=None, validate_tool_results=False) as client,
            ):
                self.tools = await _list_tools(client)
                delivery.deadline.reschedule(None)
                delivery.deadline = None
                self.opened.set_result(client)
                await self.finish.wait()
        except Exception as error:
            if not self.opened.done():
                self.opened.set_exception(ConnectionError(self.cause(error, CONNECT_TIMEOUT, delivery)))
        finally:
            self.retired = True


class Connection:
    """Its methods block the calling thread. Sessions live on a loop in a thread of their own."""

    def __init__(self, name: str, make_transport: Callable[[], Transport]) -> None:
        self._name, self._make_transport = name, make_transport
        self._loop = SharedLoop(f"mcp-{name}")
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # a child that shared the pipes would read others' answers
        atexit.register(self.close)

    def tools(self, *, fresh: bool) -> list[mcp_types.Tool]:
        return self._loop.run(self._tools(fresh))

    def call(self, tool: str, arguments: dict[str, Any], timeout: float) -> mcp_types.CallToolResult:
        return self._loop.run(self._call(tool, arguments, timeout))

    def close(self) -> None:
        if self._sessions:
            self._loop.run(self._close())

    def _forget(self) -> None:
        self._sessions: list[_Session] = []  # the newest takes the calls

    async def _open(self) -> tuple[_Session, Client]:
        if not self._sessions or not self._sessions[-1].usable:
            for stale in self._sessions:
                stale.retire()
            self._sessions = [each for each in self._sessions if not each.owner.done()]
            self._sessions.append(_Session(self._make_transport()))
        session = self._sessions[-1]
        try:
            return session, await session.opened
        except ConnectionError as error:
            raise NotDone(f"MCP server {self._name} did not start or cannot be reached: {error}") from None

    async def _tools(self, fresh: bool) -> list[mcp_types.Tool]:
        earlier = [each for each in self._sessions if each.opened.done()]
        session, client = await self._open()
        if fresh and session in earlier:
            DELIVERY.set(delivery := Delivery())
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT) as delivery.deadline:
                    session.tools = await _list_tools(client)
            except Exception as error:
                session.retire()
                if isinstance(error, TimeoutError) and not delivery.trouble:
                    cause = session.cause(error, CONNECT_TIMEOUT, delivery)
                    raise NotDone(f"MCP server {self._name} did not list its tools: {cause}") from None
                session, _ = await self._open()  # it may have restarted, and forgotten the session
            finally:
                delivery.deadline = None
        return session.tools

    async def _call(self, tool: str, arguments: dict[str, Any], timeout: float) -> mcp_types.CallToolResult:
        for _ in range(2):  # a call that never arrived gets a new session, and credentials that are read afresh
            session, client = await self._open()
            try:
                return await session.call(client, tool, arguments, timeout)
            except NotDone as error:
                cause = str(error)
            except OutcomeUnknown as error:
                raise OutcomeUnknown(f"MCP server {self._name} gave no result for {tool}: {error}") from None
        raise NotDone(f"MCP server {self._name} did not take the call: {cause}")

    async def _close(self) -> None:
        sessions, self._sessions = self._sessions, []
        for session in sessions:
            session.finish.set()
            if not session.opened.done():
                session.opened.set_exception(ConnectionError("it was stopped"))
                session.owner.cancel()
        await asyncio.gather(*(session.owner for session in sessions), return_exceptions=True)


async def _list_tools(client: Client) -> list[mcp_types.Tool]:
    tools: list[mcp_types.Tool] = []
    cursor, size = None, 0
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        size += len(page.model_dump_json(exclude_unset=True))
        if len(tools) > MOST_TOOLS or size > LARGEST_REPLY:
            raise ToolError(f"its list of tools goes on past {MOST_TOOLS:,} tools or 16 MiB")
        if not (cursor := page.next_cursor):
            return tools
    raise ToolError(f"its list of tools goes on past {_MOST_PAGES} pages")
