"""A REST server and a scripted model, for the tests that create agents from descriptions."""

import json
import re
from contextlib import contextmanager

from ripstop.models import providers
from tests.support.tool_servers import RestMock

TOOLS = {
    "find_invoice": "Find an invoice by its number.",
    "send_refund": "Send a refund to a customer.",
    "pay_salary": "Pay a salary to an employee.",
    "get_forecast": "Get the weather \x1b[2J[bold]forecast.",
}
READS = ["find_invoice", "get_forecast"]


@contextmanager
def serving():
    with RestMock() as server:
        server.schema = 200, [{"name": name, "description": description} for name, description in TOOLS.items()]
        yield server


def script_the_model(monkeypatch):
    """It calls the tool that follows `use-` in the query, then repeats the last message. LiteLLM is never loaded."""

    def complete(model, messages, **options):
        last, message = messages[-1], {"role": "assistant", "content": f"Heard: {messages[-1]['content']}"}
        if last["role"] == "user" and (wanted := re.search(r"use-(\w+)", last["content"])):
            function = {"name": wanted[1], "arguments": json.dumps({})}
            message |= {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}
        usage = {"tokens": 2, "input_tokens": 1, "output_tokens": 1, "usd": None, "known": True}
        return {"message": message, "finish_reason": "stop", "usage": usage}

    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "scripted")
    monkeypatch.setenv("RIPSTOP_MODEL", "openai/scripted")
    monkeypatch.setattr("ripstop.agents.model_calls.complete", complete)
    monkeypatch.setattr(providers, "_resolve", lambda model, gateway: providers._unlisted(model, "openai"))
    monkeypatch.setattr(providers, "destination", lambda info: {})
