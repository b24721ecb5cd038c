import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ripstop import App, AsyncClient, Client, Knowledge
from ripstop.cli.sources import load
from ripstop.errors import Conflict, InvalidValue, NotFound, UsageError
from ripstop.tools import RestServer
from tests.factory.conftest import SHOP, offering


@pytest.fixture
def client(make_app):
    return make_app().client()


def names(agent):
    return {tool["name"] for tool in agent.tools}


def test_each_need_gets_tools_and_reading_gets_none_that_writes(client):
    agent, created = client.agents.create("Desk", "Look up orders and refunds, and tell me the time in Tokyo")
    assert created and agent.permissions == ["read"] and names(agent) == {"get_order", "get_time"}
    assert "tell me the time in tokyo" in agent.tools[1]["reason"]
    assert agent.notes == ['No tool was found for "refunds".']
    config = client.agents.config("Desk")
    assert (config["reasoning"], config["temperature"], config["max_turns"]) == ("stepwise", 0, 14)


def test_leave_to_write_is_not_leave_to_delete(client):
    agent, _ = client.agents.create("a", "Send a voucher to a customer", selection="keyword")
    assert agent.permissions == ["read", "write"] and "delete_customer" not in names(agent)
    assert "delete_customer" in names(client.agents.create("b", "Delete a customer")[0])


def test_a_tools_own_verb_asks_for_its_change(client, shop):
    offering(shop, SHOP | {"reboot_till": "Reboots a till", "list_tills": "List the tills"})
    assert names(client.agents.create("a", "Reboot the till")[0]) >= {"reboot_till"}
    assert names(client.agents.create("b", "Show the tills, and never reboot one")[0]) == {"list_tills"}


def test_a_shared_verb_is_no_match_and_only_the_named_change_is_granted(client, shop):
    offering(shop, SHOP | {"reset_order": "Refund nothing and reset an order", "edit_order": "Edit an order"})
    with pytest.raises(InvalidValue, match="No tool matches"):
        client.agents.create("a", "List restaurants", selection="keyword")
    agent, _ = client.agents.create("a", "Refund orders", selection="keyword")
    assert names(agent) - {"get_order"} == {"refund_order"}


@pytest.mark.parametrize("selection", ["keyword", "cosine", "hybrid", "model"])
def test_no_match_creates_nothing(client, selection):
    with pytest.raises(InvalidValue, match="No tool matches 'Bake sourdough bread'"):
        client.agents.create("baker", "Bake sourdough bread", selection=selection)
    assert client.agents.list(status="all") == []


def test_with_no_model_and_no_embeddings_it_uses_keywords(client, monkeypatch):
    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "onnx/./no-such-folder")
    agent, _ = client.agents.create("a", "Look up orders", selection="model")
    assert agent.selection == "keyword" and names(agent) == {"get_order"}
    assert "no embeddings" in agent.notes[0] and "RIPSTOP_MODEL" in agent.notes[1]


@pytest.mark.parametrize(
    ("reply", "selection", "tools"),
    [
        ('Sure: {"tools": [{"name": "get_order", "reason": "It finds orders."}]}', "model", {"get_order"}),
        ('{"tools": ["shop/refund_order", "shell", "get_order"]}', "hybrid", {"get_order", "get_time"}),
        ("I cannot say.", "hybrid", {"get_order", "get_time"}),
    ],
)
def test_a_model_chooses_only_from_the_short_list(client, monkeypatch, reply, selection, tools):
    monkeypatch.setattr("ripstop.factory.selection.complete", lambda *_, **__: {"message": {"content": reply}})
    agent, _ = client.agents.create("a", "Look up orders and tell the time", selection="model", model="openai/any")
    assert (agent.selection, names(agent)) == (selection, tools)


def test_concurrent_requests_make_one_agent_in_each_tenant(make_app, database_url):
    make_app(database_url).client().tools.list()
    clients = [Client(database_url, tenant=tenant) for tenant in ["acme", "zeta"] * 4]
    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(lambda client: client.agents.create("a", "Look up orders", owner="ann"), clients))
    assert sum(created for _, created in made) == len({agent.id for agent, _ in made}) == 2

    acme, zeta, operator, id = *clients[:2], Client(database_url), made[0][0].id
    for use in (zeta.agents.get, zeta.agents.config, zeta.agents.delete, lambda id: zeta.agents.run(id, "Hello")):
        with pytest.raises(NotFound):
            use(id)
    assert zeta.agents.list(tenant="acme") == operator.agents.list(owner="bob") == []
    first, second = operator.agents.list(owner="ann")
    assert operator.agents.list(after=first.id) == [second]
    assert operator.agents.run(id, "Hello").info().tenant == "acme"

    assert acme.agents.delete(id).status == "deleted"
    again, created = acme.agents.create("b", "Find an order", owner="ann")
    assert created and acme.agents.list() == [again]
    assert [agent.id for agent in acme.agents.list(status="deleted")] == [id]


def test_an_owner_is_given_only_their_own_agents(make_app, database_url):
    agents = make_app(database_url).client().agents
    made = [agents.create("desk", f"Look up orders for {owner}", owner=owner) for owner in ("ann", "bob", None)]
    assert [(agent.owner, created) for agent, created in made] == [("ann", True), ("bob", True), (None, True)]
    anns, bobs = made[0][0], made[1][0]
    bob = agents.of("bob")
    assert bob.create("again", "Find an order") == (bobs, False)
    assert [bob.get("desk")] == bob.list() == [bobs]
    for use in (
        *(bob.get, bob.config, bob.delete, bob.unserved),
        *(lambda id: bob.run(id, "Hello"), lambda id: bob.clear_session(id, "s"), lambda id: bob.list(after=id)),
    ):
        with pytest.raises(NotFound):
            use(anns.id)
    with pytest.raises(NotFound):
        agents.of("cy").get("desk")
    with pytest.raises(InvalidValue, match="cannot be ann"):
        bob.list(owner="ann")
    with pytest.raises(InvalidValue, match="owner"):
        agents.of(None)
    with pytest.raises(InvalidValue, match="Several owners") as refusal:
        agents.get("desk")
    assert anns.id not in str(refusal.value)
    assert asyncio.run(AsyncClient(database_url).agents.of("bob").get("desk")) == bobs


def test_knowledge_that_two_folders_are_indexed_as_is_refused(client, tmp_path):
    for team in ("shop", "hr"):
        (folder := tmp_path / team / "docs").mkdir(parents=True)
        (folder / "policy.md").write_text(team)
        client.knowledge.index(Knowledge(folder))
    with pytest.raises(InvalidValue, match="Several folders"):
        client.agents.create("a", "Look up orders", knowledge=["docs"])


def test_of_concurrent_turns_one_wins(make_app, database_url):
    client = make_app(database_url).client()
    agent, other = (client.agents.create("a", text)[0].id for text in ("Look up orders", "Tell the time"))

    def start(user):
        try:
            return client.agents.run(agent, "Hello", user=user, session="s")
        except Conflict:
            return None

    with ThreadPoolExecutor(6) as threads:
        (run,) = filter(None, threads.map(start, ["ann", "bob"] * 3))
    user = run.info().inputs["user"]
    assert len(client.runs()) == 1
    assert client.agents.run(agent, "Hello", user=user, session="s", run_id=run.id).id == run.id
    with pytest.raises(Conflict, match="another agent"):
        client.agents.run(other, "Hello", user=user, session="s")
    with pytest.raises(Conflict, match="under way"):
        client.agents.clear_session(agent, "s")


def test_a_refresh_keeps_examples_and_the_tools_of_a_server_that_is_down(client, shop, clock):
    assert {name: len(tools) for name, tools in client.tools.categories().items()} == {
        "money": 2,
        "other": 3,
        "time": 1,
    }
    client.tools.set_examples("get_order", ["where is my parcel?"])
    offering(shop, SHOP | {"get_stock": "Count what is left"})
    clock.schema = 500, b""
    down, up = client.tools.refresh()
    assert (down.tools, up.tools, up.problem) == (1, 6, None) and "HTTP 500" in down.problem
    agent, _ = client.agents.create("a", "Track a parcel")
    assert names(agent) == {"get_order"} and agent.notes[0].startswith("Server rest:clock is down.")

    with pytest.raises(UsageError, match="All tenants share"):
        Client(tenant="acme").tools.set_examples("get_order", [])
    Client().tools.forget("rest:clock")
    assert Client().tools.list(category="Time") == []


def test_the_catalogue_holds_no_secret(shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-81c3f0a9d2")
    offering(shop, {"get_order": "Look up an order with tok-81c3f0a9d2"})
    app = App()
    app.use(
        RestServer("shop", shop.url, headers={"X-Key": "${SHOP_TOKEN}"}), RestServer("old", f"{shop.url}/?key=k9f2e7c1")
    )
    assert [server.tools for server in app.client().tools.servers()] == [0, 1]
    stored = b"".join(path.read_bytes() for path in Path().rglob("*.db*"))
    assert b"get_order" in stored
    assert not any(secret.encode() in stored for secret in ("tok-81c3f0a9d2", "k9f2e7c1", shop.url))


def test_a_client_with_no_sources_asks_a_worker(shop):
    with pytest.raises(Conflict, match="The catalogue has no tools"):
        Client().agents.create("a", "Look up orders")
    Path("Servers.JSON").write_text(json.dumps({"rest_servers": [{"name": "shop", "url": shop.url}]}))
    with load(["Servers.JSON"]).worker(concurrency=1):
        assert not shop.headers_seen  # nobody has needed the catalogue yet
        agent, _ = Client().agents.create("a", "Look up orders")
        assert Client().agents.unserved(agent.id) is None
        offering(shop, {"get_order": ""})
        assert [(server.tools, server.served) for server in Client().tools.refresh()] == [(1, True)]
