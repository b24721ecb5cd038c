"""`ripstop mcp`, with the real MCP client."""

import asyncio
import json
import os
import sys
from pathlib import Path

import jsonschema
import mcp
import pytest
from pydantic import BaseModel

from ripstop import App, Client, Context, UsageError
from ripstop.cli.mcp.stdio import as_server
from ripstop.cli.mcp.tools import RunTools


class Line(BaseModel):
    count: int


def test_another_agent_starts_and_follows_a_run_that_only_a_person_approves(shop):
    shop.write_text(shop.read_text() + '\nprint("loading")\n')
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "ripstop", "mcp", "shop.py"], env=dict(os.environ)
    )

    async def talk():
        async with mcp.Client(command) as caller:

            async def call(tool, **arguments):
                return (await caller.call_tool(tool, {"wait": 50, **arguments})).structured_content

            names = {tool.name for tool in (await caller.list_tools()).tools}
            assert {name for name in names if not name.startswith("start_")} == {"get_run"}
            for _ in range(2):
                paused = await call("start_main", inputs={"amount": "12.50"}, id="ticket")
            assert paused["status"] == "paused"
            (need,) = paused["needs_person"]
            assert need == {"run": "ticket", "kind": "approval", "about": "pay", "role": "manager"} | {
                "summary": None,
                "why": "Every call of pay needs approval.",
                "approvers": 1,
                "approved_by": [],
                "edited_by": None,
                "escalated_to": None,
            }
            (approval,) = Client().approvals()
            assert approval.id not in json.dumps(paused) and not Path("ledger").exists()
            Client().approve(approval.id, by="ann")
            await asyncio.to_thread(Client().get("ticket").result, 60)
            assert (await call("get_run", id="ticket"))["result"] == "paid 12.50"
            assert (await call("start_noisy"))["result"] == "caf\u00e9"
            assert (await call("start_doubt"))["needs_person"][0]["kind"] == "in_doubt"

    asyncio.run(talk())
    assert Path("ledger").read_text() == "12.50\n"


@pytest.fixture
def app():
    app = App()

    @app.workflow
    async def order(ctx: Context, lines: list[Line], id: int = 0) -> str:
        """Place an order."""
        return "half \ud800"

    @app.workflow
    async def survey(ctx: Context) -> str:
        return await ctx.ask("Why?")

    @app.workflow
    async def parent(ctx: Context) -> str:
        return await ctx.child(survey, {})

    return app


def test_inputs_are_typed_and_refusals_name_the_cause(app):
    app.client().start("order", {"lines": []}, id="theirs")

    async def talk():
        async with mcp.Client(as_server(RunTools(app, ["order"]))) as caller:
            start, _ = (await caller.list_tools()).tools
            assert "Place an order." in start.description
            with pytest.raises(jsonschema.ValidationError, match="integer"):
                jsonschema.validate({"inputs": {"lines": [{"count": "x"}]}}, start.input_schema)
            queued = await caller.call_tool("start_order", {"inputs": {"lines": []}, "id": "mine", "wait": 0})
            assert "No worker" in queued.structured_content["advice"]
            for tool, arguments, cause in [
                ("start_order", {"inputs": {"lines": [{"count": "x"}]}}, "count"),
                ("start_order", {"lines": []}, "lines"),
                ("start_order", {"inputs": {"lines": [], "id": 1}, "id": "mine"}, "other inputs"),
                ("start_order", {"inputs": {"lines": []}, "id": "theirs"}, "taken"),
                ("start_survey", {}, "no tool"),
                ("get_run", {"id": "theirs"}, "was started here"),
                ("get_run", {"id": "mine", "wait": 1000}, "50"),
            ]:
                refusal = await caller.call_tool(tool, arguments)
                assert refusal.is_error and cause in refusal.content[0].text

    asyncio.run(talk())
    assert len(app.client().runs()) == 2
    with pytest.raises(UsageError, match="Did you mean 'order'"):
        RunTools(app, ["ordr"])


def test_a_childs_question_is_reported_and_any_result_is_carried(app):
    async def talk():
        async with mcp.Client(as_server(RunTools(app, []))) as caller:
            done = await caller.call_tool("start_order", {"inputs": {"lines": []}, "wait": 50})
            assert done.structured_content["result"] == "half ?"
            report = await caller.call_tool("start_parent", {"id": "p", "wait": 0})
            while not (needs := report.structured_content["needs_person"]):
                report = await caller.call_tool("get_run", {"id": "p", "wait": 0.1})
            assert (needs[0]["kind"], needs[0]["about"]) == ("question", "Why?")

    with app.worker():
        asyncio.run(talk())
