from contextlib import ExitStack

import pytest

from ripstop import App
from ripstop.testing import Harness, ScriptedModel


@pytest.fixture
def new_app(tmp_path, monkeypatch):
    """Makes apps on one journal, as one deploy after another would."""
    monkeypatch.setenv("RIPSTOP_MODEL", ScriptedModel.model)
    return lambda url=f"sqlite:///{tmp_path / 'journal.db'}", **settings: App(url, **settings)


@pytest.fixture
def app(new_app):
    return new_app()


@pytest.fixture
def harness(app):
    """Makes a harness for `app`, given a script. Each request that it gets must have whole pairs."""
    with ExitStack() as stack:
        made = []
        yield (
            lambda script, **options: (
                made.append(stack.enter_context(Harness(app, model=script, **options))) or made[-1]
            )
        )
        for each in made:
            for request in each.model_requests:
                assert_whole_pairs(request["messages"])


def assert_whole_pairs(messages):
    unanswered, ids = [], []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == unanswered.pop(0)
        else:
            assert not unanswered
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
            ids += unanswered
    assert not unanswered and len(set(ids)) == len(ids)
