"""How the saved journals came to be. Each run is named for its kind of workflow and the state that it was left in."""

from pathlib import Path

from ripstop.testing import ScriptedModel
from tests.support.runs import wait_for_status

STATES = {"finished": "succeeded", "paused": "paused", "sleeping": "sleeping", "in-doubt": "in_doubt"}


def make_history(app):
    client = app.client()
    Path("handbook").mkdir(exist_ok=True)  # the tests have only its index
    Path("handbook/refunds.md").write_text("# Refunds\n\nA refund takes five days.")
    Path("handbook/shipping.md").write_text("# Shipping\n\nParcels leave on Monday.")

    def leave(id, status, workflow, **inputs):
        wait_for_status(client.start(workflow, inputs, id=id), status)

    def amount(state):
        return "500.10" if state == "paused" else "20.10"

    with app.worker():
        for state in ("finished", "paused", "in-doubt"):
            id, status = f"agent-{state}", STATES[state]
            leave(id, status, "clerk", prompt=f"refund {id} {amount(state)}", session=f"chat-{state}")
        leave("aide-finished", "succeeded", "aide", prompt="remember my tea", user="customer-81")
        leave("aide-paused", "paused", "aide", prompt="Drinks tea: refund aide-paused 500.10", user="customer-81")
        client.tools.set_examples("get_order", ["Where is my parcel?"])
        stored, _ = client.agents.create("finder", "Find orders", selection="keyword", model=ScriptedModel.model)
        run = client.agents.run(
            stored.id, "get_order 81 now", user="customer-81", session="finding", run_id="stored-paused"
        )
        wait_for_status(run, "paused")
        leave("budget-paused", "paused", "thrifty", prompt="refund budget-paused 20.10")
        leave("signal-sleeping", "sleeping", "ticket", order="signal-sleeping", amount="20.10", wait="signal")
        leave("question-paused", "paused", "ticket", order="question-paused", amount="0", wait="question")
        leave("child-sleeping", "sleeping", "ticket", order="child-sleeping", amount="500.10", wait="child")
        leave("afresh-paused", "paused", "ticket", order="afresh-paused", amount="500.10", wait="afresh")
        for id in ("ladder-finished", "ladder-paused"):
            leave(id, "paused", "triage", amount=20)
        client.answer(client.approvals("ladder-finished")[0].id, "approve", by="lead")
        wait_for_status(client.get("ladder-finished"), "succeeded")
        for state, status in STATES.items():
            for kind, workflow in (("python", "ticket"), ("loom", "Main")):
                id, wait = f"{kind}-{state}", "timer" if state == "sleeping" else ""
                leave(id, status, workflow, order=id, amount=amount(state), wait=wait)
        # It waits for the session that agent-paused has open, and looks ever less often.
        leave("agent-sleeping", "sleeping", "clerk", prompt="refund agent-sleeping 20.10", session="chat-paused")
    client.start("ticket", {"order": "python-queued", "amount": "20.10"}, id="python-queued")
    client.schedule("yearly", "ticket", {"order": "yearly", "amount": "1"}, cron="0 0 1 1 *")
    client.pause_schedule("yearly")
