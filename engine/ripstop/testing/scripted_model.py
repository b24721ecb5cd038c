"""A scripted stand-in for a language model: a loopback server on OpenAI's wire format, reached through LiteLLM."""

import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Message = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """One scripted answer. With no `message` and status 200, it has no choices."""

    message: Message | None = None
    finish_reason: str = "stop"
    status: int = 200
    error: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


Script = Sequence[Reply | str] | Callable[[list[Message]], Reply | str]


def say(text: str, *, finish_reason: str = "stop") -> Reply:
    """A reply in words. In a script, a plain string means the same."""
    return Reply({"role": "assistant", "content": text}, finish_reason)


def call(tool: str, arguments: Mapping[str, Any] | str | None = None, *, id: str | None = None) -> Reply:
    """A reply that calls one tool. Arguments given as text are sent as they are, so they can be malformed."""
    text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments or {}))
    asked = {"id": id, "type": "function", "function": {"name": tool, "arguments": text}}
    return Reply({"role": "assistant", "content": None, "tool_calls": [asked]}, "tool_calls")


def calls(*several: Reply, finish_reason: str = "tool_calls") -> Reply:
    """A reply that makes several calls at once: `calls(call("a"), call("b"))`."""
    asked = [each for reply in several for each in (reply.message or {})["tool_calls"]]
    return Reply({"role": "assistant", "content": None, "tool_calls": asked}, finish_reason)


def http_error(status: int, message: str = "A scripted error.", *, retry_after: float | None = None) -> Reply:
    """A provider's error."""
    headers = {} if retry_after is None else {"Retry-After": f"{retry_after:g}"}
    return Reply(status=status, error=message, headers=headers)


def tool_results(messages: Sequence[Message]) -> list[str]:
    """What the tools have told the model so far, in order."""
    return [message["content"] for message in messages if message["role"] == "tool"]


class ScriptedModel:
    """Answers from a script, not from a model.

    A list is indexed by the number of assistant messages in the request, so one script serves many runs and a
    repeated request gets the same reply. A function is given the request's messages. Inside the `with` block,
    this process's environment points LiteLLM's OpenAI provider here; `env` does the same for other processes.
    """

    model = "openai/scripted"

    def __init__(self, script: Script) -> None:
        self.script = script
        self.requests: list[dict[str, Any]] = []
        self.env: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._server = _Server(self._answer)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), name="scripted-model", daemon=True).start()
        base = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.env = {"OPENAI_API_BASE": base, "OPENAI_BASE_URL": base, "OPENAI_API_KEY": "no-key-is-needed"}
        self._outer = {name: os.environ[name] for name in self.env if name in os.environ}
        os.environ.update(self.env)
        return self

    def __exit__(self, *_: object) -> None:
        for name in self.env:
            os.environ.pop(name, None)
        os.environ.update(self._outer)
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: dict[str, Any]) -> tuple[Reply, dict[str, Any]]:
        self.requests.append(request)
        messages = request["messages"]
        turn = sum(message["role"] == "assistant" for message in messages)
        reply = self._reply(messages, turn)
        if reply.status != 200:
            return reply, {"error": {"message": reply.error, "type": "scripted_error"}}
        return reply, _completion(reply, messages, turn)

    def _reply(self, messages: list[Message], turn: int) -> Reply:
        if callable(self.script):
            try:
                reply = self.script(messages)
            except Exception as error:  # a 400 is not retried, so the script's fault shows at once
                return http_error(400, f"The script raised {error!r}.")
        elif turn < len(self.script):
            reply = self.script[turn]
        else:
            return http_error(400, f"The script has {len(self.script)} replies, and reply {turn + 1} was asked for.")
        return say(reply) if isinstance(reply, str) else reply


def _completion(reply: Reply, messages: list[Message], turn: int) -> dict[str, Any]:
    message = dict(reply.message or {})
    if "tool_calls" in message:
        message["tool_calls"] = [
            asked | {"id": f"call_{turn}_{index}"} if asked["id"] is None else asked
            for index, asked in enumerate(message["tool_calls"])
        ]
    read, written = (len(json.dumps(each)) // 4 for each in (messages, message))  # about four characters a token
    return {
        "id": f"scripted-{turn}",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}] if message else [],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, answer: Callable[[dict[str, Any]], tuple[Reply, dict[str, Any]]]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stay quiet: tests kill workers in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        reply, body = self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        data = json.dumps(body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: `requests` is the record."""
