"""One process's connection to one MCP server. Threads share a session, and a broken one is replaced."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

import mcp_types
from mcp import Client, MCPError, StdioServerParameters, stdio_client

from ripstop.durations import describe
from ripstop.errors import NotDone, OutcomeUnknown
from ripstop.tools.remote import CONNECT_TIMEOUT, ToolError

T = TypeVar("T")

_MOST_PAGES = 1000
_REFUSALS = (mcp_types.INVALID_REQUEST, mcp_types.METHOD_NOT_FOUND, mcp_types.INVALID_PARAMS)


class Transport(Protocol):
    """The MCP library's transport, which can also tell that the server has gone."""

    @property
    def broken(self) -> bool: ...
    async def __aenter__(self) -> Any: ...
    async def __aexit__(self, *failure: Any) -> bool | None: ...


class StdioTransport:
    """A child process. If this process is killed, the child reads the end of its input, which tells it to exit."""

    def __init__(self, command: list[str], env: dict[str, str], cwd: str | None) -> None:
        parameters = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=cwd)
        self._child = stdio_client(parameters, sys.__stderr__ or sys.stderr)  # sys.stderr may have no descriptor

    @property
    def broken(self) -> bool:
        return bool(self._output.statistics().open_send_streams == 0)

    async def __aenter__(self) -> Any:
        streams = await self._child.__aenter__()
        self._output: Any = streams[0]
        return streams

    async def __aexit__(self, *failure: Any) -> bool | None:
        return await self._child.__aexit__(*failure)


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

    async def _own(self) -> None:
        try:
            async with (
                asyncio.timeout(CONNECT_TIMEOUT) as opening,
                Client(self._transport, cache=None, validate_tool_results=False) as client,
            ):
                self.tools = await _list_tools(client)
                opening.reschedule(None)
                self.opened.set_result(client)
                await self.finish.wait()
        except Exception as error:
            if not self.opened.done():
                self.opened.set_exception(error)
        finally:
            self.retired = True


class Connection:
    """Its methods block the calling thread. Sessions live on a loop in a thread of their own."""

    def __init__(self, name: str, make_transport: Callable[[], Transport]) -> None:
        self._name, self._make_transport = name, make_transport
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # a child that shared the pipes would read others' answers
        atexit.register(self.close)

    def tools(self, *, fresh: bool) -> list[mcp_types.Tool]:
        return self._run(self._tools(fresh))

    def call(self, tool: str, arguments: dict[str, Any], timeout: float) -> mcp_types.CallToolResult:
        return self._run(self._call(tool, arguments, timeout))

    def close(self) -> None:
        if self._sessions:
            self._run(self._close())

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._sessions: list[_Session] = []  # the newest takes the calls

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name=f"mcp-{self._name}", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self) -> tuple[_Session, Client]:
        if not self._sessions or not self._sessions[-1].usable:
            for stale in self._sessions:
                stale.retire()
            self._sessions = [each for each in self._sessions if not each.owner.done()]
            self._sessions.append(_Session(self._make_transport()))
        session = self._sessions[-1]
        try:
            return session, await session.opened
        except Exception as error:
            raise NotDone(f"MCP server {self._name} did not start: {_cause(error, CONNECT_TIMEOUT)}") from None

    async def _tools(self, fresh: bool) -> list[mcp_types.Tool]:
        session, client = await self._open()
        if fresh:
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    session.tools = await _list_tools(client)
            except Exception as error:
                session.retire()
                cause = _cause(error, CONNECT_TIMEOUT)
                raise NotDone(f"MCP server {self._name} did not list its tools: {cause}") from None
        return session.tools

    async def _call(self, tool: str, arguments: dict[str, Any], timeout: float) -> mcp_types.CallToolResult:
        session, client = await self._open()
        session.calls += 1
        try:
            async with asyncio.timeout(timeout):
                return await client.call_tool(tool, arguments)
        except Exception as error:
            failure = error
            session.retired |= isinstance(error, TimeoutError)  # the server may be hung for good
        finally:
            session.calls -= 1
            if not session.usable:
                session.retire()
        if isinstance(failure, MCPError) and failure.code in _REFUSALS:
            raise ToolError(failure.message)
        raise OutcomeUnknown(f"MCP server {self._name} gave no result for {tool}: {_cause(failure, timeout)}")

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
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ToolError(f"its list of tools goes on past {_MOST_PAGES} pages")


def _cause(error: BaseException, timeout: float) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"no answer in {describe(timeout)}" if isinstance(error, TimeoutError) else str(error) or repr(error)
