import json
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from ripstop.journal.db.transactions import Transaction, statement
from tests.support.loopback import Site
from tests.support.waiting import wait_until

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSwa1b2c3d4"


class Receiver(Site):
    """A loopback server for web hooks, or for apprise's json:// scheme."""

    def __init__(self):
        super().__init__("127.0.0.1", "127.0.0.1", None)
        self.apprise_url = self.url.replace("http", "json") + "/private-path"
        self.settings = {
            "webhook_url": f"{self.url}/private-path",
            "webhook_secret": SECRET,
            "public_url": "https://ops.example.com/ripstop",
            "signing_key": "a-signing-key-that-is-long-enough-0123",
        }
        self.env = {f"RIPSTOP_{name.upper()}": value for name, value in self.settings.items()}

    def hooks(self, count=0):
        """The bodies, each verified as a receiver would, once there are `count`."""
        wait_until(lambda: len(self.requests) >= count)
        return [Webhook(SECRET).verify(request.body, dict(request.headers)) for request in list(self.requests)]

    def types(self, count=0):
        return sorted(hook["type"].removeprefix("run.") for hook in self.hooks(count))

    def ids(self):
        return [request.headers["webhook-id"] for request in self.requests]

    def messages(self):
        return [json.loads(request.body) for request in self.requests]


@pytest.fixture
def receivers():
    started = []
    yield lambda: started.append(Receiver()) or started[-1]
    for receiver in started:
        receiver.shutdown()
        receiver.server_close()


@pytest.fixture
def receiver(receivers):
    return receivers()


@pytest.fixture
def sql():
    def run(app, text):
        journal = app.client()._connection.journal
        if text.startswith("SELECT"):
            return statement(Transaction.all)(journal, SimpleNamespace, text)
        return statement(Transaction.run)(journal, text)

    return run
