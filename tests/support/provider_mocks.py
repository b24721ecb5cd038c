"""Mocks of providers' wire formats, on loopback in this process. They answer from a script and count what they bill.

with AnthropicMock([call("refund", {"amount": 5}), "Paid."]) as mock:
    complete(mock.model, ...)  # `mock.env` points other processes here too
assert mock.spent_usd < 1
"""

import json
import os
import threading
from decimal import Decimal
from unittest.mock import patch

from ripstop.testing import openai_wire
from ripstop.testing.loopback import LoopbackServer, Response, event
from ripstop.testing.openai_wire import words
from ripstop.testing.scripted_model import Prompter

KEY = "mock-key-0123456789"
SIGNATURE = "c2lnbmVkIGJ5+/dGhlIG1vY2s="
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": SIGNATURE}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}


class ProviderMock:
    """`script` is as for ScriptedModel, though a function sees only roles and text. Or one fixed Response."""

    def __init__(self, script):
        self.script, self.requests = script, []
        self.calls = self.input_tokens = self.output_tokens = 0
        self._prompter, self._lock = Prompter(), threading.Lock()

    def __enter__(self):
        self._server = LoopbackServer(self._answer)
        self.url = self._server.url
        self.env = self._environment()
        self._patched = patch.dict(os.environ, self.env)
        self._patched.start()
        return self

    def __exit__(self, *_):
        self._patched.stop()
        self._server.stop()

    @property
    def spent_tokens(self):
        return self.input_tokens + self.output_tokens

    @property
    def spent_usd(self):
        read, written = map(Decimal, self.usd_per_million)
        return (self.input_tokens * read + self.output_tokens * written) / 10**6

    def _answer(self, request):
        if request.path.endswith("/api/show"):  # LiteLLM asks Ollama about its model
            return Response({"template": "{{ .Tools }}", "capabilities": ["completion", "tools"], "model_info": {}})
        self.requests.append(request)
        if isinstance(self.script, Response):
            return self.script
        reply = self._prompter.reply(self.script, self._messages(request.body))
        if reply.status != 200:
            return Response(self._error(reply.status, reply.error), reply.status, reply.headers)
        message, written, is_cut = openai_wire.within(reply.message or {}, self._limit(request.body))
        read = len(json.dumps(request.body.get("tools", [])) + json.dumps(self._messages(request.body))) // 4
        with self._lock:
            self.calls += 1
            self.input_tokens += read
            self.output_tokens += written
        usage = (read, written) if reply.reports_usage else None
        return self._reply(request, message, "length" if is_cut else reply.finish_reason, usage, reply.broken_off)

    def _messages(self, body):
        return body["messages"]

    def _limit(self, body):
        return body.get("max_completion_tokens") or body.get("max_tokens")


class OpenAIMock(ProviderMock):
    model, usd_per_million = "openai/gpt-4o-mini", ("0.15", "0.60")

    def _environment(self):
        return {"OPENAI_API_BASE": f"{self.url}/v1", "OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": KEY}

    def _error(self, status, text):
        return {"error": {"message": text, "type": "invalid_request_error", "param": None, "code": None}}

    def _reply(self, request, message, reason, usage, broken_off):
        return openai_wire.respond(request.body, message, reason, usage, cut=broken_off)


class ResponsesMock(OpenAIMock):
    """OpenAI's Responses API, where LiteLLM sends the newer models' requests. Reasons before it answers."""

    model, usd_per_million = "openai/gpt-5-codex", ("1.25", "10")

    def _messages(self, body):
        roles = {"reasoning": "assistant", "function_call_output": "tool"}
        turns = [(roles.get(each.get("type")) or each.get("role"), each) for each in body["input"]]
        return [{"role": role, "content": json.dumps(each)} for role, each in turns if role]

    def _limit(self, body):
        return body.get("max_output_tokens")

    def _reply(self, request, message, reason, usage, broken_off):
        items = [REASONING] if "tool_calls" in message else []
        if text := message.get("content"):
            parts = [{"type": "output_text", "text": text, "annotations": []}]
            items += [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": parts}]
        for each in message.get("tool_calls", ()):
            items += [{"type": "function_call", "id": f"fc_{each['id']}", "call_id": each["id"], **each["function"]}]
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": request.body["model"], "output": []}
        whole = head | {"status": "completed", "output": items}
        if reason == "length":
            whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        if usage:
            whole["usage"] = {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)}
        if not request.body.get("stream"):
            return Response(whole)
        events = [{"type": "response.created", "response": head | {"status": "in_progress"}}]
        for index, item in enumerate(items):
            events += [each | {"output_index": index} for each in self._events(item)]
        if not broken_off:
            events += [{"type": f"response.{whole['status']}", "response": whole}]
        return Response(pieces=[f"event: {each['type']}\n{event(each)}" for each in events])

    def _events(self, item):
        empty, kind, text = {}, "", ""
        if item["type"] == "message":
            empty, kind, text = {"content": []}, "output_text", item["content"][0]["text"]
        elif item["type"] == "function_call":
            empty, kind, text = {"arguments": ""}, "function_call_arguments", item["arguments"]
        yield {"type": "response.output_item.added", "item": item | empty}
        for word in words(text):
            yield {"type": f"response.{kind}.delta", "item_id": item["id"], "content_index": 0, "delta": word}
        yield {"type": "response.output_item.done", "item": item}


class AnthropicMock(ProviderMock):
    """Thinks before it calls a tool."""

    model, usd_per_million = "anthropic/claude-haiku-4-5", ("1", "5")

    def _environment(self):
        return {"ANTHROPIC_API_BASE": self.url, "ANTHROPIC_API_KEY": KEY}

    def _messages(self, body):
        system = [{"role": "system", "content": block["text"]} for block in body.get("system", [])]
        return system + [{"role": each["role"], "content": json.dumps(each["content"])} for each in body["messages"]]

    def _error(self, status, text):
        kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "api_error", 529: "overloaded_error"}
        return {"type": "error", "error": {"type": kinds.get(status, "invalid_request_error"), "message": text}}

    def _reply(self, request, message, reason, usage, broken_off):
        blocks = [THINKING] if "tool_calls" in message else []
        blocks += [{"type": "text", "text": message["content"]}] if message.get("content") else []
        blocks += [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in _calls(message)]
        stop = {"stop_reason": {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}[reason]}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.body["model"]}
        read, written = usage or (0, 0)
        if not request.body.get("stream"):
            return Response(
                head | stop | {"content": blocks, "usage": {"input_tokens": read, "output_tokens": written}}
            )
        opening = head | {"content": [], "usage": {"input_tokens": read, "output_tokens": min(written, 1)}}
        events = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(blocks):
            empty, deltas = self._pieces(block)
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        if not broken_off:
            events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}}]
            events += [{"type": "message_stop"}]
        return Response(pieces=[f"event: {each['type']}\n{event(each)}" for each in events])

    def _pieces(self, block):
        if block["type"] == "text":
            return {"text": ""}, [{"type": "text_delta", "text": word} for word in words(block["text"])]
        if block["type"] == "tool_use":
            pieces = words(json.dumps(block["input"]))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        thoughts = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
        return {"thinking": "", "signature": ""}, [*thoughts, {"type": "signature_delta", "signature": SIGNATURE}]


class GeminiMock(ProviderMock):
    """Signs the first call of a reply."""

    model, usd_per_million = "gemini/gemini-2.5-flash", ("0.30", "2.50")

    def _environment(self):
        return {"GEMINI_API_BASE": f"{self.url}/v1beta", "GEMINI_API_KEY": KEY}

    def _messages(self, body):
        turns = [each | {"role": "system"} for each in [body.get("system_instruction")] if each] + body["contents"]
        roles = {"model": "assistant", "system": "system"}
        return [{"role": roles.get(each.get("role"), "user"), "content": json.dumps(each["parts"])} for each in turns]

    def _limit(self, body):
        config = body.get("generationConfig", {})
        return config.get("max_output_tokens") or config.get("maxOutputTokens")

    def _error(self, status, text):
        kinds = {401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL", 503: "UNAVAILABLE"}
        return {"error": {"code": status, "message": text, "status": kinds.get(status, "INVALID_ARGUMENT")}}

    def _reply(self, request, message, reason, usage, broken_off):
        text = message.get("content") or ""
        calls = [{"functionCall": {"name": name, "args": given}} for _, name, given in _calls(message)]
        if calls:
            calls[0]["thoughtSignature"] = SIGNATURE
        end = {"finishReason": "MAX_TOKENS" if reason == "length" else "STOP"}
        counts = {}
        if usage:
            names = ("promptTokenCount", "candidatesTokenCount", "totalTokenCount")
            counts["usageMetadata"] = dict(zip(names, (*usage, sum(usage)), strict=True))

        def body(parts, **more):
            return {"candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, **more}] * bool(message)}

        if "streamGenerateContent" not in request.path:
            return Response(body([{"text": text}] * bool(text) + calls, **end) | counts)
        chunks = [body([{"text": word}]) for word in words(text)] + [body(calls)] * bool(calls)
        return Response(pieces=map(event, chunks + [body([{"text": ""}], **end) | counts] * (not broken_off)))


class OllamaMock(ProviderMock):
    model, usd_per_million = "ollama/llama3.1", ("0", "0")

    def _environment(self):
        return {"OLLAMA_API_BASE": self.url}

    def _limit(self, body):
        return body.get("options", {}).get("num_predict")

    def _error(self, status, text):
        return {"error": text}

    def _reply(self, request, message, reason, usage, broken_off):
        def body(content, **more):
            said = {"role": "assistant", "content": content, **more}
            return {
                "model": request.body["model"],
                "created_at": "2030-01-01T00:00:00Z",
                "message": said,
                "done": False,
            }

        text = message.get("content") or ""
        calls = [{"function": {"name": name, "arguments": given}} for _, name, given in _calls(message)]
        end = {"done": True, "done_reason": "length" if reason == "length" else "stop"}
        if usage:
            end |= {"prompt_eval_count": usage[0], "eval_count": usage[1]}
        if not request.body.get("stream"):
            return Response(body(text, **({"tool_calls": calls} if calls else {})) | end)
        lines = [*map(body, words(text)), *(body("", tool_calls=[each]) for each in calls)]
        lines += [body("") | end] * (not broken_off)
        pieces = [json.dumps(line) + "\n" for line in lines]
        return Response(pieces=pieces, headers={"Content-Type": "application/x-ndjson"})


def _calls(message):
    """These formats carry arguments as an object, so cut ones arrive empty."""
    for call in message.get("tool_calls", ()):
        try:
            arguments = json.loads(call["function"]["arguments"])
        except ValueError:
            arguments = {}
        yield call["id"], call["function"]["name"], arguments
