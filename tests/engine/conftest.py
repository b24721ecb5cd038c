import threading

import pytest

from ripstop import App
from ripstop.runtime.heartbeat import Heartbeat


@pytest.fixture
def new_app(database_url):
    """Makes apps on one journal, as successive deploys would."""
    return lambda **settings: App(database_url, **settings)


@pytest.fixture
def app(new_app):
    return new_app()


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def gate():
    """Keeps a step running until the test sets it."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def silence(monkeypatch):
    """While it is set, workers in this process keep no lease, as if frozen. Their calls go on."""
    event, due, held = threading.Event(), Heartbeat._due, Heartbeat.held
    monkeypatch.setattr(Heartbeat, "_due", lambda self: [] if event.is_set() else due(self))
    monkeypatch.setattr(Heartbeat, "held", lambda self: set() if event.is_set() else held(self))
    return event
