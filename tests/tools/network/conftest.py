import ssl
from types import SimpleNamespace

import pytest
import trustme

from ripstop import App
from ripstop.kernel.current import CURRENT_STEP, CurrentStep
from ripstop.testing import Harness
from tests.support.loopback import Network


@pytest.fixture
def network(monkeypatch):
    made = Network(monkeypatch)
    yield made
    made.close()
    assert made.strays == []


@pytest.fixture
def site(network):
    return network.site()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context for api.test and mail.test, from an authority that this process trusts."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("api.test", "mail.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return context


@pytest.fixture
def use():
    """Perform one call as a worker's step does."""

    def perform(source, tool=None, /, **arguments):
        recorded = SimpleNamespace(count=lambda name: 0)
        step = CurrentStep("run", "key", tool or source.name, 1, "the-key", None, recorded, None, None)
        token = CURRENT_STEP.set(step)
        try:
            return source.step(**arguments)
        finally:
            CURRENT_STEP.reset(token)

    return perform


@pytest.fixture
def start():
    """Start an agent with one source of tools and a scripted model. Gives the harness and the run."""
    harnesses = []

    def started(source, *script, **options):
        agent = (app := App()).agent("agent", model="openai/gpt-5", tools=[source])
        harnesses.append(harness := Harness(app, model=[*script, "Done."], **options))
        return harness, harness.start(agent, {"prompt": "Go."})

    yield started
    for harness in harnesses:
        harness.close()
