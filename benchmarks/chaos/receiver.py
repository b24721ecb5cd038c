"""The bank's web server, on loopback. It can book late, answer garbage or be down, but a lookup never lies."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from random import Random
from socketserver import ThreadingTCPServer
from typing import Literal, Self
from urllib.parse import parse_qsl, urlsplit

from benchmarks.chaos.bank import Ledger

Mood = Literal["well", "late", "garbage", "down"]

DELAYS = 0.5, 3.0  # the least and most seconds by which a booking is late
IN_FLIGHT = 5.0  # the longest delay, and a margin for a busy machine. The audit checks that it was true.


def _reply(status: int, body: bytes, missing: int = 0) -> bytes:
    return b"HTTP/1.0 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body) + missing, body)


_GARBAGE = (
    _reply(502, b"<h1>Bad gateway</h1>"),
    _reply(200, b"<h1>Sign in to this network</h1>"),
    _reply(200, b'{"pai', missing=20),
    _reply(200, b'{"maintenance": true}'),
    _reply(200, b""),
    _reply(408, b""),
    _reply(409, b'{"error": "try again"}'),
    b"\x15\x03\x01 not HTTP\r\n",
)
_HUNG_UP = b""


class Receiver(ThreadingTCPServer):
    """`POST /?payment=&amount=&sent=[&key=]` pays, and `GET /?payment=` lists what was paid."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, ledger: Ledger, random: Random) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.mood: Mood = "well"
        self.mistreated: list[Mood] = []  # one for each request
        self.booked_late: list[float] = []  # seconds after the request was sent
        self._ledger, self._random = ledger, random
        self._bookings: list[threading.Timer] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], name="receiver").start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        self.wait_for_bookings()

    def answer(self, pays: bool, query: dict[str, str]) -> bytes:
        mood = self.mood
        if mood == "well" or (mood == "late" and not pays):
            answer = {"fresh": self._pay(query)} if pays else {"paid": self._ledger.amounts(query["payment"])}
            return _reply(200, json.dumps(answer).encode())
        self.mistreated.append(mood)
        if mood == "down":
            return _HUNG_UP
        if mood == "late":
            self._bookings.append(booking := threading.Timer(self._random.uniform(*DELAYS), self._book_late, [query]))
            booking.start()
            return self._random.choice([_reply(504, b""), _HUNG_UP])
        if pays and self._random.random() < 0.75:  # the same garbage may mean either
            self._pay(query)
        return self._random.choice(_GARBAGE)

    def wait_for_bookings(self) -> None:
        for booking in self._bookings:
            booking.join()

    def _book_late(self, query: dict[str, str]) -> None:
        self._pay(query)
        self.booked_late.append(time.time() - float(query["sent"]))

    def _pay(self, query: dict[str, str]) -> bool:
        return self._ledger.pay(query["payment"], int(query["amount"]), query.get("key"))


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def answer(self) -> None:
        reply = self.server.answer(self.command == "POST", dict(parse_qsl(urlsplit(self.path).query)))
        self.wfile.write(reply)

    do_GET = do_POST = answer

    def handle(self) -> None:
        with suppress(ConnectionError):  # the caller was killed
            super().handle()
