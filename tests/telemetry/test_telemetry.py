"""Traces, metrics and logs, from real workers."""

import json
import logging
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from ripstop import App, Client
from ripstop.client.connection import Connection
from ripstop.journal import api_tokens
from ripstop.testing import ScriptedModel, call
from ripstop.web import create_app
from tests.support.waiting import wait_until

SHOP = """
import logging, os
from opentelemetry import trace
from ripstop import App
app = App()

@app.step(effect="read")
async def look(text: str) -> str:
    with trace.get_tracer("shop").start_as_current_span("query"):
        logging.getLogger("shop").warning("key %s\\nforged", os.environ["SHOP_API_KEY"])
    return text

@app.workflow
async def inner(ctx):
    return await ctx.step(look, "private words")

@app.workflow
async def outer(ctx):
    ctx.log.info("before")
    await ctx.step(look.options(approval=True), "private words")
    ctx.log.info("after")
    return await ctx.child(inner, {})
"""


def objects(text):
    decoder = json.JSONDecoder()
    starts = [index + 1 for index in range(len(text)) if text.startswith("\n{", index)]
    return [decoder.raw_decode(text, start)[0] for start in starts]


def test_a_run_keeps_its_trace_and_logs_once_across_two_workers(processes):
    Path("shop.py").write_text(SHOP)
    env = {"OTEL_TRACES_EXPORTER": "console", "SHOP_API_KEY": "hunter2hunter2"}
    client = Client()
    with TracerProvider().get_tracer("test").start_as_current_span("request") as request:
        traced = client.start("outer", id="traced")
    runs, output = [traced, client.start("outer", id="plain")], ""
    for status in ("paused", "succeeded"):
        worker = processes.worker("shop.py", "--log-format", "JSON", env=env)
        assert [run.wait(30) for run in runs] == [status, status]
        worker.terminate()
        output += "\n" + worker.output()
        for approval in client.approvals():
            client.approve(approval.id, by="manager")

    assert "private words" not in output and "hunter2" not in output
    spans = [each for each in objects(output) if "context" in each]
    by_id = {span["context"]["span_id"]: span for span in spans}

    def path(span):
        parent = by_id.get(span["parent_id"])
        assert parent is None or parent["context"]["trace_id"] == span["context"]["trace_id"]
        return (*(path(parent) if parent else ()), span["name"])

    direct, nested = ("run outer", "step look", "query"), ("run outer", "run inner", "step look", "query")
    assert sorted(path(span) for span in spans if span["name"] == "query") == [nested, nested, direct, direct]
    parents = {span["attributes"]["ripstop.run"]: span["parent_id"] for span in spans if span["name"] == "run outer"}
    assert parents == {"traced": f"0x{request.context.span_id:016x}", "plain": None}
    records = [each for each in objects(output) if each.get("run") == "plain"]
    assert [(each["message"], each.get("step"), each.get("attempt")) for each in records] == [
        ("before", None, None),
        ("key ***\nforged", "look#1", 1),
        ("after", None, None),
    ]


def test_model_and_tool_spans_have_genai_attributes(monkeypatch):
    provider, exporter, app = TracerProvider(), InMemorySpanExporter(), App()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(
        "ripstop.runtime.telemetry.tracing._provider", lambda: provider
    )  # the global one cannot be unset

    @app.step(effect="read")
    def look() -> str:
        """Look."""
        raise LookupError("private words")

    app.agent("desk", model=ScriptedModel.model, instructions="private words", tools=[look])
    with ScriptedModel([call("look"), "private words"]):
        app.run("desk", {"prompt": "private words"})
    spans = exporter.get_finished_spans()
    first, tool, last = (span.attributes for span in spans if "gen_ai.operation.name" in span.attributes)
    assert (first["gen_ai.operation.name"], first["gen_ai.agent.name"]) == ("chat", "desk")
    assert (tool["gen_ai.tool.name"], tool["error.type"]) == ("look", "LookupError")
    assert last["gen_ai.response.finish_reasons"] == ("stop",)
    assert not any(word in span.to_json() for span in spans for word in ("private words", Path(__file__).name))


def test_a_text_line_cannot_be_forged():
    from ripstop.cli.logs import _Text

    record = logging.makeLogRecord({"msg": "a\nERROR b\r\x1b[2J", "ripstop_run": "r", "ripstop_attempt": 2})
    assert _Text().format(record).endswith(' run="r" attempt=2: a\n  ERROR b\\r\\u001b[2J')


def samples(text):
    families = text_string_to_metric_families(text)
    return {" ".join([s.name[len("ripstop_") :], *s.labels.values()]): s.value for f in families for s in f.samples}


@pytest.mark.parametrize("lag", [0.0, 60.0])
def test_metrics_count_the_journal_by_tenant(database_url, monkeypatch, lag):
    monkeypatch.setattr("ripstop.client.metrics._COMMIT_LAG", lag)
    monkeypatch.setattr("ripstop.client.metrics._LONGEST_REUSE", 0)
    app = App(database_url)

    @app.step
    def pay() -> None: ...

    @app.workflow
    async def held(ctx):
        await ctx.step(pay.options(approval=True))

    @app.workflow
    async def unserved(ctx):
        await ctx.step(pay.options(queue="far"))

    app.agent("desk", model=ScriptedModel.model, instructions="Answer.")
    acme, everyone = Client(database_url, tenant="acme"), app.client()
    with ScriptedModel(lambda messages: "Yes."), app.worker():
        acme.start("desk", {"prompt": "Well?"}).result(30)
        acme.start(held).wait(30)
        everyone.start(unserved)
        wait_until(lambda: samples(everyone.metrics()).get("oldest_ready_step_seconds far"))
    figures = samples(everyone.metrics())
    assert [figures[f"runs {status}"] for status in ("succeeded", "paused", "running", "failed")] == [1, 1, 1, 0]
    assert (figures["open_approvals"], figures["steps_in_doubt"], figures["model_calls"]) == (1, 0, 1)
    assert figures["model_tokens"] == sum(run.usage.tokens for run in everyone.runs())
    assert figures["oldest_approval_seconds"] > 0
    assert samples(Client(database_url, tenant="other").metrics())["model_calls"] == 0

    web = TestClient(create_app(app.settings))
    assert web.get("/metrics").status_code == 401
    token = api_tokens.create(Connection(app.settings, None).journal, "prometheus", [], "acme")
    seen = samples(web.get("/metrics", headers={"Authorization": f"Bearer {token}"}).text)
    assert (seen["runs running"], seen["runs paused"], "ready_steps far" in seen) == (0, 1, False)
