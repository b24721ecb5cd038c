import pytest

from tests.erasure.shop import Shop
from tests.upkeep.conftest import command  # noqa: F401


@pytest.fixture
def keys():
    """The encryption keys."""
    return ()


@pytest.fixture
def shop(database_url, keys):
    with Shop(database_url, *keys) as shop:
        yield shop
