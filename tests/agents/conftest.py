import pytest

from ripstop import App
from ripstop.testing import ScriptedModel


@pytest.fixture
def new_app(tmp_path, monkeypatch):
    """Makes apps on one journal, as one deploy after another would."""
    monkeypatch.setenv("RIPSTOP_MODEL", ScriptedModel.model)
    return lambda url=f"sqlite:///{tmp_path / 'journal.db'}", **settings: App(url, **settings)


@pytest.fixture
def app(new_app):
    return new_app()
