import pytest

from tests.budgets.metered import Metered


@pytest.fixture
def agent():
    return Metered()


@pytest.fixture
def app(agent):
    return agent.app
