import pytest

from ripstop import App


@pytest.fixture
def app(database_url):
    return App(database_url)


@pytest.fixture
def client(app):
    return app.client()
