"""A scripted stand-in for a language model: a loopback server on OpenAI's wire format, reached through LiteLLM."""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from ripstop.search.embeddings import embedder
from ripstop.testing import openai_wire
from ripstop.testing.loopback import LoopbackServer, Request, Response

Message = dict[str, Any]

_CALL_ID = re.compile(r"call_(\d+)_\d+")


@dataclass(frozen=True)
class Reply:
    """One scripted answer. With no `message` and status 200, it has no choices."""

    message: Message | None = None
    finish_reason: str = "stop"
    status: int = 200
    error: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    reports_usage: bool = True
    broken_off: bool = False

    @property
    def fails(self) -> bool:
        return self.message is None or self.broken_off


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


def too_long() -> Reply:
    """A provider's refusal of a prompt that does not fit the context window."""
    return http_error(400, "This model's maximum context length is exceeded. Please reduce the length of the messages.")


def broken_off(reply: Reply | str) -> Reply:
    """A reply whose connection is lost before its end."""
    return replace(_as_reply(reply), broken_off=True)


def without_usage(reply: Reply | str) -> Reply:
    """A reply from a server that reports no usage."""
    return replace(_as_reply(reply), reports_usage=False)


def tool_results(messages: Sequence[Message]) -> list[str]:
    """What the tools have told the model so far, in order."""
    return [message["content"] for message in messages if message["role"] == "tool"]


class Prompter:
    """Finds a request's reply in a script.

    A list is indexed by the replies that the conversation has had, so one script serves many runs and a repeated
    request gets the same reply. A failure in a list happens once to each prompt, or every time if it comes last.
    """

    def __init__(self) -> None:
        self._failures: Counter[tuple[int, int, str]] = Counter()
        self._lock = threading.Lock()

    def reply(self, script: Script, messages: list[Message]) -> Reply:
        turn = _turn(messages)
        try:
            reply = _as_reply(script(messages)) if callable(script) else self._from_list(script, messages, turn)
        except Exception as error:  # a 400 is not retried, so the script's fault shows at once
            return http_error(400, f"The script raised {error!r}.")
        if not reply.message or "tool_calls" not in reply.message:
            return reply
        named = [
            asked | {"id": f"call_{turn}_{index}"} if asked["id"] is None else asked
            for index, asked in enumerate(reply.message["tool_calls"])
        ]
        return replace(reply, message=reply.message | {"tool_calls": named})

    def _from_list(self, script: Sequence[Reply | str], messages: list[Message], turn: int) -> Reply:
        attempts, answered = [], 0
        for reply in map(_as_reply, script):
            if answered == turn:
                attempts.append(reply)
            answered += not reply.fails
        if not attempts:
            return http_error(400, f"The script has {answered} replies, and reply {turn + 1} was asked for.")
        prompt = next((str(message["content"]) for message in messages if message["role"] == "user"), "")
        with self._lock:
            reply = attempts[min(self._failures[id(script), turn, prompt], len(attempts) - 1)]
            if reply.fails:
                self._failures[id(script), turn, prompt] += 1
        return reply


class ScriptedModel:
    """Answers from a script, not from a model: a list of replies, or a function of the request's messages.

    Inside the `with` block, this process's environment points LiteLLM's OpenAI provider here; `env` does the same
    for other processes. `usd_per_million` is the price of input and output tokens.
    """

    model = "openai/scripted"

    def __init__(self, script: Script, *, usd_per_million: tuple[float | str, float | str] | None = None) -> None:
        self.script = script
        self.usd_per_million = usd_per_million and [Decimal(str(price)) for price in usd_per_million]
        self.requests: list[dict[str, Any]] = []
        self.env: dict[str, str] = {}
        self._prompter = Prompter()

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        server = LoopbackServer(self._answer)
        self._cleanup.callback(server.stop)
        base = f"{server.url}/v1"
        self.env = {"OPENAI_API_BASE": base, "OPENAI_BASE_URL": base, "OPENAI_API_KEY": "no-key-is-needed"}
        if self.usd_per_million:
            self.env["RIPSTOP_PROVIDERS"] = self._price_list(*self.usd_per_million)
        self._outer = {name: os.environ[name] for name in self.env if name in os.environ}
        os.environ.update(self.env)
        return self

    def __exit__(self, *_: object) -> None:
        for name in self.env:
            os.environ.pop(name, None)
        os.environ.update(self._outer)
        self._cleanup.close()

    def respond(self, request: dict[str, Any], script: Script) -> Response:
        """Record a request, and answer it from `script`. One for embeddings gets hashed words, and is not recorded."""
        if "messages" not in request:
            return _embeddings(request)
        self.requests.append(request)
        reply = self._prompter.reply(script, request["messages"])
        if reply.status != 200:
            return Response({"error": {"message": reply.error, "type": "scripted_error"}}, reply.status, reply.headers)
        limit = request.get("max_completion_tokens") or request.get("max_tokens")
        message, written, is_cut = openai_wire.within(reply.message or {}, limit)
        usage = (openai_wire.count_input(request), written) if reply.reports_usage else None
        reason = "length" if is_cut else reply.finish_reason
        return openai_wire.respond(request, message, reason, usage, cut=reply.broken_off)

    def _answer(self, request: Request) -> Response:
        return self.respond(request.body, self.script)

    def _price_list(self, read: Decimal, written: Decimal) -> str:
        """The price is kept in a file, so that workers in other processes see it too."""
        path = Path(self._cleanup.enter_context(TemporaryDirectory())) / "providers.json"
        prices = {"input-usd-per-million": str(read), "output-usd-per-million": str(written)}
        path.write_text(json.dumps({"openai": prices}))
        return str(path)


def _embeddings(request: dict[str, Any]) -> Response:
    texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
    vectors = embedder("scripted").embed(texts).tolist()
    rows = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(len(text.split()) for text in texts))
    return Response({"object": "list", "data": rows, "model": request["model"], "usage": usage})


def _as_reply(reply: Reply | str) -> Reply:
    return say(reply) if isinstance(reply, str) else reply


def _turn(messages: list[Message]) -> int:
    """How many replies there have been. A call's id also counts those that a context window has dropped."""
    turn = 0
    for message in messages:
        if message["role"] == "assistant":
            numbered = _CALL_ID.fullmatch((message.get("tool_calls") or [{}])[0].get("id") or "")
            turn = max(turn, int(numbered[1]) if numbered else 0) + 1
    return turn
