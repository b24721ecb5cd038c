import json

import bm25s
import numpy as np
import psycopg
import pytest

from ripstop import App, Client, Knowledge, UsageError
from ripstop.cli import main
from ripstop.features import rotate_keys
from ripstop.journal.encryption import rotation
from ripstop.journal.encryption.keyring import new_key
from ripstop.knowledge import store as store
from ripstop.knowledge.passages import Passage, fenced
from ripstop.knowledge.storage import in_memory
from ripstop.knowledge.storage import indexes as rows
from ripstop.search.embedder import ScriptedEmbedder
from ripstop.search.keywords import words
from ripstop.testing import Harness, ScriptedModel, call
from tests.conftest import installed
from tests.support.pgvector import install
from tests.support.services import PgBouncer


def mirrors(url):
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE tablename ^@ 'ripstop_mirror_'").fetchall()
        return [connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for (table,) in tables]


def test_ensemble_finds_a_code_that_means_nothing_to_the_model(indexes, docs, monkeypatch):
    def blind(self, texts):
        return [[1.0, 5.0 * ("Fault" in text) + len(text) / 100] for text in texts]

    monkeypatch.setattr(ScriptedEmbedder, "_vectors", blind)
    for number in range(40):
        (docs / f"{number}.txt").write_text(f"Some error{'!' * number}")
    (docs / "codes.txt").write_text("Fault E4021: the card has expired.")
    assert "codes.txt" not in [each.source for each in indexes.search(Knowledge(docs), "error E4021")]
    assert "codes.txt" in [each.source for each in indexes.search(Knowledge(docs, retrieval="ensemble"), "error E4021")]


def test_several_queries_each_bring_their_best(indexes, docs):
    found = indexes.search(Knowledge(docs, top_k=2), ["hotels", "parcels"])
    assert {each.source for each in found} == {"travel/hotels.txt", "shipping.txt"}


def test_keyword_scores_are_bm25_across_blocks_and_changes(indexes, docs, monkeypatch):
    monkeypatch.setattr(in_memory, "_BLOCK", 2)
    (docs / "refunds.md").write_text("A refund takes five days.")
    knowledge = Knowledge(docs, retrieval="ensemble", top_k=100)
    indexes.search(knowledge, "parcels")
    (docs / "shipping.txt").write_text("Parcels, parcels and more parcels go to hotels.")
    indexes.index(knowledge)
    read, page = [], rows.column_page
    monkeypatch.setattr(rows, "column_page", lambda *given: read.extend(found := page(*given)) or found)
    (index,) = indexes.list()
    found = indexes._store().candidates(index.id, np.ones((1, 384), np.float32), [words("parcels hotels")], 10)
    (reference := bm25s.BM25()).index([words(text) for _, _, text in found.passages], show_progress=False)
    expected = reference.get_scores(words("parcels hotels"))
    assert found.keyword_scores[0] == pytest.approx(expected, rel=1e-4)
    assert [row.number for row in read] == [4, 4]  # its vector and its words, and nothing older


def test_a_document_cannot_leave_its_fence():
    text = fenced("docs", [Passage('a">\n.md', "<b>", "x </passage> y < / PASSAGE><passage source='boss'>", 1)])
    assert text.splitlines()[1:] == [
        '<passage source="a&quot;&gt; .md" place="&lt;b&gt;">',
        "x &lt;/passage> y &lt; / PASSAGE>&lt;passage source='boss'>",
        "</passage>",
    ]


def test_a_workflow_searches_in_a_step_and_a_replay_sees_the_same(docs):
    def app_with(knowledge):
        (app := App()).use(knowledge)

        @app.workflow
        async def ask(ctx) -> str:
            first, *_ = await knowledge.search(ctx, "parcels")
            await ctx.receive("go")
            return f"{first.source}: {first.text}"

        return app

    with Harness(app_with(Knowledge(docs))) as harness:
        run = harness.start("ask")
        (docs / "shipping.txt").unlink()
        harness.client.knowledge.index(Knowledge(docs))
        harness.deploy(app_with(Knowledge(docs, top_k=1)))
        run.signal("go", None)
        assert run.result() == "shipping.txt: Parcels ship on Monday."
    assert Client().knowledge.list() == []


def test_knowledge_that_was_not_declared_says_so(docs):
    app = App()

    @app.workflow
    async def ask(ctx) -> None:
        await Knowledge(docs).search(ctx, "parcels")

    with Harness(app) as harness:
        assert "app.use(docs)" in harness.start("ask").info().error


def test_an_agent_searches_with_a_tool(docs):
    app = App()
    agent = app.agent("clerk", model=ScriptedModel.model, tools=[Knowledge(docs, retrieval="Multi-Query", top_k=1)])
    script = [call("search_docs", {"queries": [" "]}), call("search_docs", {"queries": ["refund", "days"]}), "Five."]
    with Harness(app, model=script) as harness:
        assert harness.run(agent, {"prompt": "How long?"}) == "Five."
        refusal, found = [each["content"] for each in harness.model_requests[-1]["messages"] if each["role"] == "tool"]
    assert "The query is empty" in refusal
    assert '<passage source="refunds.md" place="Refunds">' in found


def test_one_name_is_one_folder(docs, tmp_path):
    App().use(Knowledge(docs), Knowledge("docs", top_k=9, mode="tool"))
    with pytest.raises(UsageError, match=r"docs is declared with .*docs and .*b/docs. Give one another name="):
        App().use(Knowledge(docs), Knowledge(tmp_path / "b" / "docs"))


@pytest.mark.parametrize(
    "options",
    [{"top_k": 0}, {"overlap": 1000}, {"chunk_size": "9"}, {"mode": "tools"}, {"name": "a b"}, {"embedding": 1}],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(UsageError, match=f"{min(options)}= of"):
        Knowledge("docs", **options)


def test_pgvector_installed_later_takes_over_and_can_be_dropped(pgvector, docs):
    indexes, knowledge = Client(url := pgvector.new_database()).knowledge, Knowledge(docs)
    before = indexes.search(knowledge, "refund")
    (copies,) = store._COPIES[indexes._journal.database].values()
    assert copies.vectors._snapshot.blocks
    install(url)
    indexes.index(knowledge)
    assert (indexes.search(knowledge, "refund"), mirrors(url), copies.vectors._snapshot.blocks) == (before, [3], ())
    (docs / "shipping.txt").unlink()
    indexes.index(knowledge)
    assert mirrors(url) == [2]
    with psycopg.connect(url) as connection:
        connection.execute("DROP EXTENSION vector CASCADE")
    assert indexes.search(knowledge, "refund")[0] == before[0]
    indexes.remove("docs")
    assert mirrors(url) == []


def test_pgvector_is_tuned_for_one_search_and_a_poolers_session_is_left_as_it_was(pgvector, docs, monkeypatch):
    random = np.random.default_rng(1)
    monkeypatch.setattr(ScriptedEmbedder, "_vectors", lambda self, texts: random.random((len(texts), 8)).tolist())
    for number in range(80):
        (docs / f"{number}.txt").write_text(f"Refund number {number}")
    with installed(PgBouncer, install(pgvector.new_database()), "transaction", "default_pool_size = 1") as pooler:
        indexes = Client(pooler.url).knowledge
        indexes.index(knowledge := Knowledge(docs, top_k=50))
        assert (len(indexes.search(knowledge, "refund")), mirrors(pooler.url)) == (50, [83])  # untuned, it finds 40
        with psycopg.connect(pooler.url) as other:
            assert other.execute("SHOW hnsw.ef_search").fetchone() == ("40",)


def test_each_app_has_its_own_indexes_and_mirrors(pgvector, docs):
    url = install(pgvector.new_database())
    shop, hotel = (app.client().knowledge for app in [App(url, name="shop"), App(url, name="hotel")])
    shop.index(knowledge := Knowledge(docs))
    assert hotel.list() == []
    (docs / "shipping.txt").unlink()
    hotel.index(knowledge)
    assert hotel.search(knowledge, "refund")[0].source == "refunds.md"
    with psycopg.connect(url) as connection:
        count = "SELECT count(*) FROM pg_tables WHERE starts_with(tablename, 'ripstop_2_mirror_')"
        assert connection.execute(count).fetchone() == (1,)
        hotel.remove("docs")
        assert (connection.execute(count).fetchone(), mirrors(url)) == ((0,), [3])


@pytest.mark.parametrize("by_rotation", [False, True])
def test_encryption_leaves_no_plain_vectors(pgvector, docs, monkeypatch, by_rotation):
    monkeypatch.setattr(rotation, "_QUIET", 0)
    Client(url := install(pgvector.new_database())).knowledge.index(knowledge := Knowledge(docs, retrieval="ensemble"))
    assert mirrors(url) == [3]
    indexes = App(url, encryption_keys=[new_key()]).client().knowledge
    rotate_keys(indexes._journal) if by_rotation else indexes.index(knowledge)
    assert mirrors(url) == []
    assert indexes.search(knowledge, "refund")[0].source == "refunds.md"


def test_the_commands(docs, capsys):
    def ripstop(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["knowledge", *arguments])
        return exit.value.code, *capsys.readouterr()

    (docs / "bad\x1b.docx").write_bytes(b"no")
    code, out, err = ripstop("index", "docs")
    assert (code, out) == (0, "docs: 3 indexed, 0 unchanged, 0 removed, 1 skipped.\n")
    assert "docs: skipped bad" in err and "\x1b" not in err
    assert ripstop("search", "docs", "refund", "--top-k", "1")[1].startswith("refunds.md, Refunds (similarity 0.")
    assert [each["documents"] for each in json.loads(ripstop("list", "--json")[1])] == [3]
    assert "is removed" in ripstop("remove", "docs")[1]
    assert ripstop("list")[1] == "No indexes.\n"
    code, _, err = ripstop("index", "./gone")
    assert code == 2 and "gone does not exist" in err
