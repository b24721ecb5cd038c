import json

from ripstop import App, Approval, Escalate
from tests.support.runs import open_approvals
from tests.support.waiting import wait_until

TIMES = {"remind": 0.4, "escalate": Escalate(after=1, role="director")}


def desk(**settings):
    app = App(**settings)

    @app.step(approval=Approval(role="manager", approvers=lambda count: count, summary="Pay {card}", **TIMES))
    def refund(card: str, count: int) -> None:
        pass

    @app.workflow
    async def pay(ctx, count: int) -> None:
        await ctx.step(refund, "4111-private", count)

    @app.workflow
    async def ask(ctx) -> str:
        return await ctx.ask("Which colour?", role="manager", **TIMES)

    return app


def titles(chat):
    return {it["title"] for it in chat.messages()}


def test_a_web_hook_hears_how_many_are_still_needed_and_gets_no_link_for_several(receiver):
    def newest(run, event):
        told = [it["data"] for it in receiver.hooks() if (it["data"]["run"], it["type"]) == (run.id, f"run.{event}")]
        return told[-1] if told else {}

    client = (app := desk(**receiver.settings)).client()
    with app.worker():
        one, two, unknown = (client.start("pay", {"count": count}) for count in (1, 2, -1))
        open_approvals(client, 3)
        client.approve(client.approvals(two.id)[0].id, by="ann")
        wait_until(lambda: all(newest(run, "escalated") for run in (one, two, unknown)))
        wait_until(lambda: newest(two, "reminder").get("still_needed") == 1)
    told = [newest(run, "reminder") for run in (one, two, unknown)]
    assert [(it["approvers"], it["still_needed"]) for it in told] == [(1, 1), (2, 1), (None, None)]
    assert [it["url"].split("/")[4] for it in told] == ["decide", "approvals", "approvals"]
    assert (newest(two, "escalated")["role"], newest(two, "escalated")["escalated_to"]) == ("manager", "director")
    assert receiver.types().count("needs_approval") == 3 and "4111" not in json.dumps(receiver.hooks())


def test_an_escalation_goes_to_the_new_role_and_later_reminders_to_both(receivers):
    general, manager, director = receivers(), receivers(), receivers()
    app = desk(notify_urls=f"{general.apprise_url} manager={manager.apprise_url} director={director.apprise_url}")
    reminders = {"pay still needs approval of refund", "ask still needs an answer"}
    escalations = {"pay has waited too long for approval of refund", "ask has waited too long for an answer"}
    with app.worker():
        app.client().start("pay", {"count": 2})
        app.client().start("ask")
        wait_until(lambda: titles(director) == reminders | escalations)
        wait_until(lambda: any("Escalated to: director" in it["message"] for it in manager.messages()))
    assert titles(manager) == reminders | {"pay needs approval of refund", "ask needs an answer"}
    assert not general.messages()
    for it in director.messages():
        assert ("Approvals still needed: 2 of 2" if "refund" in it["title"] else "Which colour?") in it["message"]
