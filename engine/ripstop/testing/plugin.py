"""The pytest plugin. pytest imports it at every start, so the engine is imported only by a test that uses it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ripstop.testing.harness import Harness


@pytest.fixture
def ripstop_harness() -> Iterator[Callable[..., "Harness"]]:
    """Call it as ripstop.testing.Harness: ripstop_harness(app, model=..., decisions=...). It closes what it made."""
    from ripstop.testing.harness import Harness

    with ExitStack() as made:
        yield lambda app, **options: made.enter_context(Harness(app, **options))
