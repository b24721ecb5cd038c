import json
import re
from contextlib import ExitStack

import pytest

from ripstop import App, Ladder, Rung
from ripstop.models import providers
from ripstop.testing import Harness

SMALL = Ladder(
    [
        Rung("watch", "blind"),
        Rung(
            "act",
            "autonomous",
            climb="history.count >= 3 and history.rate(agrees) == 100%",
            slip="history.last(5).count(reversed) >= 1",
            escalate="case.amount > 200",
        ),
    ],
    automatic=True,
)


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """A scripted model that costs nothing: it proposes what follows `say-` in its task. Gives its requests."""
    requests = []

    def complete(model, messages, **options):
        requests.append(messages)
        said = re.search(r"say-(\w+)", messages[1]["content"])
        content = json.dumps({"choice": said[1] if said else "approve", "reasoning": "zebra-quartz"})
        usage = {"tokens": 2, "input_tokens": 1, "output_tokens": 1, "usd": None, "known": True}
        return {"message": {"role": "assistant", "content": content}, "finish_reason": "stop", "usage": usage}

    monkeypatch.setattr("ripstop.agents.model_calls.complete", complete)
    monkeypatch.setattr(providers, "_resolve", lambda model, gateway: providers._unlisted(model, "openai"))
    monkeypatch.setattr(providers, "destination", lambda info: {})  # so that LiteLLM is never loaded
    return requests


@pytest.fixture
def desk():
    def build(ladder=SMALL, instructions="Judge refunds.", key="k" * 32, **options):
        app = App(ledger_key=key)
        refund = app.decision(
            "refund",
            agent=app.agent("triager", instructions=instructions),
            choices=["approve", "reject"],
            ladder=ladder,
            **{"group_by": "tier", "remember": {"amount": float}, "ask": "support", **options},
        )

        @app.workflow
        async def triage(ctx, amount=10, tier="gold", reason=""):
            return vars(await ctx.decide(refund, amount=amount, tier=tier, reason=reason))

        return app

    return build


@pytest.fixture
def harness():
    with ExitStack() as cleanup:
        yield lambda app, **options: cleanup.enter_context(Harness(app, **options))
