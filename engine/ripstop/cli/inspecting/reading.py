"""Reads the sources of a command that runs nothing. The engine is loaded only if one of them is Python."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ripstop.cli.output import tell
from ripstop.cli.text import command
from ripstop.errors import UsageError
from ripstop.loom.bundle import compile_bundle, read_bundle
from ripstop.loom.checking import all_problems
from ripstop.loom.problems import Place, Problem
from ripstop.loom.script import Script

if TYPE_CHECKING:
    from ripstop.kernel.steps import Step
    from ripstop.kernel.workflows import Registry

Steps = Mapping[str, "Step[..., Any]"]


@dataclass(frozen=True)
class ScriptFile:
    path: str
    script: Script

    def file(self, place: Place) -> str:
        """The place's file, as it is reached from the working folder."""
        return os.path.normpath(os.path.join(os.path.dirname(self.path), place.file))

    def problems(self, steps: Steps | None) -> list[Problem]:
        return all_problems(self.script, steps)

    def require_readable(self, steps: Steps | None) -> None:
        """Raise if a source cannot be read. Other errors leave enough to inspect, so they are only mentioned."""
        errors = [problem for problem in self.problems(steps) if problem.severity == "error"]
        if not errors:
            return
        first = errors[0] if self.script.complete else self.script.problems[0]
        cause = f"{self.file(first)}:{first.line}: {first.message} For all problems: {command('check', self.path)}"
        if not self.script.complete:
            raise UsageError(cause)
        tell(f"This script cannot run as it is. {cause}")


@dataclass(frozen=True)
class Given:
    scripts: list[ScriptFile]
    registry: "Registry | None"

    @property
    def steps(self) -> Steps | None:
        """The steps that users wrote. The engine's own have a colon in their names."""
        if self.registry is None:
            return None
        return {name: step for name, step in self.registry.steps.items() if ":" not in name}

    def only_script(self, command: str) -> ScriptFile:
        if len(self.scripts) != 1:
            raise UsageError(f"{command} takes one .loom script, and was given {len(self.scripts)}.")
        self.scripts[0].require_readable(self.steps)
        return self.scripts[0]


def read(sources: Sequence[str], prompts: str | None) -> Given:
    paths = dict.fromkeys(source for source in sources if source.lower().endswith(".loom"))
    scripts = [ScriptFile(path, compile_bundle(read_bundle(path, prompts))) for path in paths]
    if not (python := [source for source in sources if source not in paths]):
        return Given(scripts, None)
    from ripstop.cli.sources import load

    with _printing_to_stderr():
        return Given(scripts, load(python).registry)


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Send to standard error what the user's code, or a program that it starts, prints while it is imported."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
