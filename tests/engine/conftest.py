import threading

import pytest

from ripstop import App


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
