import pytest

from ripstop import App, Approval
from ripstop.tools import RestServer
from tests.support.tool_servers import RestMock

SHOP = {
    "get_order": "Look up an order by its number",
    "list_customers": "List the customers of the shop",
    "refund_order": "Refund an order to the card",
    "delete_customer": "Delete a customer for good",
    "send_voucher": "Send a voucher to a customer",
}
CLOCK = {"get_time": "Tell the current time in a city"}


def offering(server, tools):
    parameters = {"type": "object", "properties": {"amount": {"type": "number"}}}
    server.schema = 200, [{"name": name, "description": text, "parameters": parameters} for name, text in tools.items()]
    return server


@pytest.fixture(autouse=True)
def scripted_embeddings(clean_environment, monkeypatch):
    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "scripted")


@pytest.fixture
def shop():
    with offering(RestMock(), SHOP) as server:
        yield server


@pytest.fixture
def clock():
    with offering(RestMock(), CLOCK) as server:
        yield server


@pytest.fixture
def make_app(shop, clock):
    def make(database_url=None, servers=("shop", "clock"), **shop_rules):
        rules = {"approve": {"send_voucher": Approval(role="marketing")}} | shop_rules
        made = {"shop": RestServer("shop", shop.url, **rules), "clock": RestServer("clock", clock.url, unattended=True)}
        app = App(database_url)
        app.use(*(made[name] for name in servers))
        return app

    return make
