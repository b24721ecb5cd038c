"""A small HTTP server on loopback that answers JSON requests, whole or in pieces."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass(frozen=True)
class Request:
    path: str
    headers: Mapping[str, str]  # names in lower case
    body: dict[str, Any]


@dataclass(frozen=True)
class Response:
    """`body` is sent as JSON, unless there are `pieces` to stream."""

    body: Any = None
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    pieces: Iterable[str] | None = None


def event(data: Any) -> str:
    """One server-sent event."""
    return f"data: {json.dumps(data)}\n\n"


class LoopbackServer(ThreadingHTTPServer):
    """Serves from when it is made until `stop`."""

    request_queue_size = 256

    def __init__(self, answer: Callable[[Request], Response]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), name="scripted-model", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stay quiet: tests kill workers in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackServer
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.answer(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        pieces, headers = response.pieces, {"Content-Type": "text/event-stream"}
        if pieces is None:
            pieces = [json.dumps(response.body)]
            headers = {"Content-Type": "application/json", "Content-Length": str(len(pieces[0]))}
        self.send_response(response.status)
        for name, value in {**headers, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet."""
