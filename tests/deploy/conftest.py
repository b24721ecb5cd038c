import httpx
import pytest


@pytest.fixture
def http():
    with httpx.Client(trust_env=False, timeout=30) as client:
        yield client
