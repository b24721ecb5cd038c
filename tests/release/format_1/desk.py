"""A user's program, as it stood when the journals beside it were saved. It may never change."""

import asyncio
import json
import threading
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

from pydantic import BaseModel

from ripstop import App, Approval, Budget, Context, Guard, Knowledge, Ladder, Memory, OutcomeUnknown, Rung, current_step
from ripstop.testing import ScriptedModel, call, tool_results
from ripstop.tools import RestServer


class Receipt(BaseModel):
    order: str
    amount: Decimal


def scripted_model(messages):
    """It calls the tool that the prompt ends by naming, then reports how many prompts it has seen."""
    prompts = [each["content"] for each in messages if each["role"] == "user"]
    if "Judge" in str(messages[0]["content"]):
        return '{"choice": "approve", "reasoning": "It came late."}'
    if messages[-1]["role"] == "tool":
        known = "".join(f"; knows {fact}" for fact in ("green tea", "five days") if fact in prompts[-1])
        return f"{len(prompts)} prompts; {tool_results(messages)[-1].splitlines()[-1]}{known}"
    tool, order, amount = prompts[-1].split()[-3:]
    if tool == "remember":
        return call("save_memory_fact", {"fact": "Drinks green tea."})
    return call(tool, {"order": order, "amount": amount} if tool == "refund" else {})


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer([{"name": "get_order", "description": "Look up an order."}])

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({"result": "shipped"})

    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


@contextmanager
def open_desk(database_url, payments, **settings):
    """The bank appends to `payments`, and its reply is lost for an order that is to be in doubt."""
    app = App(database_url, key_retention="36500d", ledger_key="a key for tests, of 32 letters or more", **settings)
    declare(app, payments)
    with HTTPServer(("127.0.0.1", 0), Shop) as shop:
        threading.Thread(target=shop.serve_forever, args=[0.01]).start()
        app.use(RestServer("shop", f"http://127.0.0.1:{shop.server_port}"))
        try:
            yield app
        finally:
            shop.shutdown()


def declare(app, payments):

    @app.step(effect="read")
    def look_up(order: str) -> str:
        return order.upper()

    @app.step(key="refund:{order}", approval=Approval(when=lambda amount: amount > 200, editable=["amount"]))
    def refund(order: str, amount: Decimal) -> Receipt:
        """Pay money back."""
        payments.append((order, current_step().idempotency_key))
        if order.endswith("in-doubt"):
            raise OutcomeUnknown("The bank's reply was lost.")
        return Receipt(order=order, amount=amount)

    @app.workflow
    async def ticket(ctx: Context, order: str, amount: Decimal, wait: str = "") -> str:
        drawn = f"{ctx.uuid()} {ctx.random()} {ctx.now().isoformat()} {ctx.patched('receipts')}"
        await asyncio.gather(ctx.step(look_up, order), ctx.step(look_up, drawn))
        match wait:
            case "timer":
                await ctx.sleep("30s")
            case "signal":
                await asyncio.wait_for(ctx.receive("go"), 100 * 365 * 86_400)
            case "question":
                amount = await ctx.ask("How much?", schema=Decimal)
            case "child":
                return await ctx.child(ticket, {"order": order, "amount": amount})
            case "afresh":
                await ctx.continue_as_new({"order": order, "amount": amount})
        receipt = await ctx.step(refund, order, amount)
        return f"paid {receipt.amount}"

    clerk = app.agent("clerk", model=ScriptedModel.model, tools=[refund], guard=Guard(pii="mask"))

    handbook = Knowledge("handbook", top_k=1, retrieval="ensemble", embedding="scripted")
    app.agent(
        "aide", model=ScriptedModel.model, tools=[refund], knowledge=handbook, memory=Memory(embedding="scripted")
    )

    @app.workflow(budget=Budget(calls=1, on_limit="pause"))
    async def thrifty(ctx: Context, prompt: str) -> str:
        return await ctx.agent(clerk, prompt)

    payout = app.decision(
        "payout",
        agent=app.agent("judge", model=ScriptedModel.model, instructions="Judge each refund."),
        choices=["approve", "reject"],
        ladder=Ladder([Rung("watch", "blind"), Rung("act", "autonomous", climb="history.count >= 100")]),
        remember={"amount": float},
    )

    @app.workflow
    async def triage(ctx: Context, amount: float) -> str:
        return (await ctx.decide(payout, amount=amount)).choice

    app.load("desk.loom")
