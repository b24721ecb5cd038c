"""Real agents and LiteLLM, with the spend counted where it is billed."""

import asyncio
import itertools
import threading
from decimal import Decimal
from functools import partial
from pathlib import Path

from ripstop import App, Budget, Client
from ripstop.testing import crash_everywhere
from tests.support.provider_mocks import OpenAIMock
from tests.support.waiting import wait_until

CAP = Decimal("0.003")


def test_fifty_agents_on_real_workers_stay_within_one_budget_through_a_kill(postgres_url, redis_url, processes):
    numbers, killed = itertools.count(1), threading.Event()

    def essay(messages):
        if next(numbers) > 5:
            killed.wait(60)  # billed, and never heard
        return "word " * 150

    def recorded_replies():
        steps = [step for each in client.runs() for step in client.get(each.id).steps()]
        return sum(step.kind == "model" and step.status == "succeeded" for step in steps)

    with OpenAIMock(essay) as provider:
        env = provider.env | {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": redis_url}
        start = partial(processes.worker, Path(__file__).with_name("swarm.py"), env=env | {"RIPSTOP_LEASE": "3s"})
        first = start()
        client = Client(postgres_url, redis_url)
        run = client.start("swarm", {"usd": str(CAP)})
        wait_until(lambda: len(provider.requests) > 5 and recorded_replies() == 5, 90)
        first.kill()
        killed.set()
        start()
        result = run.result(120)
    assert result["answered"] >= 5 and result["refused"] >= 5
    charged = Decimal(result["usd"])
    assert CAP * Decimal("0.9") < charged <= CAP  # agents are refused only once the budget is used up
    assert provider.spent_usd < charged  # by how much depends on how many calls the kill cut off


def test_no_crash_takes_real_agents_past_their_budget():
    app, requests = App(), []
    writer = app.agent("writer", model="openai/gpt-4o-mini", budget=Budget(calls=2))

    @app.workflow
    async def main(ctx):
        await asyncio.gather(*(ctx.agent(writer, "Write.") for _ in range(3)), return_exceptions=True)

    def reply(messages):
        requests.append(messages)
        return "Done."

    def check(run):
        asked = [step for step in run.steps() if step.kind == "model"]
        assert len(requests) <= len(asked) == 2  # a call that a crash cut off before it was sent counts too

    crash_everywhere(app, main, model=reply, reset=requests.clear, check=check)
