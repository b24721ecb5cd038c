"""A TCP proxy on loopback that can be slow, or go silent on one connection or on all."""

import asyncio
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

T = TypeVar("T")


class Connection:
    """While it is silent it delivers nothing, not even a close. Both ends still take it for open."""

    def __init__(self) -> None:
        self.is_open, self.is_silent = True, False
        self.used_at = time.monotonic()
        self.held = 0  # packets that met a silence


class Proxy:
    """Stands before the loopback server at `url`. Its own `url` is the same but for the port."""

    def __init__(self, url: str) -> None:
        target = urlsplit(url)
        if target.hostname != "127.0.0.1":
            raise ValueError(f"The proxy serves only 127.0.0.1, not {target.hostname}.")
        self.round_trip = 0.0  # seconds added, half in each direction
        self.delayed = 0  # packets
        self.connections: list[Connection] = []
        self._port = target.port
        self._is_black_hole = False
        self._awaited: bytes | None = None
        self._changed = asyncio.Event()
        self._tasks: dict[Connection, asyncio.Task[Any]] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = url.replace(f"127.0.0.1:{self._port}", f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def used_since(self, moment: float) -> list[Connection]:
        """The open connections that have carried something since a time on the monotonic clock."""
        return [each for each in self.connections if each.is_open and each.used_at >= moment]

    def lead_to(self, port: int) -> None:
        """New connections go to this loopback port, as when a name is given to another server."""
        self._port = port

    def silent(self) -> list[Connection]:
        return [each for each in self.connections if each.is_silent]

    def held(self) -> int:
        return sum(each.held for each in self.connections)

    def silence(self, connection: Connection) -> None:
        connection.is_silent = True

    def silence_next(self, carrying: bytes) -> None:
        """Silence the next connection that carries these bytes, before it delivers them."""
        self._awaited = carrying

    def black_hole(self) -> None:
        """Silence every connection, new ones too."""
        self._is_black_hole = True

    def heal(self, reset: bool = False) -> None:
        """End every fault. Silent connections deliver what they held or, with `reset`, lose it and are closed."""

        async def heal() -> None:
            if reset and (lost := [task for connection, task in self._tasks.items() if self._holds(connection)]):
                for task in lost:
                    task.cancel()
                await asyncio.wait(lost)
            for connection in self._tasks:
                connection.is_silent = False
            self.round_trip, self._is_black_hole, self._awaited = 0.0, False, None
            self._changed.set()
            self._changed.clear()

        self._run(heal())

    def close(self) -> None:
        async def end() -> None:
            self._server.close()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others)

        self._run(end())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _holds(self, connection: Connection) -> bool:
        return connection.is_silent or self._is_black_hole

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self.connections.append(connection := Connection())
        self._tasks[connection] = asyncio.current_task()
        writers, tasks = [to_client], []
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
                writers.append(to_server)
                deliveries = []
                for reader, writer in ((from_client, to_server), (from_server, to_client)):
                    packets: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
                    tasks.append(asyncio.create_task(self._receive(connection, reader, packets)))
                    deliveries.append(asyncio.create_task(self._deliver(connection, packets, writer)))
                tasks += deliveries
                await asyncio.wait(deliveries, return_when=asyncio.FIRST_COMPLETED)
        finally:
            connection.is_open = connection.is_silent = False
            del self._tasks[connection]
            for task in tasks:
                task.cancel()
            for writer in writers:
                writer.close()

    async def _receive(self, connection: Connection, reader: asyncio.StreamReader, packets: asyncio.Queue) -> None:
        """An empty packet stands for the close."""
        with suppress(OSError):
            while packet := await reader.read(1 << 16):
                if self._awaited is not None and self._awaited in packet and not connection.is_silent:
                    connection.is_silent, self._awaited = True, None
                connection.used_at = time.monotonic()
                self.delayed += self.round_trip > 0
                packets.put_nowait((connection.used_at + self.round_trip / 2, packet))
        packets.put_nowait((0.0, b""))

    async def _deliver(self, connection: Connection, packets: asyncio.Queue, writer: asyncio.StreamWriter) -> None:
        while True:
            due, packet = await packets.get()
            if (early := due - time.monotonic()) > 0:
                await asyncio.sleep(early)
            connection.held += self._holds(connection)
            while self._holds(connection):
                await self._changed.wait()
            if not packet or writer.is_closing():
                return
            writer.write(packet)
