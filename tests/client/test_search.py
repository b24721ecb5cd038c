"""Each search is made twice: by reading runs that have no entry yet, and through the index."""

from contextlib import suppress

import pytest

from ripstop import App, Client, InvalidValue, KeyConflict, MissingKey
from ripstop.client.input_summary import summary
from ripstop.client.run_query import RunQuery
from ripstop.features import rotate_keys
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.encryption import rotation
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.search import finding, indexing
from ripstop.journal.search.text import pattern_of
from tests.support.waiting import wait_until


def shop(url, *keys):
    app = App(url, "", encryption_keys=keys)

    @app.step(key="refund:{order}")
    def refund(order: int, amount: int) -> None: ...

    @app.workflow
    async def ticket(ctx, half: int, amount: int = 5, note: str = "", waits: bool = False) -> None:
        if waits:
            await ctx.receive("go")
        with suppress(KeyConflict):
            await ctx.step(refund, 2 * half, amount)  # so that the order is in the key alone

    @app.workflow
    async def family(ctx) -> None:
        await ctx.child(ticket, {"half": 50, "note": "heirloom"})

    return app


def index(client):
    return sum(indexing.batches(client._connection.journal))


def ids(client, search=None, **filters):
    return [run.id for run in client.runs(search=search, **filters)]


def stored_entries(client):
    return query(Transaction.all)(client._connection.journal, dict, "SELECT * FROM ripstop_search")


def test_names_are_found_by_any_part_and_inputs_by_their_words(client, database_url):
    order = {"order_id": 4711, "lines": [{"sku": "ORD815", "price": 12.5}], "to": "ann@example.com"}
    client.start("pay", {"order": order}, id="Café-1", user="Bo.Lind")
    client.start("Payroll", {"text": "Where is\norder #4712? 東京都に送って", "cc": "bo@example.com"}, id="b")
    client.start("mail", {"scan": "QUJD" * 500, "odd": "\x00\ud800"}, id="c", labels={"customer": "Große Ölmühle"})
    Client(database_url, tenant="north").start("pay", {"city": "İSTANBUL", "order": 4711}, id="d")
    expected = {
        **dict.fromkeys(["CAFÉ", "cafe\u0301", "815", "ord815", "12.5", "ANN@example.com", "o.lin"], "Café-1"),
        **dict.fromkeys(["order 4712", "4712 where", "京都", "bo@example.com", "roll"], "b"),
        **dict.fromkeys(["GROSSE", "LMÜH", "customer=gro"], "c"),
        **dict.fromkeys(["471", "%", "_", "*", "[z]?", "'", "ann@example.org", "4711 4712", "都京", "QUJD" * 25], ""),
        "istanbul": "d",
        "order 4711": "d Café-1",
        " PAY ": "d b Café-1",
        "lind 4711": "Café-1",
    }
    for indexed in (4, 0):
        assert {search: " ".join(ids(client, search)) for search in expected} == expected
        assert ids(client, "pay", after="d", limit=1) == ["b"] and ids(client, user="Bo.Lind") == ["Café-1"]
        assert ids(Client(database_url, tenant="north"), "4711") == ["d"] and not client.runs(search="x").unsearched
        assert index(client) == indexed
    for filters in ({"search": "\x00"}, {"search": ["a"]}, {"error": "KeyError"}):
        with pytest.raises(InvalidValue, match=f"{next(iter(filters))} is"):
            client.runs(**filters)


def test_values_are_found_as_people_type_them(client):
    order = {"order": {"id": 17}, "qty": 17, "customerName": "Søren Łoś", "paid": True, "at": "2026-03-01T09:30:00Z"}
    client.start("refund", order | {"sum": 12.5, "fee": "3.00", "host": "10.0.0.1"}, id="case-4711")
    hits = ["case 4711", "refund 17", "order.id=17", "qty=17", "customer soren los", "customerName", "paid=true"]
    hits += ["2026-03-01", "2026-03-01 09:30", "2026-03-01T09:30", "12.50", "fee=3", "10.0.0.1", "\u200eSøren\u200b"]
    misses = ["qty=3", "12.05", "2026-03-02", "\u200e", " ".join(map(str, range(200)))]
    for _ in range(2):
        assert [search for search in hits + misses if ids(client, search)] == hits
        index(client)
    with pytest.raises(InvalidValue, match="more than 200 words"):
        client.runs(search=" ".join(map(str, range(201))))


def test_a_search_that_indexes_does_not_bring_its_key_into_use(database_url, monkeypatch):
    old, new = new_key(), new_key()
    monkeypatch.setattr(indexing, "FAR_BEHIND", 1)
    for n, (before, after) in enumerate([((), (old,)), ((old,), (new, old))]):
        shop(database_url, *before).client().start("ticket", {"note": "zebra"}, id=f"r{n}")
        searcher = shop(database_url, *after).client()
        assert len(ids(searcher, "zebra")) == len(stored_entries(searcher)) == n + 1
        assert shop(database_url, *before).client().get("r0").info().inputs == {"note": "zebra"}


def test_a_read_only_file_is_searched_without_its_index(tmp_path, monkeypatch):
    (client := Client(f"sqlite:///{tmp_path}/journal.db", "")).start("ticket", {"note": "zebra"}, id="a")
    monkeypatch.setattr(indexing, "FAR_BEHIND", 1)
    query(Transaction.run)(client._connection.journal, "PRAGMA query_only = ON")  # root may write to any file
    assert ids(client, "zebra") == ["a"] and stored_entries(client) == []


def test_an_entry_that_was_made_before_an_erasure_is_not_stored(database_url):
    client = (app := shop(database_url)).client()

    @app.workflow
    async def watch(ctx, again: bool = False) -> None:
        if not again:
            await ctx.step(app.registry.steps["refund"], 4712, 5)
            ctx.continue_as_new({"again": True})
        await ctx.sleep("1h")

    with app.worker():
        client.start("ticket", {"half": 2356}, id="paid").result(30)
        run = client.start("watch", id="open")
        wait_until(lambda: run.info().status == "sleeping")
    made = indexing._make(journal := client._connection.journal, ["open"])
    client.erase(run="paid")
    assert " refund 4712 " in made[0][0]["words"] and indexing._store(journal, *made) == 0
    assert index(client) == 1 and ids(client, "4712") == []


def test_a_key_finds_the_runs_that_took_reused_or_were_refused_it(database_url):
    client = (app := shop(database_url)).client()
    late = client.start("ticket", {"half": 2356, "waits": True}, id="late")
    assert index(client) == 1
    with app.worker():
        for id, amount in (("took", 5), ("refused", 6)):
            client.start("ticket", {"half": 2356, "amount": amount}, id=id).result(30)
        late.signal("go")
        late.result(30)
        (family := client.start("family")).result(30)
        between = family.info().created_at  # later ids are random, and may hold any digits
        (child,) = client.runs(workflow="ticket", limit=1)
        (fork := client.get(child.id).fork("refund")).result(30)
    for _ in range(2):
        assert ids(client, "4712", until=between) == ids(client, "Refund:4712") == ["refused", "took", "late"]
        assert ids(client, "heirloom") == [fork.id, child.id]
        index(client)
    client.prune(0)
    assert stored_entries(client) == []


def test_every_plan_gives_the_same_pages(client, monkeypatch):
    for n in range(24):
        client.start(
            "rare" if n % 8 == 0 else "usual",
            {"text": f"all {'old' * (n < 12)} n{n}"},
            id=f"r{n:02}",
            labels={"k": str(n % 2)},
        )
    transaction(Transaction.run)(client._connection.journal, "UPDATE ripstop_runs SET created_at = 1 WHERE id < 'r10'")
    filters = [{"search": it} for it in ("all", "old", "n3", "r0", "none")] + [{"search": "all", "workflow": "rare"}]
    filters.append({"search": "old", "labels": {"k": "1"}, "prefix": "r0", "status": "queued"})
    expected = [ids(client, **each) for each in filters]
    assert list(map(len, expected)) == [24, 12, 1, 10, 0, 3, 5]
    monkeypatch.setattr(indexing, "FAR_BEHIND", 24)  # so the next search makes the index
    monkeypatch.setattr(finding, "_GLANCE", 3)
    for each, whole in zip(filters, expected, strict=True):
        paged = []
        while page := ids(client, **each, after=paged[-1] if paged else None, limit=2):
            paged += page
        assert paged == whole == RunQuery(client._connection, **each).ids()
    assert len(stored_entries(client)) == 24


def test_a_worker_keeps_the_index(database_url, monkeypatch):
    monkeypatch.setattr(indexing, "BATCH", 1)
    monkeypatch.setattr("ripstop.runtime.indexer._LOOK_EVERY", 0.01)
    with (app := shop(database_url)).worker():
        app.run("ticket", {"half": 4})
        assert wait_until(lambda: [it for it in stored_entries(app.client()) if " refund 8 " in it["words"]])


def test_encryption_empties_the_index_and_a_search_says_what_it_left_out(database_url, monkeypatch):
    old, new = new_key(), new_key()
    with (app := shop(database_url)).worker():
        for n in range(3):
            inputs = {"half": 2356 + n, "note": "zebra"}
            app.client().start("ticket", inputs, id=f"r{n}", labels={"team": f"Red{n}"}).result(30)
    made, _ = indexing._make(app.client()._connection.journal, ["r0"])
    keyless = app.client()
    assert index(app.client()) == 3
    client = shop(database_url, old).client()
    client.start("ticket", {"half": 1, "note": "zebra"}, id="r3")
    assert stored_entries(client) == []
    assert indexing._store(client._connection.journal, made, "") == 0 and index(client) == 4
    with pytest.raises(MissingKey):
        keyless.runs(search="4712")
    assert not {"zebra", "refund", "4712", "2356"} & set(str(stored_entries(client)).split())
    assert ids(client, "zebra") == ["r3", "r2", "r1", "r0"] and not client.runs(search="zebra").unsearched

    monkeypatch.setattr(finding, "DECRYPTED", 2)
    monkeypatch.setattr(rotation, "_QUIET", 0)
    assert rotate_keys(shop(database_url, new, old).client()._connection.journal).done
    client = shop(database_url, new).client()
    assert ids(client, "4712") == ids(client, "refund:4712") == ids(client, "RED0") == ["r0"]
    found = client.runs(search="zebra")
    assert [run.id for run in found] == ["r3", "r2"] and "only those of the newest 2 runs" in found.unsearched
    assert ids(client, "zebra", until=found.searched_since) == ["r1", "r0"]

    damage = "UPDATE ripstop_runs SET inputs = substr(inputs, 1, 40) WHERE id = 'r3'"
    transaction(Transaction.run)(client._connection.journal, damage)
    assert ids(client, "zebra") == ["r2"]


@pytest.mark.parametrize(
    ("error", "pattern"),
    [
        ("KeyError: 'iban'", "KeyError: 'iban'"),
        ("ValueError: order A-17 of ann@example.com is 12.50 short.", "ValueError: order … of … is … short."),
        ("NotFound: can't find 'Ann Lee' in [1, 2, 3]\nat all", "NotFound: can't find … in […]"),
        ("SyntaxError: \n  no table 7\n  here", "SyntaxError: no table …"),
        ("HTTP 503 from 10.0.0.1:80 after 503 ms", "HTTP 503 from … after … ms"),
    ],
)
def test_an_errors_pattern_has_nothing_that_differs_between_runs(error, pattern):
    assert pattern_of(error) == pattern


def test_a_summary_shows_what_was_searched_for():
    inputs = {"order": {"lines": [1, None]}, "text": f"{'blah ' * 40}about order 4711 {'blah ' * 40}"}
    assert summary(inputs).startswith('order.lines[0]=1, order.lines[1]=null, text="blah blah')
    assert summary(inputs, "order 4711").startswith('text="…ah blah about order 4711 blah')
