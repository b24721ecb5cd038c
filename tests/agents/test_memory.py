import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from ripstop import AsyncClient, Client, Confidence, Guard, InvalidValue, Memory, NotFound, RunFailed, UsageError
from ripstop.cli.commands import cli
from ripstop.memory import steps
from ripstop.memory.memory import Fact
from ripstop.memory.store import MemoryStore
from ripstop.search.embedder import ScriptedEmbedder
from ripstop.testing import call, calls, crash_everywhere

TEA, TOWN = "Drinks green tea", "Lives in Lisbon town"


@pytest.fixture(autouse=True)
def embedded(monkeypatch):
    """The texts that the scripted embedder has been given."""
    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "scripted")
    texts, vectors = [], ScriptedEmbedder._vectors
    monkeypatch.setattr(ScriptedEmbedder, "_vectors", lambda self, given: texts.extend(given) or vectors(self, given))
    return texts


def noting(messages):
    """Saves the facts after "Note:", and otherwise answers with the last message that it was sent."""
    last = messages[-1]["content"]
    if "Note:" in last:
        return calls(*(call("save_memory_fact", {"fact": each}) for each in last.partition("Note:")[2].split(";")))
    return last


def asker(test, agent):
    return lambda prompt, user="ana", **more: test.run(agent, {"prompt": prompt, "user": user, **more})


def facts(client, **filters):
    return sorted(each.fact for each in client.memories(**filters))


def test_a_fact_is_kept_once_and_recalled_only_for_its_user_agent_and_tenant(app, harness):
    agent, other, test = app.agent("aide", memory=True), app.agent("other", memory=True), harness(noting)
    ask = asker(test, agent)
    assert json.loads(ask(f"Note: {TOWN}; {TEA}")) == {"outcome": "saved"}
    assert json.loads(ask("Note: drinks  GREEN tea.")) == {"outcome": "already known"}
    assert facts(test.client) == [TEA, TOWN]
    assert ask("Which tea?").endswith(f":\n- {TEA}\n\nThe task:\nWhich tea?")
    assert ask("Which tea?", "bob") == asker(test, other)("Which tea?") == "Which tea?"
    test.client._connection.tenant = "acme"
    assert ask("Which tea?") == "Which tea?" and facts(test.client) == []


def test_with_no_user_nothing_is_saved_or_recalled(app, harness, caplog):
    test = harness(noting)
    assert "There is no tool" in asker(test, app.agent("aide", memory=True))(f"Note: {TEA}", None, session="s")
    assert facts(test.client) == [] and "was given no user" in caplog.text


@pytest.mark.parametrize("wrong", [{"fact": TEA, "user": "bob"}, {"fact": " "}, {"fact": "x" * 1001}, {}])
def test_a_model_cannot_choose_the_user_or_save_a_bad_fact(app, harness, wrong):
    test = harness([call("save_memory_fact", wrong), "Done"])
    asker(test, app.agent("aide", memory=True))("Go")
    assert "the call was not made" in test.model_requests[1]["messages"][-1]["content"] and not facts(test.client)


def test_a_delegate_has_its_callers_user_and_saving_waits_for_nobody(app, harness):
    clerk = app.agent("clerk", memory=True, confidence=Confidence(at_least=0.5))
    script = {"boss": [call("clerk", {"prompt": "Go"}), "Done"]}
    test = harness(script | {"clerk": [call("save_memory_fact", {"fact": TEA}), "Noted\nConfidence: 0.9"]})
    asker(test, app.agent("boss", tools=[clerk]))("Go")
    assert [(each.user, each.agent, each.fact) for each in test.client.memories()] == [("ana", "clerk", TEA)]


def test_users_with_one_session_name_do_not_share_a_conversation(app, harness):
    test = harness(lambda messages: str(len(messages)))
    ask, client = asker(test, app.agent("aide")), test.client
    assert [ask("Hi", user, session="main") for user in ("ana", "bob", None, "ana")] == ["1", "1", "1", "3"]
    assert [(each.user, each.turns) for each in client.sessions()] == [(None, 1), ("ana", 2), ("bob", 1)]
    assert [each.user for each in client.sessions(after="main", after_user="ana")] == ["bob"]
    assert len(client.session_turns("main", user="ana")) == client.clear_session("main", user="ana") == 2
    assert [each.turns for each in client.sessions(user="bob")] == [1] == [client.session("main").turns]


@pytest.mark.parametrize(
    ("pii", "kept"), [("mask", ["Mail: [EMAIL]"]), ("warn", ["Mail: a@example.com"]), ("block", [])]
)
def test_the_guard_comes_before_storing_and_embedding(app, harness, embedded, caplog, pii, kept):
    test = harness([call("save_memory_fact", {"fact": "Mail: a@example.com"}), "Done"])
    run = test.start(app.agent("aide", memory=True, guard=Guard(pii=pii)), {"prompt": "Go", "user": "ana"})
    assert run.wait() == ("failed" if pii == "block" else "succeeded")
    assert facts(test.client) == embedded == kept
    assert ("EMAIL in a fact to save" in caplog.text) is (pii == "warn") or pii == "block"


def test_a_guard_added_later_screens_what_is_recalled(app, new_app, harness):
    test = harness(noting)
    asker(test, app.agent("aide", memory=True))("Note: Tea orders go to a@example.com")
    (later := new_app()).agent("aide", memory=True, guard=Guard(pii="block"))
    test.deploy(later)
    with pytest.raises(RunFailed, match="1 EMAIL in the recalled facts"):
        asker(test, "aide")("Tea orders?")


def test_another_embedding_embeds_each_fact_again_once(app, harness, embedded, monkeypatch):
    ask = asker(harness(noting), app.agent("aide", memory=Memory(recall=1)))
    ask(f"Note: {TOWN}; {TEA}")
    vectors = ScriptedEmbedder._vectors
    monkeypatch.setattr(ScriptedEmbedder, "id", "reversed")
    monkeypatch.setattr(ScriptedEmbedder, "_vectors", lambda self, texts: [row[::-1] for row in vectors(self, texts)])
    embedded.clear()
    assert TEA in ask("Which tea?") and TOWN in ask("Which town?")
    assert sorted(embedded) == [TEA, TOWN, "Which tea?", "Which town?"]


def test_a_full_memory_loses_nothing_and_says_so(app, harness, monkeypatch):
    monkeypatch.setattr(steps, "MOST_FACTS", 1)
    ask = asker(test := harness(noting), app.agent("aide", memory=True))
    ask(f"Note: {TEA}")
    assert "is full" in ask(f"Note: {TOWN}") and facts(test.client) == [TEA]


def test_a_crash_anywhere_saves_the_fact_once(app):
    def check(run):
        assert json.loads(run.result()) == {"outcome": "saved"}
        assert facts(Client._from_connection(run._connection)) == [TEA]

    agent = app.agent("aide", memory=True)
    assert crash_everywhere(
        app, agent, {"prompt": f"Note: {TEA}", "user": "ana"}, model=noting, reset=list, check=check
    )


def test_racing_saves_and_forgetting_by_client_and_command(database_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    client = Client()
    claim = SimpleNamespace(run=client.start("any").id)
    store = MemoryStore(client._connection.journal, claim)
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda n: store.save("aide", "ana", Fact(f"a{n}", TEA, "m", b"1234"), 9), range(6)))
    assert sorted(outcomes) == ["known"] * 5 + ["saved"]
    for id, agent, user in [("b", "other", "ana"), ("c", "aide", "bob"), ("d", "other", "bob")]:
        store.save(agent, user, Fact(id, TOWN, "m", b"1234"), 9)
    store.replace_vectors([fresh := Fact("c", TOWN, "n", b"5678"), Fact("gone", TOWN, "n", b"5678")])
    assert store.facts("aide", "bob") == [fresh]
    assert [each.id for each in client.memories(after="b", limit=1)] == ["c"]
    assert Client(tenant="acme").forget_memories(user="ana") == 0
    with pytest.raises(NotFound):
        Client(tenant="acme").forget_memory("c")
    with pytest.raises(InvalidValue):
        client.forget_memories(user=None)

    def command(*words):
        return CliRunner().invoke(cli, ["memories", *words])

    assert TEA in command().stdout and "id alone" in str(command("forget").exception)
    assert "Forgot 2 facts" in command("forget", "--user", "ana").stdout
    assert "Forgot 1 fact." in command("forget", "C").stdout
    assert [each["id"] for each in json.loads(command("list", "--json").stdout)] == ["d"]
    assert asyncio.run(AsyncClient().forget_memories(user="bob", agent="other")) == 1


@pytest.mark.parametrize("wrong", [{"recall": 0}, {"min_similarity": 70}, {"embedding": " "}])
def test_bad_options_are_named(wrong):
    with pytest.raises(UsageError, match=f"{min(wrong)}="):
        Memory(**wrong)
