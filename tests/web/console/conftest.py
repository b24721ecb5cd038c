from datetime import UTC, datetime

import pytest

from ripstop.testing import Harness
from tests.web.console import shop
from tests.web.console.visiting import Console


@pytest.fixture
def console():
    shop.paid.clear()
    with Harness(shop.app, model=shop.SCRIPT, now=datetime.now(UTC)) as harness:
        yield Console(harness._journal, harness)
