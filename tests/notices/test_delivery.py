import logging
import signal
import threading
import time
from email.utils import formatdate

import pytest

from ripstop import App, Budget, Client
from ripstop.journal.db.transactions import Transaction
from ripstop.kernel import extension
from ripstop.kernel.budgets.accounts import Call
from ripstop.notices import courier, links
from tests.notices import desk as source
from tests.notices.desk import desk
from tests.support.runs import open_approvals, wait_for_status
from tests.support.waiting import wait_until

PENDING = "SELECT tries, due_at - {now} AS wait FROM ripstop_deliveries"
DIES_AS_IT_SENDS = """
import runpy, signal, sys
from ripstop.notices.sending import WebhookChannel
WebhookChannel.send = lambda *_: signal.raise_signal(signal.SIGKILL)
runpy.run_path(sys.argv[1])["app"].run("pay")
"""


def trail(app):
    return [record for record in app.client().export() if record["record"] == "delivery"]


def turn_on(app):
    with app.worker():
        pass


def test_each_need_and_each_end_is_announced_with_no_payload(database_url, receiver, sql):
    app = desk(database_url, **receiver.settings)
    client = app.client()
    with app.worker():
        run = client.start("busy", id="ticket/81")
        (first,) = receiver.hooks(1)
        run.signal("more")
        assert receiver.types(4) == ["in_doubt", "needs_answer", "needs_approval", "needs_approval"]
        client.start("parent").result()
        client.start("quick", {"fail": True}).wait()
    assert receiver.types() == ["failed", "in_doubt", "needs_answer", "needs_approval", "needs_approval", "succeeded"]
    assert len(set(receiver.ids())) == 6
    data, (approval,) = first["data"], [it for it in client.approvals() if it.role]
    assert (data["run"], data["name"], data["role"], data["approval"]) == (run.id, "refund", "finance", approval.id)
    token = data["url"].removeprefix("https://ops.example.com/ripstop/decide/")
    assert links.read(app.settings, token) == (approval.id, "link:webhook")
    doubt = next(hook for hook in receiver.hooks() if hook["type"] == "run.in_doubt")
    assert doubt["data"]["url"] == "https://ops.example.com/ripstop/runs/ticket%2F81"
    assert "desk.py" in client.runs("failed")[0].traceback
    assert not any(word in request.body for request in receiver.requests for word in (b"private", b"desk.py"))
    assert [record["outcome"] for record in trail(app)] == ["sent"] * 6
    assert [event.type for event in run.events(follow=False)].count("delivery") == 4
    assert sql(app, PENDING) == []


def test_without_a_channel_a_run_takes_no_statement_for_notices(database_url, monkeypatch):
    (app := desk(database_url)).run("quick")
    statements, run = [], Transaction.run
    monkeypatch.setattr(Transaction, "run", lambda tx, sql, **values: statements.append(sql) or run(tx, sql, **values))
    app.run("quick")
    assert statements and not [sql for sql in statements if "ripstop_deliveries" in sql]
    assert all("UPDATE ripstop_runs" in sql for sql in statements if "ripstop_channels" in sql)


def test_a_top_up_is_announced(receiver):
    app = App(**receiver.settings)

    @app.workflow(budget=Budget(tokens=1, on_limit="pause"))
    async def spend(ctx) -> None:
        await extension.reserve(ctx, Call("model", 50, 50, None, None))

    with app.worker():
        app.client().start(spend)
        assert receiver.types(1) == ["needs_top_up"]


def test_a_stuck_run_is_announced(database_url, receiver):
    old, new = desk(database_url), App(database_url, **receiver.settings)

    @new.workflow
    async def ask(ctx, question: str, role: str | None = None) -> str:
        return await ctx.ask("Something else?")

    with old.worker():
        wait_for_status(run := old.client().start("ask", {"question": "Why?"}), "paused")
    with new.worker():
        run.signal("nothing")
        old.client().answer(old.client().approvals()[0].id, "So.", by="ada")
        assert receiver.types(1) == ["stuck"]
    assert receiver.hooks()[0]["data"]["reason"] == "mismatch"


def test_the_past_is_not_announced_and_a_process_without_settings_loses_nothing(database_url, receiver, sql):
    plain, app = desk(database_url), desk(database_url, **receiver.settings)
    plain.run("quick")
    assert sql(app, PENDING) == []
    turn_on(app)
    client = Client(database_url)
    with plain.worker():
        decided, terminated = client.start("pay"), client.start("pay")
        open_approvals(client, 2)
        client.approve(client.approvals(decided.id)[0].id, by="ada")
        decided.result()
    terminated.terminate()
    assert client.prune("0s").runs == 3
    turn_on(app)
    told = {hook["data"]["run"]: hook["type"] for hook in receiver.hooks()}
    assert told == {decided.id: "run.succeeded", terminated.id: "run.cancelled"}
    assert len(receiver.requests) == 2


def test_retries_keep_their_id_honour_retry_after_and_end(database_url, receiver, sql, caplog):
    caplog.set_level(logging.DEBUG)
    app = desk(database_url, **receiver.settings)
    date = formatdate(time.time() + 7200, usegmt=True)
    receiver.replies = [(500, {}, {}), (429, {}, {"retry-after": "900"}), (503, {}, {"retry-after": date})]
    receiver.replies += [(302, {}, {"retry-after": "soon"})]
    app.run("quick")
    for shortest, longest in ((0, 6), (800, 900), (7000, 7200)):
        assert shortest < sql(app, PENDING)[0].wait <= longest
        last = f", tries = {len(courier.PAUSES)}" if longest == 7200 else ""
        sql(app, f"UPDATE ripstop_deliveries SET due_at = 0{last}")
        turn_on(app)
    assert sql(app, PENDING) == []
    assert len(receiver.hooks()) == 4 and len(set(receiver.ids())) == 1
    assert [record["outcome"] for record in trail(app)] == ["failed"] * 3 + ["gave_up"]
    assert trail(app)[0]["error"] == "the receiver answered 500"
    assert "Gave up sending the succeeded notice" in caplog.text
    assert "private-path" not in caplog.text + str(trail(app))
    assert sum(courier.PAUSES) > 3 * 86400


def test_a_receiver_that_is_gone_is_not_tried_again(receiver):
    receiver.replies = [(410, {}, {})]
    (app := desk(**receiver.settings)).run("quick")
    assert [record["outcome"] for record in trail(app)] == ["gave_up"]


def test_of_many_workers_one_sends(database_url, receiver):
    app = desk(database_url, **receiver.settings)
    with app.worker(), app.worker(), app.worker():
        for run in [app.client().start("quick") for _ in range(20)]:
            run.result()
    assert len(receiver.hooks()) == len(set(receiver.ids())) == 20


def test_a_receiver_that_hangs_delays_nothing_else(receiver, receivers, sql):
    chat, release = receivers(), threading.Event()
    receiver.replies = [lambda _: release.wait(30)]
    app = desk(**receiver.settings, notify_urls=chat.apprise_url, lease="2s")
    with app.worker(concurrency=1):
        for run in [app.client().start("quick") for _ in range(10)]:
            run.result()
        wait_until(lambda: len(chat.requests) == 10)
        leases = "SELECT max(due_at) AS until, max(tries) AS tries FROM ripstop_deliveries WHERE channel = 'webhook'"
        first = sql(app, leases)[0].until
        wait_until(lambda: sql(app, leases)[0].until > first)
        assert sql(app, leases)[0].tries == 1 and len(receiver.requests) == 8
        release.set()


def test_a_worker_killed_between_the_event_and_the_send_loses_nothing(database_url, receiver, processes):
    env = receiver.env | {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_LEASE": "1s"}
    assert processes.python("-c", DIES_AS_IT_SENDS, source.__file__, env=env).wait() == -signal.SIGKILL
    assert receiver.requests == []
    with desk(database_url, **receiver.settings).worker():
        assert receiver.types(1) == ["needs_approval"]


def test_a_worker_killed_before_the_reply_is_followed_by_the_same_id(tmp_path, receiver, processes):
    database_url = f"sqlite:///{tmp_path}/journal.db"
    release = threading.Event()
    receiver.replies = [lambda _: release.wait(60), (200, {}, {})]
    env = receiver.env | {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_LEASE": "1s"}
    worker = processes.worker(source.__file__, env=env)
    Client(database_url).start("pay")
    receiver.hooks(1)
    worker.kill()
    release.set()
    with (app := desk(database_url, **receiver.settings)).worker():
        assert receiver.types(2) == ["needs_approval"] * 2
    assert len(set(receiver.ids())) == 1
    assert [record["outcome"] for record in trail(app)] == ["sent"]


def test_the_run_command_sends_before_it_exits(receiver, processes):
    command = processes.start("run", source.__file__, "--workflow", "pay", env=receiver.env, ready=False)
    assert command.wait() == 4
    assert receiver.types() == ["needs_approval"]


@pytest.mark.parametrize("pruned", [True, False])
def test_a_channel_that_was_turned_off_lapses(database_url, receiver, sql, pruned):
    turn_on(app := desk(database_url, **receiver.settings))
    app.client().start("quick").terminate()
    sql(app, "UPDATE ripstop_channels SET seen_at = seen_at - 8 * 86400")
    assert len(sql(app, PENDING)) == 1
    if pruned:
        app.client().prune("30d")
        assert sql(app, PENDING) == sql(app, "SELECT name FROM ripstop_channels") == []
    turn_on(app)
    assert receiver.requests == []
