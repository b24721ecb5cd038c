from fastapi.testclient import TestClient

from ripstop import Budget
from ripstop.client.connection import Connection
from ripstop.journal import api_tokens
from ripstop.web import create_app
from tests.budgets.metered import Metered


def test_the_web_hook_takes_a_top_up_from_the_right_role():
    agent = Metered()
    app = agent.app

    @app.workflow(budget=Budget(usd="0.10", calls=9, on_limit="pause", role="finance"))
    async def main(ctx):
        await ctx.agent(agent, {"turns": 3})

    with app.worker(), TestClient(create_app(app.settings)) as http:
        run, journal = app.client().start(main), Connection(app.settings, None).journal
        assert run.wait(30) == "paused"

        def decide(role, **body):
            headers = {"Authorization": f"Bearer {secrets[role]}"}
            return http.post(f"/api/approvals/{asked.id}", json=body, headers=headers).status_code

        secrets = {role: api_tokens.create(journal, role, [role], None) for role in ("finance", "support")}
        (asked,) = app.client().approvals()
        assert decide("support", decision="approve") == 403
        assert decide("finance", decision="approve", edit={"usd": -1}) == 422
        assert decide("finance", decision="answer", value=5) == 422  # of which limit?
        assert decide("finance", decision="answer", value={"usd": 0.2}) == 200
        run.result(30)
    assert agent.billed.calls == 3
