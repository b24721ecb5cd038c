from ripstop import App, Client, Ladder, Rung
from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from ripstop.journal.encryption.keyring import new_key


def test_cases_decided_at_once_keep_to_a_limit_and_to_their_tenant(postgres_url):
    migrate(database := Database(postgres_url), upgrade=True)
    app = App(postgres_url, signing_key="s" * 32, encryption_keys=new_key())
    act = Rung("act", "autonomous", climb="history.count >= 2", escalate="history.since(1d).count >= 7")
    agent = app.agent("triager", model="gpt-4o-mini")
    refund = app.decision("refund", agent=agent, choices=["approve"], ladder=Ladder([Rung("watch", "blind"), act]))

    @app.workflow
    async def triage(ctx):
        return (await ctx.decide(refund, note="plain-words")).route

    def routes(client, count):
        runs = [client.start(triage) for _ in range(count)]
        for run in runs:
            if run.wait() == "paused":
                client.answer(next(each.id for each in client.approvals() if each.run == run.id), "approve", by="sam")
        return sorted(run.result() for run in runs)

    north, south = (Client.from_settings(app.settings, tenant=tenant) for tenant in ("north", "south"))
    with app.worker(concurrency=8):
        assert routes(north, 2) == ["blind"] * 2
        climb = north.get(north.ladders.standings()[0].climb)
        assert climb.wait() == "paused"
        north.approve(north.approvals()[0].id, by="rita")
        assert climb.result() == "climbed"
        assert routes(north, 12) == ["autonomous"] * 5 + ["confirm"] * 7
        assert routes(south, 1) == ["blind"]
    assert north.ladders.verify("refund") == 16
    assert [(each.tenant, each.rung) for each in app.client().ladders.standings()] == [
        ("north", "act"),
        ("south", "watch"),
    ]
    with database.connection() as connection:
        assert "plain-words" not in repr(connection.execute("SELECT * FROM ripstop_ledger").fetchall())
