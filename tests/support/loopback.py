"""Web servers on loopback, a resolver that knows only them, and a fence around both."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from ripstop.tools.builtin import addresses


class Network:
    """Whatever the code under test does, it can connect only to servers that the test started."""

    def __init__(self, monkeypatch):
        self.own, self.names, self.lookups, self.strays, self._sites = set(), {}, [], [], []
        connect, listen = socket.socket.connect, socket.socket.listen

        def noted(sock, *backlog):
            listen(sock, *backlog)
            self.own.add(sock.getsockname()[:2])

        def fenced(sock, address):
            if tuple(address[:2]) not in self.own:
                self.strays.append(address)
                raise PermissionError(f"{address} is not a server of this test")
            return connect(sock, address)

        def numeric(host, port, *_, **__):
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (self.names.get(host, host), port))]

        monkeypatch.setattr(socket.socket, "connect", fenced)
        monkeypatch.setattr(socket.socket, "listen", noted)
        monkeypatch.setattr(socket, "getaddrinfo", numeric)
        monkeypatch.setattr(addresses, "resolve", self._resolve)

    def _resolve(self, host, port):
        self.lookups.append(host)
        if host not in self.names:
            raise socket.gaierror("no such name")
        return [self.names[host]]

    def site(self, name="api.test", address="127.0.0.1", tls=None):
        self._sites.append(site := Site(name, address, tls))
        self.names[name] = address
        return site

    def close(self):
        for site in self._sites:
            site.shutdown()
            site.server_close()


class Site(ThreadingHTTPServer):
    """Gives its `replies` in order, repeating the last. One is (status, body, headers) or a function of the socket."""

    def __init__(self, name, address, tls):
        super().__init__((address, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{name}:{self.server_address[1]}"
        self.requests, self.replies = [], [(200, {"ok": True}, {})]
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def server_bind(self):  # the inherited one looks up the machine's name
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        )
        reply = self.server.replies.pop(0) if self.server.replies[1:] else self.server.replies[0]
        with suppress(OSError):
            if callable(reply):
                return reply(self.connection)
            status, content, headers = reply
            if not isinstance(content, bytes):
                content, headers = json.dumps(content).encode(), {"content-type": "application/json", **headers}
            self.send_response(status)
            for header in {"content-length": len(content), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
