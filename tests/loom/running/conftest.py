from contextlib import ExitStack

import pytest

from ripstop import App
from ripstop.testing import Harness


@pytest.fixture
def loaded(tmp_path):
    """An app with a script, and with those steps. Each call writes the script anew, as an edit does."""

    def load(text, *steps):
        app, path = App(), tmp_path / "main.loom"
        for step in steps:
            app.registry.add_step(step)
        path.write_text(text)
        app.load(path)
        return app

    return load


@pytest.fixture
def harness(loaded):
    with ExitStack() as cleanup:
        yield lambda text, *steps, **options: cleanup.enter_context(Harness(loaded(text, *steps), **options))
