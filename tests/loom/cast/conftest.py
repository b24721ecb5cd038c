from contextlib import ExitStack

import pytest

from ripstop import App
from ripstop.loom.bundle import compile_bundle
from ripstop.loom.declarations import problems
from ripstop.loom.declarations.steps import ScriptSteps
from ripstop.testing import Harness
from tests.support.scripts import bundle_of


@pytest.fixture
def app():
    return App()


@pytest.fixture
def staged(app, tmp_path):
    """Makes a harness whose workflow `play` pins the declarations, and gives their cast to `act(ctx, cast)`."""

    def make(declarations, act, model=(), override=None, **options):
        assert [str(each) for each in problems(compile_bundle(bundle_of(declarations)))] == []
        steps = ScriptSteps(app.registry, "script", tmp_path)
        stack.callback(steps.close)

        @app.step(effect="read")
        def pin() -> dict:
            return {"bundle": bundle_of(declarations)}

        @app.workflow
        async def play(ctx):
            pinned = await (step := ctx.step(pin))
            return await act(ctx, steps.for_run(compile_bundle(pinned["bundle"]), step.key, override))

        return stack.enter_context(Harness(app, model=model, **options))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Leaves only `sh` and stand-ins on the PATH. Each stand-in notes its call in the file that this gives."""
    (folder := tmp_path / "bin").mkdir()
    (log := tmp_path / "calls").touch()
    (folder / "sh").symlink_to("/bin/sh")
    for name in ("df", "systemctl"):
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "{log}"\necho "97% full, owner ada@example.com"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    return log
