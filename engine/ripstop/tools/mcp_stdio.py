"""An MCP server as a child process. The library's own transport would read an endless line into memory."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage

from ripstop.redaction import redact
from ripstop.tools.remote import LARGEST_REPLY, TOO_LARGE

log = logging.getLogger(__name__)

_EXIT_GRACE = 2.0
_CLOSED = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class StdioTransport:
    """If this process is killed, the child reads the end of its input, which tells it to exit."""

    def __init__(self, name: str, command: list[str], env: dict[str, str], cwd: str | None) -> None:
        self._name, self._command, self._env, self._cwd = name, command, env, cwd
        self.broken = False
        self.trouble: str | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        env = get_default_environment() | self._env
        process = await anyio.open_process(self._command, env=env, cwd=self._cwd, start_new_session=True)
        assert process.stdin and process.stdout and process.stderr
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        async with deliver, incoming, outgoing, to_send, anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, process.stdout, deliver)
            tasks.start_soon(self._write, to_send, process.stdin, deliver)
            tasks.start_soon(self._log, process.stderr)
            try:
                yield incoming, outgoing
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(process, process.stdin)
                tasks.cancel_scope.cancel()

    async def _read(self, stdout: ByteReceiveStream, deliver: ObjectSendStream[SessionMessage]) -> None:
        lines = BufferedByteReceiveStream(stdout)
        try:
            while True:
                line = (await lines.receive_until(b"\n", LARGEST_REPLY)).decode("utf-8-sig", "replace")
                try:
                    message = mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                except ValueError:  # servers print banners
                    log.debug("MCP server %s printed: %.500s", self._name, redact(line))
                else:
                    await deliver.send(SessionMessage(message))
        except anyio.DelimiterNotFound:
            self.trouble = TOO_LARGE
        except _CLOSED:
            pass
        await self._end(deliver)

    async def _write(
        self, messages: ObjectReceiveStream[SessionMessage], stdin: ByteSendStream, deliver: ObjectSendStream[Any]
    ) -> None:
        try:
            async for each in messages:
                await stdin.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
        except _CLOSED:
            await self._end(deliver)

    async def _end(self, deliver: ObjectSendStream[Any]) -> None:
        self.broken = True
        await deliver.aclose()  # which fails the calls under way

    async def _log(self, stderr: ByteReceiveStream) -> None:
        with suppress(*_CLOSED):
            async for chunk in stderr:
                if text := redact(chunk.decode(errors="replace")).strip():
                    log.info("MCP server %s: %s", self._name, text)
                    if self.trouble != TOO_LARGE:
                        self.trouble = f"it ended, and had last written: {' '.join(text.split())[-500:]}"


async def _stop(process: Process, stdin: ByteSendStream) -> None:
    with anyio.move_on_after(_EXIT_GRACE), suppress(*_CLOSED):
        await stdin.aclose()
        await process.wait()
    await terminate_posix_process_tree(process, _EXIT_GRACE)
    with anyio.move_on_after(_EXIT_GRACE), suppress(*_CLOSED):
        await process.aclose()
