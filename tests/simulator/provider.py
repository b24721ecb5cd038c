"""A scripted stand-in for LiteLLM and the model behind it. No real model is asked, and it keeps its own bill.

A prompt is JSON. `id` names it, `calls` lists the tool calls to make, and `accounts` the budgets that cover it.
"""

import json
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import patch

from ripstop import current_step

MODEL, FALLBACK = "scripted/large", "scripted/small"
_PRICES = {MODEL: (Decimal("0.00001"), Decimal("0.00004")), FALLBACK: (Decimal("0.000005"), Decimal("0.00002"))}
_USUAL_REPLY = 300  # tokens, for a request with no max_tokens
_MOST_ROUNDS = 3  # of tool calls for one prompt


class HttpError(Exception):
    def __init__(self, status, retry_after=None):
        super().__init__(f"the scripted provider answers {status}")
        self.status_code = status
        self.litellm_response_headers = {"retry-after": retry_after} if retry_after else {}


@dataclass(eq=False)
class Request:
    run: str
    key: str
    task: dict  # the prompt
    history: list  # the messages of a session's earlier turns
    messages: list  # from the prompt on
    cost: Counter = field(default_factory=lambda: Counter(calls=1))  # by a budget's units
    reply: dict | None = None


class Provider:
    # What the engine reads of LiteLLM, besides the methods without an underscore.
    api_key, provider_list = "no-key-is-needed", ("scripted",)

    def __init__(self, sim):
        self._sim, self._random = sim, sim.random
        self.requests = []
        self.model_cost = {
            model: {"input_cost_per_token": float(read), "output_cost_per_token": float(written)}
            for model, (read, written) in _PRICES.items()
        }

    def in_place_of_litellm(self):
        return patch("ripstop.models.library._import_litellm", lambda: self)

    def cost_per_token(self, model, read, written, **_):
        return read * _PRICES[model][0], written * _PRICES[model][1]

    def completion(self, *, model, messages, tools=(), max_tokens=None, **_):
        sim = self._sim
        self._wait()
        request = self._receive(messages)
        if sim.faults.strikes("model_refuses"):
            raise self._random.choice((HttpError(429), HttpError(429, retry_after="0.3"), HttpError(400)))
        request.reply = self._reply(request, [tool["function"]["name"] for tool in tools])
        # The dearest that a provider can be: a token for each byte, and often nearly all of max_tokens.
        read, most = len(json.dumps(messages)) + len(json.dumps(tools)), (max_tokens or _USUAL_REPLY) - 1
        written = self._random.choice((most, self._random.randint(1, most)))
        request.cost.update(tokens=read + written, usd=sum(self.cost_per_token(model, read, written)))
        sim.note(f"BILL {request.task['id']}: {read + written} tokens for {request.reply}")
        self._wait()
        if sim.faults.strikes("model_breaks_off"):
            raise HttpError(self._random.choice((408, 500)))
        usage = SimpleNamespace(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
        choice = SimpleNamespace(
            message=SimpleNamespace(model_dump=lambda **_: deepcopy(request.reply)),
            finish_reason="tool_calls" if "tool_calls" in request.reply else "stop",
        )
        return SimpleNamespace(choices=[choice], usage=None if sim.faults.strikes("model_omits_usage") else usage)

    def _receive(self, messages):
        step, messages = current_step(), [each for each in messages if each["role"] != "system"]
        prompt = max(index for index, each in enumerate(messages) if each["role"] == "user")
        task = json.loads(messages[prompt]["content"])
        self.requests.append(Request(step.run, step.key, task, messages[:prompt], messages[prompt:]))
        self._sim.note(f"asks the model for {step.run} {step.key}")
        return self.requests[-1]

    def _reply(self, request, offered):
        """It makes the prompt's calls, now and then twice in a reply or again later. No two answers are alike."""
        number, calls = len(self.requests), request.task.get("calls", [])
        rounds = sum("tool_calls" in each for each in request.messages)
        repeats = calls and rounds < _MOST_ROUNDS and self._sim.faults.strikes("model_repeats")
        if not calls or (rounds and not repeats):
            return {"role": "assistant", "content": f"Answer {number} to {request.task['id']}"}
        if calls[0][0] not in offered:  # its only tool is another agent
            calls = [(offered[0], {"prompt": json.dumps(request.task)})]
        if repeats and not rounds:
            calls = [*calls, calls[0]]
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        made = [{"id": f"call{number}_{at}", "type": "function", "function": each} for at, each in enumerate(functions)]
        return {"role": "assistant", "tool_calls": made}

    def _wait(self):
        slow = self._sim.faults.strikes("slow_model")
        self._sim.faults.pause(self._random.uniform(0.2, 3) if slow else 0, danger=3)
