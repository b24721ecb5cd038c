"""After an erasure, a person's address is in no column of any table."""

from contextlib import suppress
from pathlib import Path

import pytest

from ripstop import Approval, Ladder, Memory, Rejected, Rung, StepFailed
from ripstop.features import SCHEMA
from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.lifecycle import outbox
from ripstop.journal.search import indexing
from ripstop.testing import ScriptedModel, call, calls
from ripstop.tools import RestServer
from tests.erasure.shop import ANA, BO
from tests.support.tool_servers import RestMock

# What an erasure does about each column. A row that is REMOVED takes all its columns with it.
REMOVED = {
    "runs": """id workflow version format tenant user_id started_by priority queue seed entropy status inputs result
        error issued settled applied due_at has_reviews takes generation next_inputs start_seq start_position cancel_seq
        parent_id parent_step depth budgets forked_from former_ids retries seat_lane seat_rule in_line_at ticket trace
        created_at began_at deadline_at stuck_at stuck_for advancer advancer_until advance_crashes restored_at ended_at
        indexed_revision""",
    "entries": "id run_id step kind data at",
    "signals": "id run_id name dedup value seq sent_at sent_by",
    "labels": "run_id name value",
    "search": "run_id tenant created_at failure failed_tool names words",
    "deliveries": "id channel event run_id workflow tenant step attempt tries due_at created_at",
    "lanes": "name seated queued passes started booked_until used_at",
    "starts": "id lane number at counts_until",
    "sessions": "tenant name user_id agent turns open_run open_seed open_turn created_at updated_at",
    "memories": "tenant id user_id agent fact embedding vector run created_at",
    "agents": "id tenant name owner tools_digest definition created_at deleted_at",
    "standings": "tenant ladder group_name queue head seal broken",  # of a group that is named after the person
}
# Where a row has to stay: a step's copy in another run, a key, a turn among others, a case in its chain.
BLANKED = {
    "steps": """input digest business_key seat_lane rate_lane child_id request standby approval_id for_user tally
        decision result error""",
    "keys": "key run_id step asked approved result error decision earlier",
    "releases": "key data",
    "turns": "run messages",
    "agent_sessions": "run",
    "ledger": "run facts seal",
    "schedules": "last_run waits_for",
    "skips": "run",
}
# These say nothing of a run's data. If one names the person all the same, the erasure's listing says so.
KEPT = {
    "steps": """run_id key position cause seq kind name handler queue workflow run_tenant run_priority status waits_for
        policy idempotency_key seated role escalated_to asked_at reminders usage attempt failures crashes
        inquiry_crashes alibi unsure called_until in_flight_until ask_at asks withdrawn shielded superseded holder
        due_at expires_at created_at started_at settled_at""",
    "keys": "tenant state idempotency_key role awaited inherited_until expires_at",
    "releases": "id tenant at",
    "turns": "tenant session user_id number agent ended_at",
    "agent_sessions": "tenant name agent user_id",
    "ledger": "tenant ladder group_name number kind case_id at",
    "schedules": """tenant name workflow inputs cron every timezone overlap missed queue labels priority digest
        declared_at paused next_at last_tick""",
    "skips": "tenant schedule first_at last_at ticks cause workflow cron every timezone",
    "erasures": "id tenant data at",
    "erased_runs": "erased_id tenant",
    "tokens": "hash name roles tenant scope created_at revoked_at",
    "logins": "hash token_hash expires_at",
    "ciphers": "key_id added_at used_at",
    "lookup_keys": "fingerprint secret",
    "journal": "id home seed restored_at pruned_through form_key",
    "channels": "name seen_at",
    "workers": "name served slots busy draining started_at seen_at",
    "servers": "id tools problem version asked answered listed_at served_at",
    "tool_examples": "tool requests",
    "indexes": """id name embedding chunk_size overlap version folder nth path host sample dimensions chunks last_chunk
        generation mirrored indexed_at used_at""",
    "documents": "index_id path stamp digest problem first_chunk chunks",
    "chunks": "index_id number vector terms passage",
}
PLANTED = """
    runs.id runs.user_id runs.started_by runs.inputs runs.next_inputs runs.result runs.error runs.parent_id
    runs.forked_from steps.run_id steps.input steps.business_key steps.seat_lane steps.rate_lane steps.request
    steps.for_user steps.decision steps.result steps.error entries.run_id entries.data signals.run_id signals.dedup
    signals.value labels.run_id labels.value search.run_id search.names deliveries.run_id keys.key keys.run_id
    keys.result keys.decision keys.earlier releases.key releases.data lanes.name starts.lane sessions.name
    sessions.user_id turns.session turns.user_id turns.run turns.messages memories.user_id memories.fact
    agents.owner agents.tools_digest agents.definition agent_sessions.name agent_sessions.user_id standings.group_name
    ledger.group_name ledger.run ledger.facts skips.schedule skips.run"""


def test_every_column_has_a_decision():
    decided = [
        f"ripstop_{table}.{column}"
        for decisions in (REMOVED, BLANKED, KEPT)
        for table, columns in decisions.items()
        for column in columns.split()
    ]
    declared = [str(column) for table in SCHEMA.tables.values() for column in table.columns]
    assert sorted(decided) == sorted(declared), "Make journal/erasure deal with it, list it here, and plant it below."


@pytest.mark.parametrize("keys", [(), (new_key(),)], ids=["plain", "encrypted"])
def test_the_address_is_in_no_table(shop, database_url):
    app, client = shop.app, shop.client
    limits = {"concurrency": 1, "concurrency_key": "{email}", "rate": "9/h", "rate_key": "{email}"}

    @app.step(key="pay:{order}", approval=Approval(editable=["email"], summary="Pay {email}"), **limits)
    def pay(order: int, email: str) -> str:
        return email

    @app.step(effect="read", retries=1, backoff=0)
    def look_up(email: str) -> None:
        raise LookupError(email)

    model, ladder = ScriptedModel.model, Ladder([Rung("watch", "blind")])
    aide = app.agent("aide", model=model, tools=[shop.welcome], memory=Memory(embedding="scripted"))
    of_both = {"agent": app.agent("judge", model=model), "choices": ["yes", "no"], "ladder": ladder}
    shared = app.decision("shared", **of_both, remember={"email": str, "amount": float})
    own = app.decision("own", **of_both, group_by="email")

    @app.workflow(concurrency=1, concurrency_key="{email}")
    async def everything(ctx, email: str, again: bool = False) -> None:
        if not again:
            await ctx.continue_as_new({"email": email, "again": True})
        await ctx.step(pay, 1, email)
        with suppress(Rejected):
            await ctx.step(pay, 2, email)
        await ctx.receive("word")
        await ctx.child("join", {"email": email})
        await ctx.release_key(f"welcome:{email}")
        with suppress(StepFailed):
            await ctx.step(look_up, email)
        raise ValueError(email)

    @app.workflow
    async def judged(ctx, email: str) -> None:
        await ctx.decide(shared, email=email, amount=5)
        await ctx.decide(own, email=email)

    @app.workflow
    async def chat(ctx) -> str:
        return await ctx.agent(aide, f"I am {ANA}", session=f"chat-{ANA}", user=ANA)

    def judge(email, id):
        run = shop.start("judged", id, user=email, email=email)
        for _ in range(2):
            client.answer(client.approvals()[0].id, "yes", by="lead")
            shop.work(run)

    def reply(messages):
        said = messages[-1]
        if said["role"] == "user" and said["content"].endswith(f"I am {ANA}"):
            return calls(call("save_memory_fact", {"fact": f"Is {ANA}"}), call("welcome", {"email": ANA}))
        return '{"choice": "yes", "reasoning": "So."}'

    with ScriptedModel(reply):
        shop.start("join", f"long-ago-{ANA}", email=f"old:{ANA}")
        judge(ANA, f"pruned-{ANA}")
        assert client.prune(0).runs == 2
        outbox.register_channel(shop.journal, "hook")
        run = client.start("everything", {"email": ANA}, id=f"ticket-{ANA}", user=ANA, by=ANA, labels={"who": ANA})
        run.signal("word", ANA, id=ANA)
        shop.work(run)
        client.approve(client.approvals()[0].id, by="lead", edit={"email": ANA.upper()}, comment=ANA)
        shop.work(run)
        client.reject(client.approvals()[0].id, by="lead", comment=ANA)
        shop.work(run)
        assert run.status() == "failed"
        shop.work(run.fork("look_up#1", repeat_effects=True))
        assert shop.start("chat", f"chat-{ANA}").status() == "succeeded"
        judge(ANA, f"case-{ANA}")
        judge(BO, "another")
        client.ladders.reverse("shared", f"case-{ANA}", comment=ANA)
    shop.start("join", "kept", user=BO, email=BO)
    reuser = shop.start("drive", "reuser", number=0)
    (child,) = client.runs(parent="reuser")
    transaction(Transaction.run)(
        shop.journal, "UPDATE ripstop_runs SET user_id = :user WHERE id = :id", user=ANA, id=child.id
    )
    with RestMock() as server:
        server.schema = 200, [{"name": "get_order", "description": "Find an order"}]
        app.use(RestServer("orders", server.url))
        stored, _ = app.client().agents.create("desk", f"Find orders for {ANA}", owner=ANA, selection="keyword")
    client.agents.run(stored.id, "Hello", user=ANA, session=f"desk-{ANA}").terminate()
    transaction(Transaction.run)(
        shop.journal,
        """INSERT INTO ripstop_memories (tenant, id, user_id, agent, fact, embedding, vector, run, created_at)
           SELECT tenant, 'other', 'cy', :agent, fact, embedding, vector, '', created_at FROM ripstop_memories""",
        agent=stored.id,
    )
    for name, by in ((f"digest:{ANA}", None), ("nightly", run.id)):
        transaction(Transaction.run)(
            shop.journal,
            """INSERT INTO ripstop_skips (tenant, schedule, first_at, last_at, ticks, cause, run, workflow, every,
                                          timezone)
               VALUES ('', :name, 1, 1, 1, 'overlap', :run, 'join', 60, 'UTC')""",
            name=name,
            run=by,
        )
    assert sum(indexing.batches(shop.journal))
    assert set(PLANTED.split()) - shop.places(ANA) == set()
    others, standings = shop.places(BO), client.ladders.standings("shared")

    listing = client.erase(user=ANA, dry_run=True)
    assert set(PLANTED.split()) <= shop.places(ANA)
    done = client.erase(user=ANA, by=ANA)

    assert shop.places(ANA) == set()
    assert (listing.counts, listing.left, listing.obstacles) == (done.counts, done.left, [])
    assert not [line for line in done.left if "stays in" in line]
    assert (done.counts["facts"], "desk is removed, with the facts that it saved about cy" in str(done.left)) == (
        2,
        True,
    )
    assert shop.places(BO) == others
    assert {each.id for each in client.runs()} == {"another", "kept", "reuser"}
    assert [step.result for step in reuser.steps()] == ["(erased)"]
    assert client.ladders.verify("shared") == 4
    assert client.ladders.standings("shared") == standings
    assert [each.group for each in client.ladders.standings("own")] == [BO]
    (record,) = [each for each in client.export() if each["record"] == "erasure"]
    assert (record["by"], record["kind"], record["outcome"]) == ("(the person)", "user", "finished")
    assert record["details"] == done.counts
    assert ANA not in repr([*client.export(), *reuser.events(follow=False)])
    if database_url.startswith("sqlite"):
        file = Path(database_url.removeprefix("sqlite:///"))
        assert not [it for it in file.parent.glob(f"{file.name}*") if ANA.encode() in it.read_bytes().lower()]
    assert client.erase(user=ANA).counts == {}
