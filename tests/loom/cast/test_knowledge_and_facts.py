import pytest

from benchmarks.memory import PAIRS
from ripstop import App, RunFailed
from ripstop.loom.problems import InvalidScript
from ripstop.models.failures import ModelError
from ripstop.search.embeddings import embedder
from ripstop.testing import Harness, call, calls


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "scripted")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/refunds.md").write_text("Refunds take nine days.")
    (tmp_path / "docs/parcels.md").write_text("Parcels leave on Mondays.")

    def load(options, declarations="", body='delegate "{text}" to A -> result'):
        agent = f'agent A {{ model: "openai/m"  {options} }}'
        (path := tmp_path / "desk.loom").write_text(f"{declarations}\n{agent}\nworkflow Main(text, who) {{ {body} }}")
        (app := App(f"sqlite:///{tmp_path / 'journal.db'}")).load(path)
        return app

    return load


def noting(messages):
    last = messages[-1]["content"]
    return call("save_memory_fact", {"fact": last.partition("Note:")[2]}) if "Note:" in last else last


def test_named_knowledge_is_searched_for_the_task_and_not_for_the_transcript(load):
    named = 'knowledge K { source: "docs" type: RAG store: "k.json" top_k: 1 chunk_size: 300 overlap: 0 }'
    body = 'delegate "Refunds, refunds, refunds" to A -> first  delegate "{text}" to A -> result'
    with Harness(load("knowledge: [K] memory { transcript: all }", named, body), model=["Done"]) as test:
        test.run("Main", {"text": "Parcels?", "who": ""})
    first, second = (request["messages"][-1]["content"] for request in test.model_requests)
    assert "nine days" in first and "Mondays" in second and "nine days" not in second


@pytest.mark.parametrize(
    ("options", "named", "tool"),
    [
        ('knowledge { path: "docs" mode: tool retrieval: ensemble }', "", "search_A"),
        ("knowledge: K", 'knowledge K { path: "./docs/" mode: "TOOL" }', "search_K"),
    ],
)
def test_tool_mode(load, options, named, tool):
    with Harness(load(options, named), model=[call(tool, {"query": "parcels"}), "Done"]) as test:
        test.run("Main", {"text": "When?", "who": ""})
    assert [("Mondays" in each["messages"][-1]["content"]) for each in test.model_requests] == [False, True]


@pytest.mark.parametrize("whose", ['user: "{who}"', 'session: "{who}"', 'user: "{who}" conversation: "chats"'])
def test_facts_are_apart_by_user_or_else_by_session(load, whose):
    with Harness(load(f'memory {{ facts: "f.json" min_similarity: 0.2 {whose} }}'), model=noting) as test:
        test.run("Main", {"text": "Note: Drinks green tea", "who": "ana"})
        assert "- Drinks green tea" in test.run("Main", {"text": "Which tea?", "who": "ana"})
        assert test.run("Main", {"text": "Which tea?", "who": "bob"}) == "Which tea?"
        assert "green" not in str(test.model_requests[-1])
        assert [(each.agent, each.user) for each in test.client.memories()] == [("loom.desk:A", "ana")]
        with pytest.raises(RunFailed, match="which has no value"):
            test.run("Main", {"text": "Which tea?", "who": " "})


@pytest.mark.parametrize(
    ("whose", "one", "other"),
    [
        ('conversation: "{who}" session: "main"', "ana", "bob"),
        ('conversation: "{who}"', "ana", "bob"),
        ('conversation: "{who.a}" session: "{who.b}"', {"a": "x:y", "b": "z"}, {"a": "x", "b": "y:z"}),
        ('conversation: "c" user: "{who.id}"', '{"id": 2030.10}', '{"id": 2030.1}'),
    ],
)
def test_two_users_share_neither_a_conversation_nor_facts(load, whose, one, other):
    with Harness(load(f"memory {{ facts: true {whose} }}"), model=noting) as test:
        test.run("Main", {"text": "Note: Drinks green tea", "who": one})
        test.run("Main", {"text": "Which tea?", "who": other})
        assert "green" not in str(test.model_requests[-1])
        assert "- Drinks green tea" in test.run("Main", {"text": "Which tea?", "who": one})
        assert "Note:" in str(test.model_requests[-1])


def test_a_run_of_format_1_keeps_its_conversation_and_its_owner(load, monkeypatch):
    monkeypatch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
    body = 'set id = "crm-{who.id}"  delegate text to A -> result'
    with Harness(load('memory { conversation: "{who}" session: "{id}" }', body=body), model=noting) as test:
        test.run("Main", {"text": "Hi", "who": "ana"})
        assert [each.name for each in test.client.sessions()] == ["loom.desk:{who}:crm-"]


@pytest.mark.parametrize(
    ("before", "who"),
    [
        *(("set id = who", who) for who in ({}, "{}", [], {"id": None}, False, "null", "undefined")),
        *(('set id = "crm-{who.id}"', who) for who in ({}, {"id": None}, {"id": " "}, {"id": {}})),
        ('set id = "crm-{whom}"', "ana"),
        ('set a = ["crm-{who.id}"]  set b = "eu-{a.0}"  call Same(x = b) -> id', {}),
    ],
)
def test_a_value_that_names_nobody_owns_no_memory(load, before, who):
    app = load('memory { user: "{id}" }', "workflow Same(x) { return x }", f"{before}  delegate text to A -> r")
    with Harness(app, model=noting) as test:
        with pytest.raises(RunFailed, match="which has no value"):
            test.run("Main", {"text": "Hi", "who": who})
        assert test.model_requests == []


def test_adding_facts_keeps_a_scripts_conversations(load):
    with Harness(load('memory { session: "{who}" }'), model=lambda messages: str(len(messages))) as test:
        test.run("Main", inputs := {"text": "Hi", "who": "ana"})
        test.deploy(load('memory { session: "{who}" facts: true }'))
        assert test.run("Main", inputs) == "3"


@pytest.mark.parametrize("more", ["", 'conversation: "chats"', "limit: 10"])
def test_what_belongs_to_nobody_is_not_kept(load, more):
    with Harness(load(f"memory {{ facts: true {more} }}"), model=noting) as test:
        assert "There is no tool" in test.run("Main", {"text": "Note: Drinks green tea", "who": "ana"})
        test.run("Main", {"text": "Which tea?", "who": "bob"})
        assert "green" not in str(test.model_requests[-1])
        assert (test.client.memories(), test.client.sessions()) == ([], [])


def test_a_shared_conversation_of_format_1_resumes_and_opens_by_the_agents_name(load, monkeypatch):
    memory, body = 'memory { conversation: "chats" facts: true %s }', 'delegate "{text}" to A -> result  sleep 1h'
    with Harness(load(memory % "", body=body), model=noting) as test:
        with monkeypatch.context() as earlier:
            earlier.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
            waiting = test.start("Main", {"text": "Note: Drinks green tea", "who": "ana"})
        test.deploy(load(memory % "", body=body))
        assert "saved" in waiting.result()
        test.run("Main", {"text": "Which tea?", "who": "bob"})
        assert "green" not in str(test.model_requests[-1])

        test.deploy(load(memory % 'session: "A"'))
        assert "- Drinks green tea" in test.run("Main", {"text": "Which tea?", "who": "ana"})
        assert [(each.name, each.turns) for each in test.client.sessions()] == [("loom.desk:chats:A", 2)]


def test_with_every_default_most_tasks_recall_their_fact(load, monkeypatch):
    monkeypatch.delenv("RIPSTOP_EMBEDDING_MODEL")
    try:
        embedder().embed(["ready"])
    except ModelError as error:
        pytest.skip(str(error))
    saving = calls(*(call("save_memory_fact", {"fact": fact}) for fact in PAIRS.values()))

    def model(messages):
        return saving if messages[-1]["content"] == "Save." else messages[-1]["content"]

    with Harness(load('memory { facts: true user: "{who}" }'), model=model) as test:
        test.run("Main", {"text": "Save.", "who": "ana"})
        assert len(test.client.memories()) == len(PAIRS)
        recalled = [fact in test.run("Main", {"text": task, "who": "ana"}) for task, fact in PAIRS.items()]
    assert sum(recalled) >= 17


@pytest.mark.parametrize(
    ("options", "named", "said"),
    [
        ("knowledge: [Dosc]", 'knowledge Docs { path: "docs" }', "There is no knowledge Dosc.*Docs"),
        ("knowledge { top_k: 2 }", "", "needs one of `source` and `path`"),
        ('knowledge { path: "docs" chunk_size: 200 overlap: 200 }', "", "`overlap`"),
        ('knowledge { path: "docs" }', 'knowledge A { path: "docs" }', "takes the name A"),
        ('knowledge { path: "docs" mode: tool } tools: [search_A]', "", "out of `tools`"),
        ("memory { facts: true recall: 0 }", "", "`recall`"),
    ],
)
def test_faults_are_found_at_load(load, options, named, said):
    with pytest.raises(InvalidScript, match=said):
        load(options, named)
