import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import pytest

from ripstop import Client, Conflict, Knowledge, NotFound, UsageError
from ripstop.knowledge import files, indexing, origins
from ripstop.knowledge.storage import indexes as rows
from ripstop.search.embedder import ScriptedEmbedder


def counts(indexed):
    return indexed.indexed, indexed.unchanged, indexed.removed


def texts(indexes, knowledge, query="refund"):
    return [each.text for each in indexes.search(knowledge.replace(top_k=100, retrieval="ensemble"), query)]


def elsewhere(folder, checkout="other"):
    """The knowledge as another checkout of the project has it, with other times."""
    copy = shutil.copytree(folder, folder.parent / checkout / folder.name, copy_function=shutil.copy)
    with chdir(copy.parent):
        return Knowledge(copy)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_only_what_changed_is_embedded_and_searches_follow(any_url, docs, embedded):
    indexes, knowledge = Client(any_url).knowledge, Knowledge(docs)
    assert counts(indexes.index(knowledge)) == (3, 0, 0)
    assert indexes.search(knowledge, "refund")[0].source == "refunds.md"
    assert len(texts(indexes, knowledge)) == 3
    embedded.clear()
    (docs / "shipping.txt").write_text("Parcels ship on Friday.")
    (docs / "refunds.md").unlink()
    assert counts(indexes.index(knowledge)) == (1, 1, 1)
    assert embedded == ["Parcels ship on Friday."]
    assert texts(indexes, knowledge, "parcels") == ["Parcels ship on Friday.", "Hotels are booked by the office."]
    (docs / "shipping.txt").write_text("")
    (docs / "travel" / "hotels.txt").unlink()
    indexes.index(knowledge)
    assert texts(indexes, knowledge) == []


def test_another_checkout_embeds_nothing_and_a_settled_file_is_not_opened(indexes, docs, embedded, monkeypatch):
    monkeypatch.setattr(files, "_COARSEST_CLOCK", -1)
    indexes.index(Knowledge(docs))
    embedded.clear()
    assert counts(indexes.index(other := elsewhere(docs))) == (0, 3, 0)
    monkeypatch.setattr(indexing, "digest_of", None)
    monkeypatch.setattr(origins, "digest_of", None)
    assert counts(indexes.index(other)) == (0, 3, 0)
    assert embedded == []


def test_a_change_that_keeps_size_and_mtime_is_seen(indexes, docs):
    os.utime(file := docs / "shipping.txt", (0, 0))
    indexes.index(Knowledge(docs))
    file.write_text("Parcels ship on Friday.")
    os.utime(file, (0, 0))
    assert counts(indexes.index(Knowledge(docs))) == (1, 2, 0)


def test_an_unreadable_document_is_named_and_parsed_once(indexes, docs, monkeypatch):
    (docs / "broken.docx").write_bytes(b"not a zip")
    (docs / "logo.png").write_bytes(b"")
    first = indexes.index(Knowledge(docs))
    assert (list(first.skipped), first.ignored, first.indexed) == (["broken.docx"], ["logo.png"], 3)
    monkeypatch.setattr(indexing, "read_document", None)
    assert indexes.index(Knowledge(docs)).skipped == first.skipped


def test_a_missing_extra_is_not_held_against_the_document(indexes, docs, monkeypatch):
    (docs / "terms.pdf").write_bytes(b"%PDF-1.4")
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "pypdf", None)
        assert "pip install" in indexes.index(Knowledge(docs)).skipped["terms.pdf"]
    assert "pip install" not in indexes.index(Knowledge(docs)).skipped["terms.pdf"]


def test_hidden_files_and_links_out_are_left_out(indexes, docs, tmp_path):
    (docs / ".git").mkdir()
    for file in (docs / ".git" / "a.txt", docs / ".draft.md", tmp_path / "secret.txt"):
        file.write_text("hush")
    for name, target in {
        "out.txt": tmp_path / "secret.txt",
        "up": tmp_path,
        "loop": docs,
        "in.txt": "shipping.txt",
    }.items():
        (docs / name).symlink_to(target)
    os.mkfifo(docs / "pipe.txt")
    assert list(indexes.index(Knowledge(docs)).skipped) == ["out.txt", "pipe.txt", "up"]
    found = indexes.search(Knowledge(docs, top_k=100), "hush")
    assert {each.source for each in found} == {"refunds.md", "shipping.txt", "in.txt", "travel/hotels.txt"}


def test_a_subfolder_that_cannot_be_opened_keeps_its_documents(indexes, docs, monkeypatch):
    indexes.index(Knowledge(docs))
    listdir = os.listdir

    def refusing(path):
        if str(path).endswith("travel"):
            raise PermissionError(13, "Permission denied")
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)
    indexed = indexes.index(Knowledge(docs))
    assert (indexed.skipped, indexed.removed) == ({"travel": "Permission denied."}, 0)


@pytest.mark.parametrize("exists", [False, True])
def test_a_worker_without_the_documents_uses_the_index_as_it_is(indexes, docs, tmp_path, exists):
    (tmp_path / "mount").mkdir()
    with chdir("mount"):
        bare = Knowledge("docs")
    if exists:
        bare.path.mkdir(parents=True)
    with pytest.raises(UsageError, match=r"mount/docs (does not exist|has no document).*ripstop knowledge index"):
        indexes.search(bare, "refund")
    assert indexes.list() == []
    indexes.index(Knowledge(docs))
    assert not indexes.index(bare).present
    assert len(texts(indexes, bare)) == 3


def test_a_worker_with_older_files_does_not_take_the_index_back(indexes, docs):
    old, new = elsewhere(docs), Knowledge(docs)
    (docs / "shipping.txt").write_text("Parcels ship on Friday.")
    seen = [texts(indexes, each, "parcels")[0][-7:] for each in (old, new, old, new)]
    assert seen == ["Monday.", "Friday.", "Friday.", "Friday."]


def test_a_crash_leaves_a_document_as_it_was(database_url, docs, monkeypatch):
    indexes, knowledge = Client(database_url).knowledge, Knowledge(docs)
    before = texts(indexes, knowledge)
    (docs / "shipping.txt").write_text("Parcels ship on Friday.")
    with monkeypatch.context() as broken, pytest.raises(Exception, match="crash"):
        broken.setattr(rows, "_CHANGED", "SELECT crash")
        indexes.index(knowledge)
    assert texts(indexes, knowledge) == before
    assert counts(indexes.index(knowledge)) == (1, 2, 0)


def test_an_unfinished_index_is_not_searched_without_the_folder(indexes, docs, monkeypatch):
    with monkeypatch.context() as broken, pytest.raises(TypeError):
        broken.setattr(rows, "finish", None)
        indexes.index(Knowledge(docs))
    shutil.rmtree(docs)
    with pytest.raises(UsageError, match="no index of docs"):
        indexes.search(Knowledge(docs), "refund")


def test_workers_that_index_at_once_lose_and_double_nothing(any_url, docs, monkeypatch):
    monkeypatch.setattr(indexing, "_BATCH", 4)
    for number in range(30):
        (docs / f"{number}.txt").write_text(f"Note {number}.")
    indexes = Client(any_url).knowledge
    copies = [elsewhere(docs, str(number)) for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(indexes.index, copies))
    assert [(each.documents, each.chunks) for each in indexes.list()] == [(33, 33)]
    assert len(found := texts(indexes, copies[0])) == len(set(found)) == 33


def test_each_model_and_chunking_has_an_index_of_its_own(any_url, docs, monkeypatch):
    indexes, knowledge = Client(any_url).knowledge, Knowledge(docs)
    indexes.index(knowledge)
    indexes.index(Knowledge(docs, chunk_size=20))
    with monkeypatch.context() as other:
        other.setattr(ScriptedEmbedder, "_vectors", lambda self, given: [[1.0, 2.0]] * len(given))
        with pytest.raises(Conflict, match="now gives 2 dimensions, and gave 384"):
            indexes.search(knowledge, "refund")
        other.setattr(ScriptedEmbedder, "id", "other")
        assert [each.similarity for each in indexes.search(knowledge, "refund")] == [1, 1, 1]
    assert indexes.search(knowledge, "hotels")[0].source == "travel/hotels.txt"
    (stale,) = [each for each in indexes.list() if each.embedding == "other"]
    assert indexes.remove(stale.id) == [stale]
    assert len(indexes.remove("docs")) == 2
    with pytest.raises(NotFound, match="no index 'docs'"):
        indexes.remove("docs")
    assert len(texts(indexes, knowledge)) == 3


def test_one_file_is_knowledge_too(indexes, docs):
    assert (knowledge := Knowledge(docs / "refunds.md")).name == "refunds"
    assert [(each.source, each.place) for each in indexes.search(knowledge, "days")] == [("refunds.md", "Refunds")]


def test_two_folders_with_one_name_are_two_indexes(database_url, embedded):
    indexes = Client(database_url).knowledge
    for team in ("shop", "hr"):
        write(f"{team}/docs/policy.md", team)
    shop, hr = Knowledge("shop/docs"), Knowledge("hr/docs")
    assert [texts(indexes, each) for each in (shop, hr, shop)] == [["shop"], ["hr"], ["shop"]]
    assert sorted(each.path for each in indexes.list()) == [str(hr.path), str(shop.path)]
    with pytest.raises(UsageError, match=r"nothing shows that it is the docs that was indexed from .*name="):
        indexes.search(Knowledge("legal/docs"), "refund")


def test_two_projects_each_keep_their_docs_and_a_third_without_any_gets_neither(indexes, embedded):
    folders = []
    for team in ("shop", "hr"):
        write(f"{team}/docs/{team}.md", team)
        write(f"{team}/docs/README.md", "")
        with chdir(team):
            folders.append(Knowledge("docs"))
    assert [texts(indexes, each) for each in folders * 2] == [["shop"], ["hr"]] * 2
    with pytest.raises(UsageError, match=r"shop/docs or .*hr/docs"):
        indexes.search(Knowledge("docs"), "refund")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "projects",
    [
        [{"README.md": "shop", "a.md": "a", "b.md": "b"}, {"README.md": "hr"}],
        [{"README.md": "shop"}, {"README.md": "hr"}],
        [{"README.md": "shop", "LICENSE.md": "MIT"}, {"README.md": "hr", "LICENSE.md": "MIT"}],
        [{"LICENSE.md": "MIT"}, {"LICENSE.md": "MIT", "pay.md": "hr"}],
    ],
)
def test_two_projects_with_the_same_file_names_keep_their_own_documents(indexes, embedded, projects, order):
    folders = {}
    for number, documents in enumerate(projects[::order]):
        for name, text in documents.items():
            write(f"{number}/docs/{name}", text)
        with chdir(str(number)):
            folders[Knowledge("docs")] = sorted(documents.values())
    for knowledge in [*folders, *folders]:
        assert sorted(texts(indexes, knowledge)) == folders[knowledge]


def test_one_path_is_one_folder_only_on_one_host(indexes, embedded, monkeypatch):
    def index(host, text):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        write("docs/README.md", text)
        return counts(indexes.index(Knowledge("docs"))), len(indexes.list())

    assert index("shop-1", "draft") == index("shop-1", "shop") == ((1, 0, 0), 1)
    assert index("hr-1", "hr") == ((1, 0, 0), 2)
    assert index("shop-2", "shop") == ((0, 1, 0), 2)
    shutil.rmtree("docs")
    assert not indexes.index(Knowledge("docs")).present and texts(indexes, Knowledge("docs")) == ["shop"]
    monkeypatch.setattr(socket, "gethostname", lambda: "legal-1")
    with pytest.raises(UsageError, match="nothing shows"):
        indexes.index(Knowledge("docs"))


def test_a_given_name_keeps_its_index_through_a_release_that_changes_every_document(indexes, embedded):
    for release in ("1", "2"):
        write(f"{release}/docs/README.md", release)
        indexes.index(Knowledge(f"{release}/docs", name="handbook"))
    assert texts(indexes, Knowledge("/not/mounted", name="handbook")) == ["2"]


def test_a_release_behind_a_link_and_a_command_in_another_directory_share_the_index(indexes, docs, tmp_path):
    indexes.index(Knowledge("docs"))
    shutil.copytree(docs, "releases/2/docs")
    (tmp_path / "current").symlink_to("releases/2")
    with chdir("current"):
        released = Knowledge(tmp_path / "current" / "docs")
    assert counts(indexes.index(released)) == (0, 3, 0)
    write("current/docs/new.md", "New")
    assert counts(indexes.index(Knowledge("current/docs"))) == (1, 3, 0)
    assert (len(indexes.list()), len(texts(indexes, released))) == (1, 4)


def test_a_given_name_finds_the_index_from_any_path(indexes, docs):
    indexes.index(Knowledge(docs, name="docs"))
    assert len(texts(indexes, Knowledge("/not/mounted", name="docs"))) == 3


def test_what_older_readers_indexed_is_used_until_its_folder_is_read_again(indexes, docs, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(origins, "VERSION", 1)
        older.setattr(indexing, "read_document", lambda file: [indexing.Part("misread")])
        indexes.index(Knowledge(docs, name="docs"))  # the first release kept no place
    write("hr/docs/pay.md", "Pay")
    indexes.index(Knowledge("hr/docs"))
    assert texts(indexes, Knowledge("mount/docs")) == ["misread"] * 3
    assert counts(indexes.index(Knowledge(docs))) == (3, 0, 0)
    assert "misread" not in texts(indexes, Knowledge(docs)) and len(indexes.list()) == 2
