"""Scripted tool servers on loopback, for the replies that a well-made server never gives."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = object()


class ScriptedServer(ThreadingHTTPServer):
    """`reply` is the answer to a call: a status and a body (JSON, bytes or chunks), or HANG_UP."""

    def __init__(self, *tools):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.tools = f"http://127.0.0.1:{self.server_port}", list(tools)
        self.reply, self.reply_headers = None, {}
        self.calls, self.headers_seen = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()


class RestMock(ScriptedServer):
    """It sends no Content-Type, like some real ones."""

    schema = None

    def answer(self, path, request):
        if path == "/schema":
            parameters = {"type": "object", "properties": {"amount": {"type": "number"}}}
            listed = [{"type": "function", "function": {"name": name, "parameters": parameters}} for name in self.tools]
            return self.schema or (200, listed)
        assert path == "/tools/call"
        self.calls.append(request)
        return self.reply or (200, {"result": f"did {request['name']}", "is_error": False})


class McpMock(ScriptedServer):
    """Streamable HTTP with sessions, one tool to a page."""

    session, endless = "first", False

    def answer(self, path, request):
        if request is None:
            return 405, b""
        self.reply_headers |= {"Content-Type": "application/json", "Mcp-Session-Id": self.session}
        if self.headers_seen[-1].get("Mcp-Session-Id", self.session) != self.session:
            return 404, b""
        match request["method"]:
            case "initialize":
                server = {"name": "mock", "version": "1"}
                result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}
            case "tools/list":
                page = int((request.get("params") or {}).get("cursor", 0))
                tools = [{"name": self.tools[page], "inputSchema": {"type": "object"}}]
                result = {"tools": tools} | ({"nextCursor": str(page + 1)} if self.tools[page + 1 :] else {})
                if self.endless:
                    result = {"tools": tools * 4000, "nextCursor": "0"}
            case "tools/call":
                self.calls.append(request["params"])
                if self.reply:
                    return self.reply
                result = {"content": [{"type": "text", "text": "done"}]}
            case _:
                return 400 if "id" in request else 202, b""
        return 200, {"jsonrpc": "2.0", "id": request["id"], "result": result}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.headers_seen.append(self.headers)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (answer := self.server.answer(self.path, json.loads(content) if content else None)) is HANG_UP:
            return
        status, body = answer
        with suppress(ConnectionError):
            self.send_response(status)
            for header in self.server.reply_headers.items():
                self.send_header(*header)
            self.end_headers()
            body = json.dumps(body).encode() if isinstance(body, dict | list) else body
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass


def flood():
    return (b" " * 2**20 for _ in range(40))


def deaf_socket():
    """Holds a port on which nothing listens, so that a connection is refused."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held, f"http://127.0.0.1:{held.getsockname()[1]}"
