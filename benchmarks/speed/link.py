"""A slow link to a server on loopback, which notes each round trip.

It has a process of its own, so that it waits for nobody's GIL. It is not the tests' proxy, as asyncio rounds each wait
up to a millisecond, which would nearly double so short a delay.
"""

import select
import socket
import statistics
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.processes import Processes

_PINGS = 50


class Link:
    """Adds `round_trip` seconds, half each way, before the PostgreSQL at `database_url`. It ends with `processes`."""

    def __init__(self, processes: Processes, database_url: str, round_trip: float) -> None:
        self._direct_url, self._log = database_url, processes.folder / "trips"
        port = urlsplit(database_url).port
        self.process = processes.python("-m", __name__, port, round_trip, self._log, cwd=Path(__file__).parents[2])
        self.url = database_url.replace(f":{port}/", f":{self.process.wait_for('ready').split()[-1]}/")

    def trips(self, since: float, until: float) -> int:
        """How many times, between two readings of time.time(), a client began to send after it had had an answer."""
        return sum(since <= float(line) < until for line in self._log.read_text().split())

    def added_ms(self) -> float:
        """What the link really adds to a query."""
        return 1000 * (_ping(self.url) - _ping(self._direct_url))


def _ping(url: str) -> float:
    times = []
    with psycopg.connect(url, autocommit=True) as connection:
        for _ in range(_PINGS):
            began = time.perf_counter()
            connection.execute("SELECT 1")
            times.append(time.perf_counter() - began)
    return statistics.median(times)


class _Relay:
    def __init__(self, port: int, round_trip: float, log: Path) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self._port, self._delay, self._log = port, round_trip / 2, log.open("wb", buffering=0)
        self._other_end: dict[socket.socket, socket.socket] = {}
        self._answered: set[socket.socket] = set()  # the clients whose next packet begins a trip
        self._clients: set[socket.socket] = set()
        self._under_way: deque[tuple[float, socket.socket, bytes]] = deque()

    def serve(self) -> None:
        while True:
            wait = max(self._under_way[0][0] - time.monotonic(), 0) if self._under_way else None
            for source in select.select([self.listener, *self._other_end], [], [], wait)[0]:
                if source is self.listener:
                    self._accept()
                elif source in self._other_end:
                    self._receive(source)
            while self._under_way and self._under_way[0][0] <= time.monotonic():
                self._deliver(*self._under_way.popleft()[1:])

    def _accept(self) -> None:
        client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._other_end |= {client: server, server: client}
        self._clients.add(client)
        self._answered.add(client)

    def _receive(self, source: socket.socket) -> None:
        """An empty packet stands for the close."""
        target, packet = self._other_end[source], b""
        with suppress(OSError):
            packet = source.recv(1 << 16)
        self._under_way.append((time.monotonic() + self._delay, target, packet))
        if not packet:
            del self._other_end[source], self._other_end[target]
            self._clients -= {source, target}
            self._answered -= {source, target}
            source.close()
        elif source in self._answered:
            self._answered.remove(source)
            self._log.write(b"%f\n" % time.time())

    def _deliver(self, target: socket.socket, packet: bytes) -> None:
        if not packet:
            target.close()
            return
        with suppress(OSError):
            target.sendall(packet)
        if target in self._clients:
            self._answered.add(target)


if __name__ == "__main__":
    relay = _Relay(int(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3]))
    print("ready on port", relay.listener.getsockname()[1])
    relay.serve()
